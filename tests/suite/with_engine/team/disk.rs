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
