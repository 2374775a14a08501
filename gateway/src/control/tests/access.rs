//! Who may give which command, and what becomes of one whose right is taken away.

use std::time::Duration;

use tokio::time::Instant;

use super::rig::{Gateway, ON_A_SANDBOX};
use crate::engine::State;
use crate::session::Exit;

#[tokio::test(start_paused = true)]
async fn to_every_command_anothers_sandbox_reads_as_one_that_does_not_exist() {
    let gateway = Gateway::start();
    let bob = gateway.client("bob");
    let mut while_missing = Vec::new();
    for command in ON_A_SANDBOX {
        while_missing.push(bob.error(&command.replace('X', "alice/dev.a")).await);
    }
    let id = gateway.client("alice").create("dev.a").await;
    for (command, missing) in ON_A_SANDBOX.into_iter().zip(while_missing) {
        assert_eq!(
            bob.error(&command.replace('X', "alice/dev.a")).await,
            missing
        );
        assert_eq!(
            bob.error(&command.replace('X', &id)).await["kind"],
            "not_found",
            "{command}"
        );
    }
    for command in [
        "ls --all",
        "new alice/dev.b",
        "start alice/dev.a",
        "rm --home alice/team",
        "egress --profile dev",
    ] {
        assert_eq!(bob.error(command).await["kind"], "denied", "{command}");
    }
    let states: Vec<_> = gateway
        .engine
        .all()
        .into_iter()
        .map(|it| it.state)
        .collect();
    assert_eq!(states, [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_keys_restrictions_hold_for_the_commands_that_would_get_around_them() {
    let gateway = Gateway::start();
    gateway.client("alice").create("dev").await;
    let everything = [
        &ON_A_SANDBOX[..],
        &[
            "",
            "help",
            "ls",
            "profiles",
            "new dev.b",
            "start X",
            "secret ls",
        ],
    ]
    .concat();
    for (options, commands) in [
        ("restrict", &everything[..]),
        ("command=\"ls\"", &everything),
        ("no-pty", &["start X", "send X text", "peek X", "watch X"]),
        ("no-port-forwarding", &["preview X 8000"]),
        ("permitopen=\"localhost:80\"", &["preview X 8000"]),
    ] {
        let client = gateway.client_with_key("alice", options);
        for command in commands {
            let error = client.error(&command.replace('X', "dev")).await;
            assert_eq!(error["kind"], "denied", "{options}: {command}");
        }
    }
    gateway
        .client_with_key("alice", "no-pty,no-port-forwarding")
        .ok("rm dev")
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_ends_as_soon_as_its_right_goes_and_the_owners_goes_on() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    let owners = alice.spawn("log dev --follow");
    let admins = gateway.client("root").spawn("log alice/dev --follow");
    admins.expect("created").await;

    let reloaded = Instant::now();
    gateway.reload("admin = true", "admin = false");
    admins.expect("taken away").await;
    assert!(reloaded.elapsed() < Duration::from_millis(100));
    alice.ok("stop dev").await;
    owners.expect("stopped").await;
    let ended = admins.finish().await;
    assert!(
        ended.exit == Exit::Status(125) && !ended.stdout.contains("stop"),
        "{ended:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_question_that_is_open_when_the_right_goes_removes_nothing() {
    let gateway = Gateway::start();
    gateway.client("alice").create("dev").await;
    let asking = gateway.client("root").tty().spawn("rm alice/dev");
    asking.expect("Remove alice/dev").await;
    asking.feed("y\r");
    gateway.reload("admin = true", "admin = false");
    assert_eq!(asking.finish().await.exit, Exit::Status(125));
    assert_eq!(gateway.engine.all().len(), 1);
}
