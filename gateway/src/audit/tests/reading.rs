//! Scans and followers.

use std::fs;
use std::time::Duration;

use tokio::time::timeout;

use super::{commands, run, wait};
use crate::audit::IdScope;
use crate::audit::Subject;
use crate::audit::testing::{Rig, sandbox_of};
use crate::model::error::ErrorKind;

#[tokio::test(start_paused = true)]
async fn a_user_with_stalled_scans_waits_until_one_leaves_and_nobody_else_does() {
    let rig = Rig::with("");
    run(&rig, "bob", "true").await;
    let alice = sandbox_of("alice");
    let history = rig.audit.history(&alice.owner);
    let mut stalled = Vec::new();
    while let Ok(timeline) = timeout(
        Duration::from_secs(60),
        history.timeline(&Subject::Sandbox(alice.id.clone())),
    )
    .await
    {
        stalled.push(timeline.unwrap());
        assert!(stalled.len() <= 4);
    }
    assert_eq!(commands(&rig, "bob").await, ["true"]);
    stalled.pop();
    assert!(
        history
            .timeline(&Subject::Sandbox(alice.id.clone()))
            .await
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_read_is_an_error_and_not_an_empty_timeline() {
    let rig = Rig::with("");
    let looping = rig.path("audit/audit-1.jsonl");
    std::os::unix::fs::symlink(&looping, &looping).unwrap();
    let alice = sandbox_of("alice");
    let history = rig.audit.history(&alice.owner);
    assert_eq!(
        history
            .timeline(&Subject::Sandbox(alice.id.clone()))
            .await
            .err()
            .unwrap()
            .kind(),
        ErrorKind::Unavailable
    );

    // This one opens, and fails when it is read.
    fs::remove_file(&looping).unwrap();
    fs::create_dir_all(looping.join("inside")).unwrap();
    let mut timeline = history
        .timeline(&Subject::Sandbox(alice.id.clone()))
        .await
        .unwrap();
    assert!(timeline.next().await.is_err());
    assert!(
        history
            .find_sandbox(&alice.owner, "dev", IdScope::Owner)
            .await
            .is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_gets_each_line_once_across_steps_rotation_and_anothers_flood() {
    let rig = Rig::with("file_size = '1MiB'");
    let command = |n: usize| format!("{n:<50000}");
    for n in 0..30 {
        run(&rig, "alice", &command(n)).await;
    }
    let alice = sandbox_of("alice");
    let mut timeline = rig
        .audit
        .history(&alice.owner)
        .follow(&Subject::Sandbox(alice.id.clone()))
        .await
        .unwrap();
    for n in 30..60 {
        run(&rig, "alice", &command(n)).await;
        // A line that only mentions her sandbox is not about it.
        run(&rig, "bob", &format!("{:<60000}", &*alice.id)).await;
    }
    for n in 0..60 {
        assert!(
            timeline
                .next()
                .await
                .unwrap()
                .unwrap()
                .line
                .contains(&format!("\"{n} "))
        );
    }
    assert!(
        timeout(Duration::from_secs(60), timeline.next())
            .await
            .is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_does_not_read_is_cut_off_and_told() {
    let rig = Rig::with("");
    let alice = sandbox_of("alice");
    let mut timeline = rig
        .audit
        .history(&alice.owner)
        .follow(&Subject::Sandbox(alice.id.clone()))
        .await
        .unwrap();
    for _ in 0..30 {
        run(&rig, "alice", &"x".repeat(100_000)).await;
    }
    let error = loop {
        match timeline.next().await {
            Ok(entry) => assert!(entry.is_some()),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_is_found_only_by_its_owner_even_when_all_its_lines_are_dropped() {
    let rig = Rig::with("file_size = '4KiB'\nmax_size = '16KiB'");
    tokio::spawn(rig.audit.clone().keep_pruning());
    run(&rig, "alice", "first").await;
    for _ in 0..30 {
        rig.audit
            .record(None, super::session("alice", &"x".repeat(1000)))
            .await;
    }
    wait(1).await;
    assert_eq!(rig.event_names("alice").await, ["dropped"]);

    let alice = sandbox_of("alice");
    let bob = sandbox_of("bob").owner;
    let history = rig.audit.history(&bob);
    for (owner, word, scope, is_found) in [
        (&alice.owner, "dev", IdScope::Owner, true),
        (&bob, "dev", IdScope::Anyone, false),
        (&bob, &alice.id, IdScope::Owner, false),
        (&bob, &alice.id, IdScope::Anyone, true),
    ] {
        let found = history.find_sandbox(owner, word, scope).await.unwrap();
        assert_eq!(found, is_found.then(|| alice.clone()), "{owner} {word}");
    }
}
