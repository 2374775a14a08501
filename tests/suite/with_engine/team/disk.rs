//! Bounding, showing and freeing disk space.

use std::time::{Duration, Instant};

use arq_tests::{Gateway, Setup, assert_holds, docker, eventually, test_image};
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
    assert_holds(&ssh.control("ls").ok(), "disk full");
    assert_holds(&ssh.control("df").ok(), "dev was full when last measured");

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
    assert_eq!(rows(ssh, "ls")[0]["disk_full"], Value::Null);
}

/// Has a sandbox write past its `disk` into its home and into `file`.
fn overfill(setup: Setup, file: &str) -> Gateway {
    let gateway = setup.set("profiles.dev", "disk = '30MiB'").start();
    let ssh = &gateway.client;
    let filling = format!("head -c 20M /dev/zero >~/large; head -c 20M /dev/zero >{file}; cat");
    let mut filler = ssh.exec(&filling).spawn();
    assert_holds(&filler.wait().exits(125).stderr, "disk of 30MiB");
    assert_eq!(rows(ssh, "inbox")[0]["kind"], "disk");
    gateway
}

#[track_caller]
fn assert_df_shows_the_other_file(gateway: &Gateway) {
    let other = gateway.client.control("df --json").json()["sandboxes"][0]["other"].take();
    let mebibytes = other.as_u64().unwrap() >> 20;
    assert!((10..30).contains(&mebibytes), "{other}");
}

#[test(docker)]
fn tmp_counts_towards_disk_until_the_next_start_empties_it() {
    let gateway = overfill(setup(), "/tmp/log");
    let ssh = &gateway.client;
    assert_df_shows_the_other_file(&gateway);
    assert_eq!(ssh.run("stat -c %s ~/large").ok(), "20971520");
    eventually("the item goes", || rows(ssh, "inbox").is_empty());
}

#[test(docker)]
fn a_disk_without_a_unit_is_refused_and_a_raised_one_settles_the_inbox() {
    let gateway = overfill(setup(), "second");
    let config = gateway.setup.dir.read("gateway.toml");
    let reload = |disk| {
        gateway
            .setup
            .dir
            .write("gateway.toml", config.replace("'30MiB'", disk));
        gateway.client.control("reload")
    };
    assert_holds(&reload("50").arq_failure(), "disk: must be at least 16MiB");
    reload("'31MiB'").ok();
    assert_eq!(rows(&gateway.client, "ls")[0]["disk_full"], true);
    assert_eq!(rows(&gateway.client, "inbox").len(), 1);
    reload("'50MiB'").ok();
    assert_eq!(rows(&gateway.client, "ls")[0]["disk_full"], Value::Null);
    assert!(rows(&gateway.client, "inbox").is_empty());
}

#[test(docker)]
fn a_full_sandbox_that_is_removed_leaves_no_marker() {
    let gateway = overfill(setup(), "second");
    let markers = gateway.setup.dir.path("state/sandboxes");
    let count = || std::fs::read_dir(&markers).unwrap().count();
    assert_eq!(count(), 1);
    gateway.client.control("rm --force dev").ok();
    eventually("the marker goes", || count() == 0);
}

#[test(docker)]
fn a_writable_root_counts_towards_disk_and_can_be_cleared_up() {
    let gateway = overfill(
        setup().set("profiles.dev", "read_only = false"),
        "/var/tmp/log",
    );
    let ssh = &gateway.client;
    assert_df_shows_the_other_file(&gateway);
    ssh.run("sleep 2; rm /var/tmp/log").ok();
    eventually("the item goes", || rows(ssh, "inbox").is_empty());
}

#[test(docker, xfs)]
fn a_quota_stops_what_hides_from_measuring_in_a_sandbox_and_its_fork() {
    let gateway = setup().set("profiles.dev", "disk = '70MiB'").start();
    let ssh = &gateway.client;
    ssh.run("echo kept >small").ok();
    ssh.control("fork dev dev.copy").ok();
    for (name, file) in [
        ("dev", "hidden"),
        ("dev", "~/hidden"),
        ("dev", "/tmp/hidden"),
        ("dev.copy", "hidden"),
    ] {
        // No walk finds a file that is open and has no name.
        let hiding = format!(
            "exec 3>{file}; rm {file}; head -c 200M /dev/zero >&3; \
             echo took $(($(stat -Lc %s /dev/fd/3) / 10485760))0 MiB.; cat"
        );
        let mut filler = ssh.login(name).exec(&hiding).spawn();
        filler.expect("MiB.");
        eventually("the owner is told", || {
            let inbox = rows(ssh, "inbox");
            inbox
                .iter()
                .any(|it| it["message"].to_string().contains("no room left"))
        });
        drop(filler.take_stdin());
        let filled = filler.wait();
        assert_holds(&filled.stderr, "No space left on device");
        assert_holds(&filled.text(), "took 130 MiB.");
        eventually("the item goes", || rows(ssh, "inbox").is_empty());
    }
    assert_eq!(ssh.login("dev.copy").run("cat small").ok(), "kept");
    ssh.control("rm --force dev dev.copy").ok();
    eventually("nothing is left", || gateway.instance().is_empty());
}

#[test(docker, xfs)]
fn a_quota_that_tmp_has_used_up_keeps_nobody_out() {
    let mut gateway = setup().set("profiles.dev", "disk = '70MiB'").start();
    let hiding = "mkdir /tmp/in; exec 3>/tmp/in/file; chmod 0 /tmp/in; head -c 200M /dev/zero >&3";
    for is_recreated in [false, true] {
        gateway.client.run(hiding).exits(1);
        gateway.client.control("stop --force dev").ok();
        if is_recreated {
            // As after an upgrade, the next guest needs more room than the last one leaves.
            let volume = &gateway.instance().volumes(&["arq.role=kit"])[0];
            let mount = format!("--volume={volume}:/kit");
            let shrinking = ": >/kit/guest; head -c 200M /dev/zero >/kit/tmp/more";
            docker([
                "run",
                "--rm",
                "--network=none",
                "--user=0",
                "--entrypoint=sh",
                &mount,
            ])
            .args([test_image(), "-c", shrinking])
            .run()
            .exits(1);
            gateway = gateway.reconfigure(|it| it.set("profiles.dev", "pids = 99"));
        }
        let emptied = "head -c 40M /dev/zero >/tmp/new; ls /tmp; stat -c %a /tmp; rm /tmp/new";
        assert_eq!(gateway.client.run(emptied).ok(), "new\n1777");
    }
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
fn prune_finds_work_in_a_worktree_that_an_agent_keeps_in_a_hidden_folder() {
    let gateway = setup().start();
    let ssh = &gateway.client;
    let commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m work";
    let cloning = format!(
        "git init -q /tmp/origin && cd /tmp/origin && {commit} && git clone -q . /workspace/app &&
         git -C /workspace/app worktree add -q --detach ~/.agent/tree && cd ~/.agent/tree"
    );
    for (name, then) in [
        ("changed", "touch new"),
        ("clean", ":"),
        ("committed", commit),
        ("lost", &format!("{commit} && rm -r ~/.agent")),
    ] {
        let script = format!("{cloning} && {then}");
        ssh.login(&format!("dev.{name}")).run(&script).ok();
    }
    std::thread::sleep(Duration::from_secs(1));
    let pruned = ssh.control("prune --idle 1s --json").json();
    assert_eq!(names(&pruned["sandboxes"]), ["dev.clean"]);
    let tree = "/home/dev/.agent/tree";
    for (index, folder) in [tree, tree, "/workspace/app"].iter().enumerate() {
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
