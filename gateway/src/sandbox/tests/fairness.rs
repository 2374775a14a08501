//! What one user does to the engine costs another user no time.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::rig::{FROM_IMAGE, Gateway, Host, user, wait};
use crate::engine::fake::CallKind;
use crate::sandbox::{CreateSource, Force};

/// How long bob takes to make, list, measure and remove a sandbox.
async fn bobs_errand(gateway: &Gateway) -> Duration {
    let began = Instant::now();
    let sandbox = gateway.create("bob", "dev", FROM_IMAGE).await.unwrap();
    gateway
        .sandboxes
        .describe(&user("bob"), gateway.list("bob").await)
        .await;
    gateway
        .sandboxes
        .disk_use(&sandbox.owner, &sandbox)
        .await
        .unwrap();
    gateway
        .sandboxes
        .remove(&sandbox.owner, &sandbox, Force::No)
        .await
        .unwrap();
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_every_request_delays_nobody_else_and_ends_with_its_client() {
    let host = Host::with("detachable = true", "");
    host.engine
        .set_delay(CallKind::Fork, Duration::from_secs(15));
    let gateway = host.start();
    let source = gateway.with_work("dev").await;
    host.engine
        .direct_guest(&source.meta.id, |it| it.is_stalled = true);
    let quiet = bobs_errand(&gateway).await;

    let flood = join_all((0..600).map(async |n| {
        match n % 4 {
            0 => gateway.list("alice").await.clear(),
            1 => drop(gateway.log_in("alice", &format!("dev.{n}")).await),
            2 => drop(
                gateway
                    .create(
                        "alice",
                        &format!("dev.{n}"),
                        CreateSource::Fork(source.meta.clone()),
                    )
                    .await,
            ),
            _ => drop(gateway.sandboxes.disk_use(&source.owner, &source).await),
        }
    }));
    let errand = async {
        wait(1).await;
        bobs_errand(&gateway).await
    };
    tokio::select! {
        _ = flood => panic!("the flood was not held to a share"),
        took = errand => assert_eq!(took, quiet),
    }

    wait(1).await;
    let begun = [CallKind::Start, CallKind::Fork].map(|it| host.engine.calls(it));
    wait(300).await;
    assert_eq!(
        [CallKind::Start, CallKind::Fork].map(|it| host.engine.calls(it)),
        begun
    );
}

#[tokio::test(start_paused = true)]
async fn measurements_are_shared_and_a_user_has_one_helper_at_a_time() {
    let host = Host::new();
    host.engine
        .set_delay(CallKind::Measure, Duration::from_secs(10));
    let gateway = host.start();
    let sandboxes = [
        gateway.with_work("dev.a").await,
        gateway.with_work("dev.b").await,
    ];
    let began = Instant::now();
    let asking = sandboxes.iter().cycle().take(40);
    let answers = join_all(asking.map(|it| gateway.sandboxes.disk_use(&it.owner, it))).await;
    assert!(answers.iter().all(Option::is_some));
    assert_eq!(host.engine.calls(CallKind::Measure), 2);
    assert_eq!(began.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_polled_sandbox_repeats_its_figure_and_another_is_measured_at_once() {
    let host = Host::new();
    let gateway = host.start();
    let polled = gateway.with_work("dev.polled").await;
    let other = gateway.with_work("dev.other").await;
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(40) {
        let used = gateway.sandboxes.disk_use(&polled.owner, &polled).await;
        assert!(used.is_some());
    }
    // Four in the burst, and one each after 15 and 30 seconds.
    assert_eq!(host.engine.calls(CallKind::Measure), 6);

    let began = Instant::now();
    let used = gateway.sandboxes.disk_use(&other.owner, &other).await;
    assert!(used.is_some());
    assert_eq!(host.engine.calls(CallKind::Measure), 7);
    assert_eq!(began.elapsed().as_secs(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_guest_delays_nothing_that_names_another_sandbox_nor_its_own_removal() {
    let host = Host::with("detachable = true", "");
    let gateway = host.start();
    let stalled = gateway.with_work("dev.stalled").await;
    gateway.with_work("dev.fine").await;
    host.engine
        .direct_guest(&stalled.meta.id, |it| it.is_stalled = true);
    let commands = async {
        let fine = gateway.find("alice", "dev.fine").await.unwrap().unwrap();
        gateway.sandboxes.describe(&user("alice"), vec![fine]).await;
        let stalled = gateway.find("alice", "dev.stalled").await.unwrap().unwrap();
        gateway
            .sandboxes
            .remove(&stalled.owner, &stalled, Force::Yes)
            .await
            .unwrap();
    };
    timeout(Duration::from_millis(500), commands).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_login_does_not_wait_for_anothers_links() {
    let host = Host::new();
    let gateway = host.start();
    join_all((0..50).map(async |n| gateway.with_work(&format!("dev.{n}")).await)).await;
    gateway.log_in("bob", "dev").await.unwrap();
    host.engine
        .set_delay(CallKind::Connect, Duration::from_secs(1));
    let gateway = host.restart(gateway).await;
    let login = timeout(Duration::from_millis(1500), gateway.log_in("bob", "dev"));
    assert!(login.await.unwrap().is_ok());
    wait(20).await;
    assert_eq!(host.engine.calls(CallKind::Connect), 2 * 51);
}

#[tokio::test(start_paused = true)]
async fn long_removals_delay_neither_their_owners_stop_nor_an_admins_commands() {
    let host = Host::new();
    let gateway = host.start();
    let making = (0..8).map(async |n| gateway.with_work(&format!("dev.{n}")).await);
    let all = join_all(making).await;
    let (alice, admin, sandboxes) = (user("alice"), user("bob"), &gateway.sandboxes);
    let slow = [CallKind::Remove, CallKind::Measure];
    for kind in slow {
        host.engine.set_delay(kind, Duration::from_secs(600));
    }
    let removals = all[..4]
        .iter()
        .map(|it| sandboxes.remove(&alice, it, Force::Yes));
    let measurements = all[4..6].iter().map(|it| sandboxes.disk_use(&alice, it));
    let commands = async {
        wait(1).await;
        for kind in slow {
            host.engine.set_delay(kind, Duration::from_millis(20));
        }
        sandboxes.stop(&alice, &all[6], Force::Yes).await.unwrap();
        sandboxes.disk_use(&admin, &all[5]).await.unwrap();
        sandboxes.remove(&admin, &all[7], Force::Yes).await.unwrap();
    };
    tokio::select! {
        _ = join_all(removals) => panic!("the removals ended early"),
        _ = join_all(measurements) => panic!("the measurements ended early"),
        done = timeout(Duration::from_secs(5), commands) => done.unwrap(),
    }
}

#[tokio::test(start_paused = true)]
async fn an_admins_stop_does_not_wait_behind_the_owners_queries() {
    let host = Host::new();
    let gateway = host.start();
    let sandbox = gateway.with_work("dev").await;
    let flood = join_all((0..2000).map(|_| gateway.list("alice")));
    let stop = async {
        wait(1).await;
        gateway
            .sandboxes
            .stop(&user("bob"), &sandbox, Force::Yes)
            .await
    };
    tokio::select! {
        _ = flood => panic!("the flood was not held to a share"),
        done = timeout(Duration::from_secs(2), stop) => done.unwrap().unwrap(),
    }
}

#[tokio::test(start_paused = true)]
async fn the_broken_streams_of_one_link_ask_the_engine_once() {
    let host = Host::new();
    let gateway = host.start();
    let session = gateway.log_in("alice", "dev").await.unwrap();
    let broken = std::io::ErrorKind::BrokenPipe.into();
    join_all((0..100).map(|_| session.link.map_error(&broken))).await;
    assert_eq!(host.engine.calls(CallKind::CheckRunning), 1);
}
