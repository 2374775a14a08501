//! Random requests, crashes and engine faults, after which no file is lost and nothing is orphaned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::select;
use tokio::time::{sleep, timeout};

use super::rig::{FROM_IMAGE, Gateway, Host, user, wait};
use crate::engine::State;
use crate::engine::fake::{CallKind, Fault};
use crate::guest::GuestHost;
use crate::model::names::SandboxId;
use crate::sandbox::hooks::Transition;
use crate::sandbox::{CreateSource, EphemeralLease, Force};

/// Bob's quota is three, so four names reach it.
const NAMES: &[&str] = &["dev.a", "dev.b", "dev.c", "dev.d"];
const QUOTA: usize = 3;

#[derive(Debug, Clone)]
enum Command {
    Write(&'static str),
    VisitEphemeral,
    New(&'static str),
    Fork(&'static str, &'static str),
    Stop(&'static str, Force),
    Remove(&'static str, Force),
    Measure(&'static str),
}

#[derive(Debug, Clone)]
enum Step {
    /// A client that gives up after so many milliseconds.
    Client(Command, u64),
    Fail(CallKind, Fault),
    SetDown(bool),
    Kill(usize),
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    let name = || select(NAMES);
    let force = || select(&[Force::No, Force::Yes][..]);
    let command = prop_oneof![
        4 => name().prop_map(Command::Write),
        1 => Just(Command::VisitEphemeral),
        1 => name().prop_map(Command::New),
        2 => (name(), name()).prop_map(|(from, to)| Command::Fork(from, to)),
        1 => (name(), force()).prop_map(|(name, force)| Command::Stop(name, force)),
        2 => (name(), force()).prop_map(|(name, force)| Command::Remove(name, force)),
        1 => name().prop_map(Command::Measure),
    ];
    let patience = prop_oneof![1 => 0..200_u64, 3 => Just(60_000)];
    use CallKind::{Connect, Fork, List, Remove, Start, Stop};
    let kind = select(&[List, Start, Connect, Stop, Remove, Fork][..]);
    let fault = select(
        &[
            Fault::Refused,
            Fault::Halfway,
            Fault::AnswerLost,
            Fault::Late,
        ][..],
    );
    prop_oneof![
        20 => (command, patience).prop_map(|(command, ms)| Step::Client(command, ms)),
        4 => (kind, fault).prop_map(|(kind, fault)| Step::Fail(kind, fault)),
        2 => prop::bool::weighted(0.25).prop_map(Step::SetDown),
        1 => any::<usize>().prop_map(Step::Kill),
        2 => Just(Step::Crash),
    ]
}

/// What the clients have been promised.
#[derive(Default)]
struct Promises {
    /// The files whose writing was confirmed, by sandbox.
    files: BTreeMap<SandboxId, BTreeSet<String>>,
    asked_to_remove: BTreeSet<SandboxId>,
    removed: BTreeSet<SandboxId>,
}

/// `None` if the command fails, which any may.
async fn obey(
    gateway: &Gateway,
    command: Command,
    file: String,
    promises: &Mutex<Promises>,
) -> Option<()> {
    let find = async |name| gateway.find("bob", name).await.ok()?;
    match command {
        Command::Write(name) => {
            let session = gateway.log_in("bob", name).await.ok()?;
            session.run(&format!("echo x > /workspace/{file}")).await?;
            let GuestHost::Sandbox(sandbox) = session.link.host() else {
                unreachable!()
            };
            promises
                .lock()
                .files
                .entry(sandbox.id.clone())
                .or_default()
                .insert(file);
        }
        Command::VisitEphemeral => {
            let lease = EphemeralLease::default();
            let _session = gateway.log_in_with(&lease, "bob", "tmp").await.ok()?;
            wait(1).await;
        }
        Command::New(name) => {
            let id = gateway.create("bob", name, FROM_IMAGE).await.ok()?.meta.id;
            promises.lock().files.entry(id).or_default();
        }
        Command::Fork(from, to) => {
            let source = find(from).await?.meta;
            let inherited = promises
                .lock()
                .files
                .get(&source.id)
                .cloned()
                .unwrap_or_default();
            let id = gateway
                .create("bob", to, CreateSource::Fork(source))
                .await
                .ok()?
                .meta
                .id;
            promises
                .lock()
                .files
                .entry(id)
                .or_default()
                .extend(inherited);
        }
        Command::Stop(name, force) => gateway
            .sandboxes
            .stop(&user("bob"), &find(name).await?, force)
            .await
            .ok()?,
        Command::Remove(name, force) => {
            let sandbox = find(name).await?;
            promises
                .lock()
                .asked_to_remove
                .insert(sandbox.meta.id.clone());
            gateway
                .sandboxes
                .remove(&sandbox.owner, &sandbox, force)
                .await
                .ok()?;
            promises.lock().removed.insert(sandbox.meta.id);
        }
        Command::Measure(name) => {
            gateway
                .sandboxes
                .disk_use(&user("bob"), &find(name).await?)
                .await?;
        }
    }
    Some(())
}

async fn play(script: Vec<(Step, u64)>) {
    let host = Host::with("", "spares = 1");
    let promises = Arc::new(Mutex::new(Promises::default()));
    let mut gateway = host.start();
    for (number, (step, pause)) in script.into_iter().enumerate() {
        match step {
            Step::Client(command, patience) => {
                let promises = promises.clone();
                let own = gateway.clone();
                gateway.tasks.spawn(async move {
                    let obeying = obey(&own, command, number.to_string(), &promises);
                    timeout(Duration::from_millis(patience), obeying).await
                });
            }
            Step::Fail(kind, fault) => host.engine.fail_next(kind, fault),
            Step::SetDown(is_down) => host.engine.set_down(is_down),
            Step::Kill(choice) => {
                let all = host.engine.all();
                if let Some(victim) = all.get(choice % all.len().max(1)) {
                    host.engine.kill(&victim.sandbox.id);
                }
            }
            Step::Crash => gateway = host.restart(gateway).await,
        }
        sleep(Duration::from_millis(pause)).await;
    }
    host.engine.heal();
    wait(240).await;
    let promises = std::mem::take(&mut *promises.lock());
    check(&host, &gateway, &promises).await;
}

async fn check(host: &Host, gateway: &Gateway, promises: &Promises) {
    let listed = gateway.list("bob").await;
    let ids: BTreeSet<_> = listed.iter().map(|it| &it.meta.id).collect();
    for (id, files) in &promises.files {
        if ids.contains(id) {
            let is_there = |file: &String| host.engine.file(id, file).is_some();
            assert!(files.iter().all(is_there), "{id} has lost a file");
        } else {
            assert!(promises.asked_to_remove.contains(id), "{id} went unasked");
        }
    }
    for id in &promises.removed {
        assert!(!ids.contains(id), "{id} came back");
        let record = host.record.0.lock();
        let is_its_removal =
            |(own, step): &(_, _)| own == id && matches!(step, Transition::Removed(_));
        assert!(record.iter().any(is_its_removal), "{id} went unrecorded");
    }

    let (ephemeral, persistent): (Vec<_>, Vec<_>) = host
        .engine
        .all()
        .into_iter()
        .partition(|it| it.sandbox.ephemeral);
    let on_engine: BTreeSet<_> = persistent.iter().map(|it| &it.sandbox.id).collect();
    assert_eq!(on_engine, ids, "the engine has an orphan");
    assert_eq!(
        ephemeral.len(),
        1,
        "there is more or less than the one spare"
    );
    assert_eq!(host.markers(), [""; 0]);
    let names: BTreeSet<_> = listed.iter().map(|it| &it.meta.name).collect();
    assert!(
        names.len() == listed.len() && listed.len() <= QUOTA,
        "{listed:?}"
    );
    for sandbox in listed.iter().filter(|it| it.state == State::Running) {
        let link = gateway.sandboxes.link_of(sandbox).await;
        assert!(link.is_some(), "{} runs unwatched", sandbox.meta.id);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, max_shrink_iters: 200, ..crate::seeded() })]
    #[test]
    fn no_file_is_lost_and_nothing_is_orphaned(
        script in prop::collection::vec((step(), prop_oneof![8 => 0..120_u64, 1 => 0..30_000_u64]), 5..60),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(play(script));
    }
}
