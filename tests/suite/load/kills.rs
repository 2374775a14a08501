//! A gateway that is killed in the middle of its work loses no file and leaves no orphan.

use std::thread;

use arq_tests::{EngineProxy, Gateway, docker, eventually, noise};

use super::files::{Files, assert_only, listed};
use super::{report, setup, size, timed};

/// The commands that are interrupted, in an order in which each can follow the one before.
const COMMANDS: [&str; 4] = [
    "new dev.new",
    "stop --force dev",
    "fork dev dev.copy",
    "rm --force dev.copy",
];

fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed == name)
}

/// Removes or makes what `command` would otherwise be refused for.
fn prepare(gateway: &Gateway, command: &str) {
    let ssh = &gateway.client;
    let names = listed(&gateway.client);
    if has(&names, "dev.new") {
        ssh.control("rm --force dev.new").ok();
    }
    let needs_copy = command.starts_with("rm");
    let has_copy = has(&names, "dev.copy");
    if needs_copy && !has_copy {
        ssh.control("fork dev dev.copy").ok();
    } else if has_copy && !needs_copy {
        ssh.control("rm --force dev.copy").ok();
    }
}

#[test(docker)]
fn kills_at_random_moments_lose_no_file_and_leave_no_orphan() {
    let rounds = size(4, 50);
    let mut gateway = setup().start();
    let files = Files::write(&gateway.client);
    let lengths = COMMANDS.map(|command| timed(|| gateway.client.control(command).ok()).1);
    let mut interrupted = 0;
    for (round, chance) in noise(rounds).into_iter().enumerate() {
        let command = COMMANDS[round % 4];
        let length = lengths[round % 4];
        prepare(&gateway, command);
        files.assert_in(&gateway.client);
        let moment = length * chance.into() / 256;
        let context = format!("round {round}: `{command}`, killed after {moment:?}");
        let mut asking = gateway.client.login("arq").exec(command).spawn();
        thread::sleep(moment);
        gateway = gateway.restart();
        let answer = asking.wait();
        assert!(
            matches!(answer.code, Some(0 | 255)),
            "{context}: {answer:?}"
        );

        let ssh = &gateway.client;
        let names = listed(&gateway.client);
        let may_exist = ["dev", command.rsplit(' ').next().unwrap()];
        assert!(
            has(&names, "dev") && names.iter().all(|name| may_exist.contains(&&**name)),
            "{context}: {names:?}"
        );
        if answer.code == Some(0) {
            let exists = has(&names, may_exist[1]);
            assert_eq!(exists, !command.starts_with("rm"), "{context}");
        } else {
            interrupted += 1;
        }
        assert_only(&gateway, &names);
        if has(&names, "dev.copy") {
            files.assert_in(&ssh.login("dev.copy"));
        }
        if has(&names, "dev.new") {
            ssh.login("dev.new")
                .run("touch ~/mine /workspace/mine")
                .ok();
        }
    }
    files.assert_in(&gateway.client);
    assert_only(&gateway, &listed(&gateway.client));
    report(format!(
        "{rounds} kills during new, stop, fork and rm, which take {lengths:.0?}: {interrupted} came \
         before the answer; no file lost, no partial fork, no orphan"
    ));
    assert!(
        interrupted >= size(0, rounds / 2),
        "most kills came too late"
    );
}

#[test(docker)]
fn calls_that_outlive_a_killed_gateway_leave_no_orphan_and_no_empty_fork() {
    let mut engine = EngineProxy::default();
    engine.up();
    let mut gateway = setup()
        .set("engine", &engine.setting())
        .set(
            "profiles.tmp",
            &format!("image = '{}'", arq_tests::test_image()),
        )
        .set("profiles.tmp", "lifetime = 'ephemeral'")
        .start();
    let files = Files::write(&gateway.client);
    // Both times the second container brings the new volumes into being. The first reads a fork's
    // source, or for a gateway that has just started the image's users.
    for (login, command) in [("arq", "fork dev dev.copy"), ("tmp", "true")] {
        let delay = engine.delay(&["POST", "/containers/create"], 1);
        let _asking = gateway.client.login(login).exec(command).spawn();
        let call = delay.wait();
        gateway = gateway.restart();
        assert_eq!(listed(&gateway.client), ["dev"]);
        assert_eq!(call.complete(), 201);
        assert_eq!(listed(&gateway.client), ["dev"]);
        assert_only(&gateway, &["dev".into()]);
    }
    files.assert_in(&gateway.client);
}

#[test(docker)]
fn sandbox_that_starts_after_its_gateway_was_killed_is_still_supervised() {
    let mut engine = EngineProxy::default();
    engine.up();
    let gateway = setup().set("engine", &engine.setting()).start();
    gateway.client.run("true").ok();
    gateway.client.control("stop --force dev").ok();
    let delay = engine.delay(&["POST", "/containers/", "/start"], 0);
    let _asking = gateway.client.exec("true").spawn();
    let call = delay.wait();
    let gateway = gateway
        .kill()
        .set("profiles.dev", "max_runtime = '1s'")
        .start();
    assert_eq!(
        gateway.client.control("ls --json").json()[0]["state"],
        "stopped"
    );

    assert_eq!(call.complete(), 204);
    let container = gateway.instance().container("dev");
    eventually("max_runtime has stopped it", || {
        docker(["inspect", "--format={{.State.Running}}", &container])
            .run()
            .ok()
            == "false"
    });
}
