//! `idle_stop`, `max_runtime`, and keeping a sandbox linked.

use std::time::Duration;

use tokio::time::Instant;

use super::rig::{Host, wait};
use crate::engine::State;
use crate::engine::fake::{CallKind, Fault};
use crate::sandbox::hooks::Transition;

#[tokio::test(start_paused = true)]
async fn idle_stop_counts_from_the_last_channel_or_work() {
    let host = Host::with("idle_stop = '1h'", "");
    let gateway = host.start();
    let id = gateway.with_work("dev").await.meta.id;
    let session = gateway.log_in("alice", "dev").await.unwrap();
    wait(2 * 3600).await;
    drop(session);
    wait(3000).await;
    host.engine.direct_guest(&id, |it| it.cpu_ms += 5000);
    wait(3500).await;
    assert_eq!(host.states(), [State::Running]);
    wait(200).await;
    assert_eq!(host.states(), [State::Stopped]);
    assert!(
        matches!(&host.steps()[1], Transition::Stopped(why) if why.contains("idle_stop of 1h"))
    );
    assert!(host.engine.file(&id, "work").is_some());
}

#[tokio::test(start_paused = true)]
async fn measuring_a_sandbox_again_and_again_does_not_put_off_its_idle_stop() {
    let host = Host::with("idle_stop = '10m'", "");
    let gateway = host.start();
    let sandbox = gateway.with_work("dev").await;
    host.engine
        .set_delay(CallKind::Measure, Duration::from_secs(7));
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(700) {
        let measuring = gateway.sandboxes.disk_use(&sandbox.owner, &sandbox);
        assert!(measuring.await.is_some());
    }
    assert_eq!(host.states(), [State::Stopped]);
}

#[tokio::test(start_paused = true)]
async fn max_runtime_outlasts_a_restart_a_silent_guest_and_a_failed_stop() {
    let host = Host::with("max_runtime = '1h'\nidle_stop = '10m'", "");
    let gateway = host.start();
    let id = gateway.with_work("dev").await.meta.id;
    host.engine.direct_guest(&id, |it| it.is_stalled = true);
    wait(1800).await;
    let gateway = host.restart(gateway).await;
    let session = gateway.log_in("alice", "dev").await.unwrap();
    host.engine.fail_next(CallKind::Stop, Fault::Refused);
    wait(1790).await;
    assert!(session.link.is_open());
    wait(80).await;
    assert!(!session.link.is_open());
    assert_eq!(host.states(), [State::Stopped]);
    assert_eq!(host.engine.calls(CallKind::Stop), 2);
}

#[tokio::test(start_paused = true)]
async fn a_killed_sandbox_is_recorded_once_and_the_next_login_starts_it() {
    let host = Host::new();
    let gateway = host.start();
    let id = gateway.with_work("dev").await.meta.id;
    host.engine.kill(&id);
    wait(300).await;
    assert_eq!(gateway.sandboxes.running(), 0);
    let session = gateway.log_in("alice", "dev").await.unwrap();
    assert_eq!(
        session.run("cat /workspace/work").await.unwrap(),
        "precious"
    );
    let killed = Transition::Stopped("it was killed, or its engine stopped".into());
    assert_eq!(
        host.steps(),
        [Transition::Created, killed, Transition::Started]
    );
}

#[tokio::test(start_paused = true)]
async fn a_login_waits_out_a_restart_by_someone_else_but_not_for_ever() {
    let host = Host::new();
    let gateway = host.start();
    let id = gateway.with_work("dev").await.meta.id;
    host.engine.kill(&id);
    host.engine.force_state(&id, Some(State::Starting));
    wait(1).await;
    let refusal = gateway.log_in("alice", "dev").await.err().unwrap();
    assert!(refusal.to_string().contains("two minutes"), "{refusal}");
    let settling = async {
        wait(60).await;
        host.engine.force_state(&id, None);
    };
    assert!(
        tokio::join!(gateway.log_in("alice", "dev"), settling)
            .0
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn a_quiet_gateway_leaves_the_engine_alone() {
    let host = Host::new();
    let gateway = host.start();
    gateway.with_work("dev").await;
    wait(120).await;
    let lists = host.engine.calls(CallKind::List);
    wait(3600).await;
    assert_eq!(host.engine.calls(CallKind::List), lists);
}
