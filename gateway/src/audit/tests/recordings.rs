//! The writers of recordings, and who loses one when they are too many.

use std::fs;

use arq_wire::WindowSize;

use super::{other_sandbox, wait};
use crate::audit::testing::{Rig, sandbox_of};
use crate::audit::{RecordingWriter, SandboxRef, TerminalKind};

/// Begins a recording in the user's sandbox that shows `text`.
async fn record(rig: &Rig, user: &str, text: String) -> RecordingWriter {
    record_in(rig, &sandbox_of(user), TerminalKind::Session, text).await
}

async fn record_in(
    rig: &Rig,
    sandbox: &SandboxRef,
    kind: TerminalKind,
    text: String,
) -> RecordingWriter {
    let begun = rig
        .audit
        .begin_recording(sandbox, kind, WindowSize::default());
    let recording = begun.await.unwrap().unwrap();
    recording.output(text.into()).await;
    recording
}

async fn count_in(rig: &Rig, sandbox: &SandboxRef) -> usize {
    let history = rig.audit.history(&sandbox.owner);
    history.recordings(sandbox).await.unwrap().len()
}

fn pruned_rig() -> Rig {
    let rig = Rig::with("recordings_size = '64KiB'");
    tokio::spawn(rig.audit.clone().keep_pruning());
    rig
}

#[tokio::test(start_paused = true)]
async fn a_user_who_floods_loses_her_own_recordings_at_once_and_the_timeline_says_so() {
    let rig = pruned_rig();
    record(&rig, "bob", "oldest".into()).await;
    for _ in 0..20 {
        record(&rig, "alice", "x".repeat(10_000)).await;
    }
    wait(3).await;
    assert!(rig.casts("bob").await[0].contains("oldest"));
    assert_eq!(rig.casts("alice").await.len(), 6);
    let marks = rig.timeline("alice").await;
    assert!(
        marks
            .iter()
            .all(|mark| mark["event"] == "recordings_dropped")
    );
    let counts = marks.iter().map(|mark| mark["count"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), 14);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_does_not_push_out_the_recordings_of_its_owners_other_sandbox() {
    for kind in [TerminalKind::Session, TerminalKind::Main] {
        let rig = pruned_rig();
        record_in(&rig, &sandbox_of("alice"), kind, "oldest".into()).await;
        for _ in 0..20 {
            record_in(&rig, &other_sandbox(1), kind, "x".repeat(10_000)).await;
        }
        wait(3).await;
        assert!(rig.casts("alice").await[0].contains("oldest"));
        assert_eq!(count_in(&rig, &other_sandbox(1)).await, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn sandboxes_that_hold_the_same_lose_no_more_recordings_than_must_go() {
    let rig = pruned_rig();
    for n in 0..10 {
        record_in(
            &rig,
            &other_sandbox(n),
            TerminalKind::Main,
            "x".repeat(10_000),
        )
        .await;
    }
    wait(3).await;
    let mut left = 0;
    for n in 0..10 {
        left += count_in(&rig, &other_sandbox(n)).await;
    }
    assert_eq!(left, 6);
}

#[tokio::test(start_paused = true)]
async fn open_recordings_are_not_pruned_and_cannot_grow_past_the_limit_for_all() {
    let rig = pruned_rig();
    let small = record(&rig, "alice", "x".repeat(30_000)).await;
    let large = record(&rig, "alice", "x".repeat(40_000)).await;
    wait(3).await;
    small.output("more".into()).await;
    large.output("more".into()).await;
    wait(1).await;
    let [small, large] = rig.casts("alice").await.try_into().unwrap();
    assert!(small.ends_with("\"more\"]\n"));
    assert!(large.ends_with("size limit here\"]\n"));
}

#[tokio::test(start_paused = true)]
async fn queued_output_and_a_resize_that_found_no_room_are_written_at_shutdown() {
    let rig = Rig::with("");
    let recording = record(&rig, "alice", "first".into()).await;
    for columns in 1..=100 {
        recording.resize(WindowSize {
            columns,
            rows: 1,
            ..Default::default()
        });
    }
    recording.output("last".into()).await;
    drop(recording);
    rig.audit.shut_down().await;
    let [cast] = rig.casts("alice").await.try_into().unwrap();
    assert!(
        cast.contains("\"100x1\"") && cast.ends_with("\"last\"]\n"),
        "{cast}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_recording_that_cannot_be_made_refuses_only_if_told_to() {
    for (policy, goes_ahead) in [("continue", true), ("refuse", false)] {
        let rig = Rig::with(&format!("on_failure = '{policy}'"));
        let sandbox = sandbox_of("alice");
        fs::write(rig.path("recordings"), "in the way").unwrap();
        assert_eq!(
            rig.audit.check_recording(&sandbox).await.is_ok(),
            goes_ahead
        );
        let begun =
            rig.audit
                .begin_recording(&sandbox, TerminalKind::Session, WindowSize::default());
        assert_eq!(begun.await.is_ok(), goes_ahead);
        wait(1).await;
        assert_eq!(rig.event_names("alice").await, ["terminal_unrecorded"]);
    }
}
