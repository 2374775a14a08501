//! Requests that race one another, and quotas.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::rig::{FROM_IMAGE, Host, wait};
use crate::engine::State;
use crate::engine::fake::CallKind;
use crate::model::error::ErrorKind;
use crate::sandbox::hooks::Transition;
use crate::sandbox::{CreateSource, EphemeralLease, Force};

#[tokio::test(start_paused = true)]
async fn a_hundred_first_logins_make_one_sandbox_and_one_link() {
    let host = Host::new();
    let gateway = host.start();
    let sessions = join_all((0..100).map(|_| gateway.log_in("alice", "dev"))).await;
    assert!(sessions.iter().all(Result::is_ok));
    assert_eq!(host.engine.calls(CallKind::Start), 1);
    assert_eq!(host.engine.calls(CallKind::Connect), 1);
    assert_eq!(gateway.list("alice").await[0].channels, 100);
    assert_eq!(host.steps(), [Transition::Created]);
}

#[tokio::test(start_paused = true)]
async fn of_two_who_create_one_name_one_is_refused() {
    let host = Host::new();
    let gateway = host.start();
    let outcomes = join_all([(); 2].map(|()| gateway.create("alice", "dev", FROM_IMAGE))).await;
    let kinds: Vec<_> = outcomes
        .iter()
        .map(|it| it.as_ref().err().map(|it| it.kind()))
        .collect();
    assert_eq!(kinds, [None, Some(ErrorKind::Conflict)]);
    assert_eq!(host.states(), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_is_listed_as_starting_while_it_is_made() {
    let host = Host::new();
    host.engine
        .set_delay(CallKind::Start, Duration::from_secs(10));
    let gateway = host.start();
    let looking = async {
        wait(15).await;
        gateway.list("alice").await
    };
    let (made, listed) = tokio::join!(gateway.create("alice", "dev", FROM_IMAGE), looking);
    assert_eq!(listed[0].meta, made.unwrap().meta);
    assert_eq!(listed[0].state, State::Starting);
}

#[tokio::test(start_paused = true)]
async fn the_quota_holds_under_a_rush_of_every_kind_and_for_each_user() {
    let host = Host::new();
    let gateway = host.start();
    let leases: [EphemeralLease; 12] = Default::default();
    let rush = leases
        .iter()
        .enumerate()
        .map(async |(n, lease)| match n % 3 {
            0 => gateway.log_in_with(lease, "bob", "tmp").await.err(),
            1 => gateway.log_in("bob", &format!("dev.{n}")).await.err(),
            _ => gateway
                .create("bob", &format!("dev.{n}"), FROM_IMAGE)
                .await
                .err(),
        });
    let refusals: Vec<_> = join_all(rush)
        .await
        .into_iter()
        .flatten()
        .map(|it| it.kind())
        .collect();
    assert_eq!(refusals, [ErrorKind::Limit; 9]);
    assert_eq!(host.states().len(), 3);
    gateway.log_in("alice", "dev").await.unwrap();

    drop(leases);
    wait(1).await;
    gateway.log_in("bob", "dev.more").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_program_on_the_main_terminal_or_a_silent_guest_bars_a_plain_stop() {
    let host = Host::with("detachable = true", "");
    let gateway = host.start();
    let sandbox = gateway.with_work("dev").await;
    let stop = || gateway.sandboxes.stop(&sandbox.owner, &sandbox, Force::No);
    host.engine
        .direct_guest(&sandbox.meta.id, |it| it.runs_a_program = true);
    assert_eq!(stop().await.unwrap_err().kind(), ErrorKind::Conflict);
    host.engine.direct_guest(&sandbox.meta.id, |it| {
        it.runs_a_program = false;
        it.is_stalled = true;
    });
    assert_eq!(stop().await.unwrap_err().kind(), ErrorKind::Conflict);
    host.engine
        .direct_guest(&sandbox.meta.id, |it| it.is_stalled = false);
    stop().await.unwrap();
    assert_eq!(host.states(), [State::Stopped]);
}

#[tokio::test(start_paused = true)]
async fn removing_the_source_of_a_fork_waits_for_the_copy() {
    let host = Host::new();
    host.engine
        .set_delay(CallKind::Fork, Duration::from_secs(600));
    let gateway = host.start();
    let source = gateway.with_work("dev").await;
    let forking = gateway.create("alice", "dev.copy", CreateSource::Fork(source.meta.clone()));
    let removing = async {
        wait(1).await;
        gateway
            .sandboxes
            .remove(&source.owner, &source, Force::Yes)
            .await
    };
    let (fork, removed) = tokio::join!(forking, removing);
    removed.unwrap();
    assert_eq!(
        host.engine.file(&fork.unwrap().meta.id, "work").unwrap(),
        "precious\n"
    );
    assert_eq!(host.states(), [State::Running]);
}

#[tokio::test(start_paused = true)]
async fn a_fork_whose_client_leaves_is_undone() {
    let host = Host::new();
    host.engine
        .set_delay(CallKind::Fork, Duration::from_secs(10));
    let gateway = host.start();
    let source = CreateSource::Fork(gateway.with_work("dev").await.meta);
    let forking = gateway.create("alice", "dev.copy", source);
    assert!(timeout(Duration::from_secs(5), forking).await.is_err());
    wait(120).await;
    assert_eq!(host.states(), [State::Running]);
    assert_eq!(host.engine.calls(CallKind::Start), 1);
    assert_eq!(host.markers(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_late_removal_spares_the_sandbox_that_has_the_name_now() {
    let host = Host::new();
    let gateway = host.start();
    let first = gateway.with_work("dev").await;
    gateway
        .sandboxes
        .remove(&first.owner, &first, Force::Yes)
        .await
        .unwrap();
    let second = gateway.with_work("dev").await;
    let refusal = gateway
        .sandboxes
        .remove(&first.owner, &first, Force::Yes)
        .await
        .unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::NotFound);
    assert!(host.engine.file(&second.meta.id, "work").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_spare_serves_one_connection_and_shutdown_leaves_only_persistent_sandboxes() {
    let host = Host::with("", "spares = 2");
    let gateway = host.start();
    wait(5).await;
    assert_eq!(host.states(), [State::Running, State::Running]);
    assert!(gateway.list("bob").await.is_empty() && host.steps().is_empty());

    let lease = EphemeralLease::default();
    let session = gateway.log_in_with(&lease, "bob", "tmp").await.unwrap();
    let [taken] = &gateway.list("bob").await[..] else {
        panic!("not one sandbox")
    };
    assert_eq!(taken.meta.owner, None, "it is not a spare");
    assert!(gateway.list("alice").await.is_empty());
    drop((session, lease));
    wait(5).await;
    assert_eq!(
        host.steps(),
        [Transition::Created, Transition::Removed(None)]
    );
    assert!(
        host.engine
            .all()
            .iter()
            .all(|it| it.sandbox.id != taken.meta.id)
    );
    assert_eq!(host.states().len(), 2);

    gateway.with_work("dev").await;
    assert_eq!(gateway.tasks.shut_down(Duration::from_secs(5)).await, 0);
    assert_eq!(host.states(), [State::Running]);
}
