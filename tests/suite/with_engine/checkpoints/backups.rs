//! `arq-gateway backup` and `restore`.

use std::time::Duration;

use arq_tests::{Cmd, Output, Scratch, Setup, assert_holds, busybox_image, docker, test_image};

use super::{assert_same, checkpoints, grow, slow, tree};

/// Adds a service with data, and a profile with a shared home.
fn furnished(setup: Setup) -> Setup {
    let service = "profiles.dev.services.store";
    let serve =
        "mkdir -p /data/www; echo start >>/data/www/starts; exec httpd -f -p 8000 -h /data/www";
    setup
        .set(service, &format!("image = '{}'", busybox_image()))
        .set(service, &format!("command = ['sh', '-c', '{serve}']"))
        .set(service, "port = 8000")
        .set(service, "data = '/data'")
        .set(service, "run_as = '999:999'")
        .set("profiles.team", &format!("image = '{}'", test_image()))
        .set("profiles.team", "home = 'shared'")
}

#[track_caller]
fn run(setup: &Setup, verb: &str, folder: &str) -> Output {
    setup
        .command(verb)
        .arg(folder)
        .deadline(Duration::from_secs(400))
        .run()
}

/// The backup is made on Docker, and restored on whichever engine is under test.
#[test(any_engine)]
fn a_backup_of_a_running_gateway_restores_whole_on_an_empty_machine() {
    let gateway = furnished(Setup::on_docker(test_image())).start();
    let (ssh, scratch) = (&gateway.client, Scratch::default());
    let folder = &scratch.path("backup");
    ssh.control("new dev --with store").ok();
    grow(ssh, "dev", 1);
    let first = tree(ssh, "dev");
    ssh.control("checkpoint dev -m first").ok();
    grow(ssh, "dev", 2);
    let login = "mkdir ~/.claude; echo secret >~/.claude/.credentials.json";
    ssh.login("team")
        .run(&format!(
            "echo shared >~/note; head -c 9M /dev/urandom >large; {login}"
        ))
        .ok();
    ssh.control("stop team --force").ok();
    assert_holds(&run(&gateway.setup, "backup", folder).ok(), "holds secrets");
    grow(ssh, "dev", 3);
    let (last, again) = (tree(ssh, "dev"), run(&gateway.setup, "backup", folder).ok());
    let added = again.split_once("Added ").unwrap().1;
    assert!(
        added
            .split_once("MiB")
            .is_none_or(|it| it.0.parse::<f64>().unwrap() < 9.0),
        "{again}"
    );

    let restic = |words: &[&str]| {
        let options = [
            "--no-cache",
            "--repo",
            folder,
            "--password-file",
            &format!("{folder}/password"),
        ];
        Cmd::new("restic").args(options).args(words).run().ok()
    };
    restic(&["check", "--read-data"]);
    assert_eq!(
        restic(&["dump", "--tag", "alice/team:home", "latest", "/home/note"]),
        "shared"
    );
    assert_holds(&restic(&["ls", "--tag", "config", "latest"]), "keys/alice");

    assert_holds(
        &run(&gateway.setup, "restore", folder).exits(1).stderr,
        "is not empty",
    );
    let (key, host_key) = (
        gateway.setup.key.public(),
        gateway.setup.dir.read("state/host_key"),
    );
    let old = gateway.kill().set("", "state_dir = 'elsewhere'");
    assert_holds(
        &run(&old, "restore", folder).exits(1).stderr,
        "the engine has volumes",
    );

    let new = furnished(Setup::sandboxed(test_image())).user("alice", &key);
    run(&new, "restore", folder).ok();
    let gateway = new.start();
    let ssh = &gateway.client.key(&old.key);
    assert_eq!(gateway.setup.dir.read("state/host_key"), host_key);
    let listed = ssh.control("ls --json").json();
    assert_eq!([&listed[0]["state"], &listed[1]["state"]], ["stopped"; 2]);
    assert_same(&tree(ssh, "dev"), &last);
    assert_eq!(
        ssh.run("curl -s localhost:8000/starts").ok(),
        "start\nstart"
    );
    assert_eq!(
        ssh.login("team")
            .run("cat ~/note; wc -c <large; ls -A ~/.claude")
            .ok(),
        "shared\n9437184"
    );
    assert_holds(&ssh.control("log dev").ok(), "checkpoint");
    assert_eq!(checkpoints(ssh, "dev")[0]["label"], "first");
    slow(ssh, "rewind dev 1").ok();
    assert_same(&tree(ssh, "dev"), &first);
}

#[test(docker)]
fn a_backup_drops_a_sandbox_that_was_removed_and_keeps_one_that_was_lost() {
    let gateway = Setup::on_docker(busybox_image()).start();
    let (ssh, scratch) = (&gateway.client, Scratch::default());
    let folder = &scratch.path("backup");
    ssh.control("new dev.removed").ok();
    ssh.control("new dev.lost").ok();
    run(&gateway.setup, "backup", folder).ok();
    ssh.control("rm dev.removed --force").ok();
    run(&gateway.setup, "backup", folder).ok();
    let manifest = scratch.read("backup/manifest.json");
    assert!(!manifest.contains("removed"), "{manifest}");

    gateway.instance().remove_container("dev.lost");
    for volume in gateway.instance().volumes(&[]) {
        docker(["volume", "rm", &volume]).run().ok();
    }
    let refusal = run(&gateway.setup, "backup", folder).exits(1).stderr;
    assert_holds(&refusal, "alice/dev.lost, which the engine has lost");
    assert_eq!(scratch.read("backup/manifest.json"), manifest);
}
