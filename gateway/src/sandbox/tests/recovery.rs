//! Crashes of the gateway, and engine calls that fail in every way.

use std::time::Duration;

use tokio::time::timeout;

use super::rig::{FROM_IMAGE, Host, wait};
use crate::engine::State;
use crate::engine::fake::{CallKind, Fault};
use crate::sandbox::hooks::Transition;
use crate::sandbox::{CreateSource, EphemeralLease, Force};

const FAULTS: [Fault; 4] = [
    Fault::Refused,
    Fault::Halfway,
    Fault::AnswerLost,
    Fault::Late,
];

#[tokio::test(start_paused = true)]
async fn a_fork_that_is_interrupted_at_any_moment_is_whole_or_absent() {
    let mut outcomes = Vec::new();
    for moment in (0..250).step_by(10) {
        let host = Host::new();
        let gateway = host.start();
        let source = CreateSource::Fork(gateway.with_work("dev").await.meta);
        let forking = gateway.create("alice", "dev.copy", source);
        let _ = timeout(Duration::from_millis(moment), forking).await;
        let gateway = host.restart(gateway).await;
        let listed = gateway.list("alice").await;
        wait(120).await;
        assert_eq!(host.states().len(), listed.len(), "at {moment} ms");
        for sandbox in &listed {
            assert!(
                host.engine.file(&sandbox.meta.id, "work").is_some(),
                "at {moment} ms"
            );
        }
        assert_eq!(host.markers(), [""; 0], "at {moment} ms");
        outcomes.push(listed.len());
    }
    outcomes.dedup();
    assert_eq!(outcomes, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_on_record_before_any_file_goes_and_is_finished_after_a_crash() {
    let host = Host::new();
    host.engine
        .set_delay(CallKind::Remove, Duration::from_secs(10));
    let gateway = host.start();
    let sandbox = gateway.with_work("dev").await;
    let removing = gateway
        .sandboxes
        .remove(&sandbox.owner, &sandbox, Force::Yes);
    assert!(timeout(Duration::from_secs(5), removing).await.is_err());
    assert!(host.engine.file(&sandbox.meta.id, "work").is_some());
    assert!(matches!(host.steps()[..], [_, Transition::Removed(_)]));

    let gateway = host.restart(gateway).await;
    assert!(gateway.list("alice").await.is_empty());
    wait(180).await;
    assert_eq!((host.states(), host.markers()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_creation_that_fails_in_any_way_leaves_nothing() {
    for (fault, name) in FAULTS.into_iter().flat_map(|it| [(it, "dev"), (it, "tmp")]) {
        let host = Host::new();
        let gateway = host.start();
        wait(120).await;
        host.engine.fail_next(CallKind::Start, fault);
        assert!(gateway.log_in("alice", name).await.is_err());
        wait(30).await;
        assert!(gateway.list("alice").await.is_empty(), "{name} {fault:?}");
        wait(120).await;
        assert_eq!(
            (host.states(), host.markers()),
            (vec![], vec![]),
            "{name} {fault:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_that_fails_in_any_way_loses_no_file_and_runs_nothing_unwatched() {
    for fault in FAULTS {
        let host = Host::with("max_runtime = '10m'", "");
        let gateway = host.start();
        let sandbox = gateway.with_work("dev").await;
        gateway
            .sandboxes
            .stop(&sandbox.owner, &sandbox, Force::Yes)
            .await
            .unwrap();
        wait(120).await;
        host.engine.fail_next(CallKind::Start, fault);
        assert!(gateway.log_in("alice", "dev").await.is_err());
        wait(700).await;
        assert_eq!(host.states(), [State::Stopped], "{fault:?}");
        assert!(host.engine.file(&sandbox.meta.id, "work").is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_leaves_running_sandboxes_linked_and_ephemeral_ones_removed() {
    let host = Host::new();
    let gateway = host.start();
    let kept = gateway.with_work("dev").await;
    let lease = EphemeralLease::default();
    let _session = gateway.log_in_with(&lease, "alice", "tmp").await.unwrap();
    host.engine.set_down(true);
    let gateway = host.restart(gateway).await;
    wait(600).await;
    host.engine.heal();
    wait(5).await;
    assert_eq!(host.states(), [State::Running]);
    assert!(gateway.sandboxes.link_of(&kept).await.is_some());
    assert!(matches!(
        host.steps()[..],
        [_, _, Transition::Removed(Some(_))]
    ));
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_of_a_newer_format_is_never_touched() {
    let host = Host::new();
    let gateway = host.start();
    let lease = EphemeralLease::default();
    gateway.log_in_with(&lease, "alice", "tmp").await.unwrap();
    let sandbox = gateway.create("alice", "dev", FROM_IMAGE).await.unwrap();
    for observed in host.engine.all() {
        host.engine
            .force_state(&observed.sandbox.id, Some(State::TooNew));
    }
    let gateway = host.restart(gateway).await;
    assert!(gateway.log_in("alice", "dev").await.is_err());
    assert!(
        gateway
            .sandboxes
            .remove(&sandbox.owner, &sandbox, Force::Yes)
            .await
            .is_err()
    );
    assert_eq!(
        gateway.sandboxes.disk_use(&sandbox.owner, &sandbox).await,
        None
    );
    wait(300).await;
    assert_eq!(host.engine.calls(CallKind::Remove), 0);
}
