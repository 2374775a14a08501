//! What every engine must do, as tests that use nothing but the `Engine` trait and a guest's link.

use std::time::Duration;

use super::rig::Rig;
use crate::config::Size;
use crate::engine::{EngineError, Filter, Runtimes, State};
use crate::model::error::{Error, ErrorKind};

pub async fn a_started_sandbox_is_listed_as_it_was_made_and_only_where_it_belongs(rig: &Rig) {
    let engine = &rig.engine;
    assert!(!engine.describe().await.unwrap().name.is_empty());
    assert_eq!(engine.list(Filter::All).await.unwrap(), []);
    let mut sandbox = rig.sandbox("alice", "dev.a");
    sandbox.memory = Some(Size(200 << 20));
    rig.start(&sandbox, &rig.spec).await;

    let stranger = rig.sandbox("bob", "dev.b");
    let [alice, bob] = [&sandbox, &stranger].map(|it| it.owner.as_ref().unwrap());
    for (filter, is_selected) in [
        (Filter::All, true),
        (Filter::Id(&sandbox.id), true),
        (Filter::Id(&stranger.id), false),
        (Filter::Owner(alice), true),
        (Filter::Owner(bob), false),
        (Filter::Named(alice, &sandbox.name), true),
        (Filter::Named(alice, &stranger.name), false),
        (Filter::Named(bob, &sandbox.name), false),
    ] {
        let listed = engine.list(filter).await.unwrap();
        assert_eq!(listed.len(), usize::from(is_selected), "{filter:?}");
    }
    let observed = rig.observe(&sandbox).await.unwrap();
    assert_eq!(observed.sandbox, sandbox);
    assert_eq!(observed.state, State::Running);
    assert_eq!(observed.spec_hash, Some(rig.spec.digest()));
    engine.check_running(&sandbox.id).await.unwrap();
    let uptime = engine.connect(&sandbox.id).await.unwrap().uptime;
    assert!(uptime < Duration::from_secs(300), "{uptime:?}");

    engine.gc_orphans().await.unwrap().await;
    assert_eq!(rig.observe(&sandbox).await, Some(observed));
}

pub async fn files_outlast_a_stop_and_a_new_spec_and_the_skeleton_comes_once(rig: &Rig) {
    let sandbox = rig.sandbox("alice", "dev");
    rig.start(&sandbox, &rig.spec).await;
    assert_eq!(rig.run(&sandbox, "cat ~/note").await, "skeleton");
    rig.run(&sandbox, "echo edited > ~/note").await;
    rig.run(&sandbox, "echo kept > /workspace/file").await;

    let mut changed = rig.spec.clone();
    changed.memory = Size(changed.memory.0 * 2);
    for spec in [&rig.spec, &changed] {
        rig.engine.stop(&sandbox.id).await.unwrap();
        assert_eq!(rig.observe(&sandbox).await.unwrap().state, State::Stopped);
        assert_is_not_running(rig.engine.check_running(&sandbox.id).await);
        assert_is_not_running(rig.engine.connect(&sandbox.id).await.map(|_| ()));
        rig.engine.stop(&sandbox.id).await.unwrap();

        rig.start(&sandbox, spec).await;
        let observed = rig.observe(&sandbox).await.unwrap();
        assert_eq!(observed.spec_hash, Some(spec.digest()));
        assert_eq!(rig.run(&sandbox, "cat ~/note").await, "edited");
        assert_eq!(rig.run(&sandbox, "cat /workspace/file").await, "kept");
    }
    let used = rig
        .engine
        .disk_use(&sandbox.id, &Runtimes::new())
        .await
        .unwrap()
        .unwrap();
    assert!(used.workspace > 0 && used.home > Some(0), "{used:?}");
}

pub async fn a_fork_is_a_copy_that_outlasts_its_source(rig: &Rig) {
    let source = rig.sandbox("alice", "dev.a");
    rig.start(&source, &rig.spec).await;
    rig.run(&source, "echo first > /workspace/file").await;
    rig.run(&source, "echo edited > ~/note").await;
    let fork = rig.sandbox("alice", "dev.b");
    rig.engine.fork(&source, &fork, &rig.spec).await.unwrap();
    rig.start(&fork, &rig.spec).await;
    rig.run(&source, "echo second > /workspace/file").await;

    rig.engine
        .remove(&source.id, &Runtimes::new())
        .await
        .unwrap();
    assert_eq!(rig.observe(&source).await, None);
    assert_eq!(rig.run(&fork, "cat /workspace/file").await, "first");
    assert_eq!(rig.run(&fork, "cat ~/note").await, "edited");
}

pub async fn a_shared_home_outlasts_its_sandboxes_and_goes_only_when_unused(rig: &Rig) {
    let mut spec = rig.spec.clone();
    spec.shared_home = true;
    let first = rig.sandbox("alice", "dev.a");
    let owner = first.owner.as_ref().unwrap();
    let runtimes = Runtimes::new();
    let remove_home = || {
        rig.engine
            .remove_shared_home(owner, &first.name.profile, &runtimes)
    };
    assert!(!remove_home().await.unwrap());
    rig.start(&first, &spec).await;
    rig.run(&first, "echo edited > ~/note").await;
    let refusal = Error::from(remove_home().await.unwrap_err());
    assert_eq!(refusal.kind(), ErrorKind::Conflict, "{refusal}");
    rig.engine
        .remove(&first.id, &Runtimes::new())
        .await
        .unwrap();

    let second = rig.sandbox("alice", "dev.b");
    rig.start(&second, &spec).await;
    assert_eq!(rig.run(&second, "cat ~/note").await, "edited");
    rig.engine
        .remove(&second.id, &Runtimes::new())
        .await
        .unwrap();
    assert!(remove_home().await.unwrap());
    assert!(!remove_home().await.unwrap());
}

pub async fn a_spare_has_no_owner_and_leaves_nothing(rig: &Rig) {
    let mut spare = rig.sandbox("alice", "tmp.a");
    spare.owner = None;
    spare.ephemeral = true;
    rig.start(&spare, &rig.spec).await;
    assert_eq!(rig.observe(&spare).await.unwrap().sandbox, spare);
    rig.engine
        .remove(&spare.id, &Runtimes::new())
        .await
        .unwrap();
    assert_eq!(rig.engine.list(Filter::All).await.unwrap(), []);
}

pub async fn what_does_not_exist_can_be_stopped_and_removed_and_not_reached(rig: &Rig) {
    let id = rig.sandbox("alice", "dev").id;
    rig.engine.stop(&id).await.unwrap();
    rig.engine.remove(&id, &Runtimes::new()).await.unwrap();
    assert_eq!(
        rig.engine.disk_use(&id, &Runtimes::new()).await.unwrap(),
        None
    );
    assert_is_not_running(rig.engine.check_running(&id).await);
    assert_is_not_running(rig.engine.connect(&id).await.map(|_| ()));
    assert!(rig.engine.check_runtime("no-such-runtime").await.is_err());
    assert_eq!(rig.engine.list(Filter::All).await.unwrap(), []);
}

#[track_caller]
fn assert_is_not_running(outcome: Result<(), EngineError>) {
    let is_refused = matches!(
        outcome,
        Err(EngineError::Stopped(_) | EngineError::Missing(_))
    );
    assert!(is_refused, "{outcome:?}");
}
