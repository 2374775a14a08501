//! Bounding, showing and freeing disk space.

use std::time::{Duration, Instant};

use arq_tests::{Setup, assert_holds, docker, eventually, test_image};
use serde_json::Value;

use super::{rows, setup};

#[test(any_engine)]
fn a_sandbox_past_its_disk_is_stopped_keeps_its_files_and_can_be_cleared_up() {
    let gateway = setup().set("profiles.dev", "disk = '30MiB'").start();
    let ssh = &gateway.client;
    ssh.run("echo kept >small; head -c 20M /dev/zero >~/large")
        .ok();
    let mut filler = ssh
        .exec("head -c 20M /dev/zero >large; echo over; cat")
        .spawn();
    filler.expect("over");
    let over = Instant::now();
    assert_holds(&filler.wait().exits(125).stderr, "disk of 30MiB");
    assert!(over.elapsed() < Duration::from_secs(10));
    let inbox = rows(ssh, "inbox");
    assert_eq!((inbox.len(), &inbox[0]["kind"]), (1, &"disk".into()));

    assert_eq!(
        ssh.run("sleep 2; cat small; stat -c %s large").ok(),
        "kept\n20971520"
    );
    let row = &ssh.control("df --json").json()["sandboxes"][0];
    assert!(
        row["workspace"].as_u64() >= Some(20 << 20) && row["limit"] == 30 << 20,
        "{row}"
    );
    ssh.run("rm large").ok();
    eventually("the item goes", || rows(ssh, "inbox").is_empty());
}

#[test(docker)]
fn what_was_written_before_the_first_look_is_no_allowance() {
    let gateway = setup().start();
    gateway.client.run("head -c 40M /dev/zero >large").ok();
    let gateway = gateway.kill().set("profiles.dev", "disk = '30MiB'").start();
    let ssh = &gateway.client;
    eventually("it is stopped", || rows(ssh, "ls")[0]["state"] == "stopped");
    ssh.run("sleep 2; rm large").ok();
}

#[test(docker)]
fn below_min_free_disk_only_new_sandboxes_are_refused() {
    let gateway = setup().start();
    gateway.client.run("true").ok();
    let gateway = gateway.reconfigure(|it| it.set("limits", "min_free_disk = '1000TiB'"));
    let ssh = &gateway.client;
    assert_holds(
        &ssh.login("dev.new").run("true").arq_failure(),
        "min_free_disk",
    );
    ssh.control("stop dev").ok();
    ssh.run("true").ok();
}

fn names(list: &Value) -> Vec<&str> {
    let rows = list.as_array().unwrap().iter();
    rows.map(|it| it["name"].as_str().unwrap()).collect()
}

#[test(docker)]
fn prune_lists_before_it_removes_and_spares_what_is_live_or_unpushed() {
    let gateway = setup().start();
    let ssh = &gateway.client;
    ssh.control("start dev.live").ok();
    ssh.control("new dev.idle").ok();
    ssh.login("dev.work")
        .run("git init -q app && touch app/new")
        .ok();
    assert_holds(&ssh.control("prune --idle 1h --force").ok(), "Nothing");
    std::thread::sleep(Duration::from_secs(1));
    for (flag, left) in [("", 3), ("--force", 2)] {
        let pruned = ssh
            .control(&format!("prune --idle 1s {flag} --json"))
            .json();
        assert_eq!(names(&pruned["sandboxes"]), ["dev.idle"]);
        assert_eq!(names(&pruned["skipped"]), ["dev.live", "dev.work"]);
        assert_eq!(
            pruned["skipped"][1]["reason"],
            "/workspace/app/ may have unpushed work"
        );
        assert_eq!(rows(ssh, "ls").len(), left);
    }
}

#[test(docker)]
fn prune_finds_a_commit_wherever_a_user_makes_one_and_passes_over_the_clones_of_tools() {
    let gateway = setup().start();
    let ssh = &gateway.client;
    let commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m work";
    for (name, folder, then) in [
        (
            "bare",
            "/tmp/app",
            "git clone -q --bare . /workspace/app.git",
        ),
        ("deep", "src/team/app", ":"),
        (
            "detached",
            "app",
            "git checkout -q --detach && git branch -D main",
        ),
        ("home", "~/app", ":"),
        ("tool", "~/.cache/tool", "git init -q /workspace/unborn"),
    ] {
        let script = format!("git init -q -b main {folder} && cd {folder} && {commit} && {then}");
        ssh.login(&format!("dev.{name}")).run(&script).ok();
    }
    std::thread::sleep(Duration::from_secs(1));
    let pruned = ssh.control("prune --idle 1s --json").json();
    assert_eq!(names(&pruned["sandboxes"]), ["dev.tool"]);
    for (index, folder) in [
        "/workspace/app.git",
        "/workspace/src/team/app",
        "/workspace/app",
        "/home/dev/app",
    ]
    .iter()
    .enumerate()
    {
        let reason = format!("{folder}/ may have unpushed work");
        assert_eq!(pruned["skipped"][index]["reason"], reason);
    }
}

#[test(docker)]
fn prune_takes_a_sandbox_whose_last_use_has_left_the_audit_log() {
    let gateway = setup().start();
    gateway.client.control("new dev.old").ok();
    let setup = gateway.kill();
    std::fs::remove_dir_all(setup.dir.path("state/audit")).unwrap();
    let gateway = setup.start();
    let ssh = &gateway.client;
    ssh.control("start dev.new").ok();
    let prune = |idle| ssh.control(&format!("prune --idle {idle} --json")).json();
    assert_eq!(names(&prune("1h")["skipped"]), ["dev.old"]);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(names(&prune("1s")["sandboxes"]), ["dev.old"]);
}

#[test(docker)]
fn prune_removes_a_built_image_once_nothing_uses_it() {
    let setup = Setup::on_docker(test_image()).without("profiles.dev");
    let gateway = setup
        .set("users.alice", "admin = true")
        .set("profiles.dev", "dockerfile = 'image/Dockerfile'");
    let mark = gateway.dir.path("");
    let write = |setup: &Setup, edition| {
        let text = format!("FROM {}\nENV EDITION={edition}{mark}\n", test_image());
        setup.dir.write("image/Dockerfile", text);
    };
    write(&gateway, 1);
    let gateway = gateway.start();
    let ssh = &gateway.client;
    ssh.run("true").ok();
    let built = ssh.control("inspect dev --json").json()["image"].take();
    let prune = || ssh.control("prune --idle 1h --all --force --json").json()["images"].take();
    write(&gateway.setup, 2);
    assert!(names(&prune()).is_empty(), "a container has it");
    ssh.control("rm dev --force").ok();
    write(&gateway.setup, 1);
    assert!(names(&prune()).is_empty(), "a profile has it");
    write(&gateway.setup, 2);
    assert_eq!(names(&prune()), [built.as_str().unwrap()]);
    docker(["image", "inspect", built.as_str().unwrap()])
        .run()
        .exits(1);
}
