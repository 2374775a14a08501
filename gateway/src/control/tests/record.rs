//! What the audit log holds of a command, and when.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::rig::Gateway;
use crate::engine::fake::{CallKind, Fault};
use crate::session::Exit;

#[tokio::test(start_paused = true)]
async fn a_removal_is_on_disk_before_the_engine_hears_of_it() {
    let gateway = Gateway::start();
    gateway.client("alice").create("dev").await;
    let _removing = gateway.client("root").spawn("rm -f alice/dev");
    for _ in 0..10_000 {
        if gateway.engine.calls(CallKind::Stop) + gateway.engine.calls(CallKind::Remove) > 0 {
            let recorded = gateway.recorded_commands();
            return assert_eq!(recorded.last().unwrap(), "control_pending: rm -f alice/dev");
        }
        sleep(Duration::from_millis(1)).await;
    }
    panic!("nothing was removed");
}

#[tokio::test(start_paused = true)]
async fn each_command_has_one_control_line_which_has_its_error() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.error("stop dev").await;
    alice.create("dev").await;
    alice.error("new dev").await;
    alice.ok("ls").await;
    alice.error("watch dev").await;
    alice.error("revoke dev example.com").await;
    gateway.engine.fail_next(CallKind::Stop, Fault::Refused);
    alice.error("stop dev").await;
    assert_eq!(
        gateway.recorded_commands(),
        [
            "control: stop dev (error)",
            "control_pending: new dev",
            "control: new dev",
            "control_pending: new dev",
            "control: new dev (error)",
            "control: ls",
            "control: watch dev (error)",
            "control_pending: revoke dev example.com",
            "control: revoke dev example.com (error)",
            "control_pending: stop dev",
            "control: stop dev (error)",
        ]
    );
    assert!(
        alice
            .ok("log dev --json")
            .await
            .contains(r#"["new","dev"]"#)
    );
}

#[tokio::test(start_paused = true)]
async fn a_word_that_was_not_understood_is_not_recorded_whatever_its_place() {
    let gateway = Gateway::start();
    let root = gateway.client("root");
    root.create("dev").await;
    for shape in [
        "W",
        "ls W",
        "new W",
        "new W/dev",
        "start W",
        "stop W",
        "log W/dev",
        "fork dev W",
        "rm --home W",
        "recording dev W",
        "allow W example.com",
        "allow --profile W example.com",
        "secret set W",
        "secret rm W",
        "secret set api W",
        "send W dev",
        "send dev W",
        "send dev my W",
    ] {
        root.error(&shape.replace('W', "hunter2")).await;
        assert!(!gateway.audit_text().contains("hunter2"), "{shape}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_was_removed_is_named_even_if_the_config_no_longer_has_it() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("team").await;
    alice.ok("rm team").await;
    gateway.reload("[profiles.team]", "[profiles.other]");
    alice.ok("rm --home team").await;
    let recorded = gateway.recorded_commands();
    assert_eq!(
        recorded[recorded.len() - 2..],
        ["control_pending: rm --home ?", "control: rm --home team"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_command_that_goes_on_has_its_control_line_meanwhile_and_no_second() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    let following = alice.spawn("log -f dev");
    following.expect("created").await;
    let meanwhile = gateway.recorded_commands();
    assert_eq!(meanwhile[2..], ["control: log -f dev"]);
    following.leave().await;
    assert_eq!(gateway.recorded_commands(), meanwhile);

    alice.error("send dev text").await;
    assert_eq!(
        gateway.recorded_commands()[3..],
        ["control: send dev", "control_failed: send dev (error)"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_while_its_line_waits_for_room_is_not_waited_for() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    let _flood = gateway.flood_audit_log("alice");
    let removing = alice.spawn("rm -f dev");
    sleep(Duration::from_secs(1)).await;
    let left_at = Instant::now();
    assert_eq!(removing.leave().await, Exit::Abandoned);
    assert!(left_at.elapsed() < Duration::from_secs(1));
    assert_eq!(gateway.engine.calls(CallKind::Remove), 0);
}
