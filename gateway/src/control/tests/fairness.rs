//! What one user's commands, or one stalled sandbox, can cost the others.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rig::Gateway;
use crate::control::shares::MAX_LASTING;
use crate::engine::fake::CallKind;
use crate::session::Exit;

#[tokio::test(start_paused = true)]
async fn a_stalled_guest_delays_no_command_on_another_sandbox_nor_its_own_removal() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev.ok").await;
    let stalled = alice.create("dev.slow").await;
    gateway
        .engine
        .direct_guest(&stalled, |guest| guest.is_stalled = true);
    let root = gateway.client("root");
    for command in [
        "inspect alice/dev.ok",
        "recordings alice/dev.ok",
        "allow alice/dev.ok example.com",
        "stop alice/dev.ok",
        "recordings alice/dev.slow",
        "rm alice/dev.slow --force",
    ] {
        let began = Instant::now();
        root.ok(command).await;
        assert!(
            began.elapsed() < Duration::from_secs(1),
            "{command}: {:?}",
            began.elapsed()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn many_inspects_share_their_measurements_and_hold_up_no_other_user() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    let bob = gateway.client("bob");
    alice.create("dev").await;
    bob.create("dev").await;
    gateway
        .engine
        .set_delay(CallKind::Measure, Duration::from_secs(60));
    let inspects: Vec<_> = (0..40).map(|_| alice.spawn("inspect dev")).collect();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(gateway.engine.calls(CallKind::Measure), 1);

    let began = Instant::now();
    bob.ok("inspect dev").await;
    assert!(began.elapsed() < Duration::from_secs(61));
    for inspect in inspects {
        assert_eq!(inspect.finish().await.exit, Exit::Status(0));
    }
    assert!(gateway.engine.calls(CallKind::Measure) <= 4);
}

#[tokio::test(start_paused = true)]
async fn commands_that_wait_for_stdin_are_bounded_for_each_user_and_end_with_their_client() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    let mut waiting: Vec<_> = (0..MAX_LASTING)
        .map(|_| alice.tty().spawn("secret set api"))
        .collect();
    for command in &waiting {
        command.expect("Secret for api").await;
    }
    assert_eq!(alice.error("secret set api").await["kind"], "limit");
    alice.ok("secret ls").await;
    let bobs = gateway.client("bob").spawn("secret set api");
    bobs.feed("key");
    assert_eq!(bobs.finish().await.exit, Exit::Status(0));

    assert_eq!(waiting.pop().unwrap().leave().await, Exit::Abandoned);
    let alices = alice.spawn("secret set api");
    alices.feed("key");
    assert_eq!(alices.finish().await.exit, Exit::Status(0));
}

#[tokio::test(start_paused = true)]
async fn stdin_is_read_only_up_to_a_limit() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    for command in ["secret set api", "send dev -", "start dev -- -"] {
        let reading = alice.spawn(command);
        reading.feed(vec![b'x'; 1 << 20]);
        reading.expect("stdin is longer than").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_command_whose_client_has_left_waits_for_nothing_and_changes_nothing() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    gateway
        .engine
        .set_delay(CallKind::List, Duration::from_secs(20));
    let removing = alice.spawn("rm dev --force");
    sleep(Duration::from_secs(1)).await;
    let left = Instant::now();
    assert_eq!(removing.leave().await, Exit::Abandoned);
    assert!(left.elapsed() < Duration::from_secs(1));
    sleep(Duration::from_secs(120)).await;
    assert_eq!(gateway.engine.all().len(), 1);
}
