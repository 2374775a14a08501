//! The fake engine's calls, with their delays and the faults that a test can inject.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::sleep;

use super::guest::Guest;
use super::world::{Behaviour, Run, Volume, World};
use crate::config::Profile;
use crate::engine::{
    Backend, Carrier, Cleanup, ContainerSpec, Content, DiskUse, Engine, EngineError, EngineInfo,
    FileEntry, FileHelper, FilesRequest, Filter, GuestStream, ObservedSandbox, Route, Runtimes,
    SandboxMeta, StartRequest, State,
};
use crate::model::error::Error;
use crate::model::names::{ProfileName, ResourceName, RunAs, SandboxId, ServiceName, UserName};

const USUAL_DELAY: Duration = Duration::from_millis(20);
/// How long after it has failed a call with [`Fault::Late`] takes effect.
const LATE_DELAY: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CallKind {
    List,
    Start,
    Connect,
    Stop,
    Remove,
    Fork,
    Measure,
    CheckRunning,
    Other,
}

/// How a call fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// With no effect.
    Refused,
    /// After the first of its steps.
    Halfway,
    /// Although it has had its whole effect.
    AnswerLost,
    /// At once, and then it has its effect all the same.
    Late,
}

#[derive(Default)]
struct Script {
    is_down: bool,
    delays: HashMap<CallKind, Duration>,
    faults: HashMap<CallKind, Fault>,
    calls: Vec<CallKind>,
}

/// One step of a call's effect.
type Step = Box<dyn FnOnce(&mut World) + Send>;

/// Clones share one engine, which outlasts any gateway that uses it.
#[derive(Clone, Default)]
pub struct FakeEngine {
    world: Arc<Mutex<World>>,
    script: Arc<Mutex<Script>>,
}

impl FakeEngine {
    pub fn backend(&self) -> Backend {
        Backend {
            engine: Arc::new(self.clone()),
            images: None,
            containers: None,
        }
    }

    /// While it is down, every call is refused.
    pub fn set_down(&self, is_down: bool) {
        self.script.lock().is_down = is_down;
    }

    /// Has each step of such calls take this long.
    pub fn set_delay(&self, kind: CallKind, delay: Duration) {
        self.script.lock().delays.insert(kind, delay);
    }

    pub fn fail_next(&self, kind: CallKind, fault: Fault) {
        self.script.lock().faults.insert(kind, fault);
    }

    /// Ends any outage, and forgets the faults that have not happened yet.
    pub fn heal(&self) {
        let mut script = self.script.lock();
        script.is_down = false;
        script.faults.clear();
    }

    /// How many such calls have begun.
    pub fn calls(&self, kind: CallKind) -> usize {
        self.script
            .lock()
            .calls
            .iter()
            .filter(|it| **it == kind)
            .count()
    }

    /// All that exists, whole or not.
    pub fn all(&self) -> Vec<ObservedSandbox> {
        self.world()
            .sandboxes
            .values()
            .map(|it| it.observe())
            .collect()
    }

    /// A file in a sandbox's workspace, read behind the gateway's back.
    pub fn file(&self, id: &SandboxId, name: &str) -> Option<String> {
        self.world()
            .sandboxes
            .get(id)?
            .workspace
            .lock()
            .get(name)
            .cloned()
    }

    /// Ends a sandbox's processes behind the gateway's back.
    pub fn kill(&self, id: &SandboxId) {
        if let Some(sandbox) = self.world().sandboxes.get_mut(id) {
            sandbox.run = None;
        }
    }

    /// Has the engine report this state for a sandbox, or with `None` the true one again.
    pub fn force_state(&self, id: &SandboxId, state: Option<State>) {
        self.world().sandboxes.get_mut(id).unwrap().forced_state = state;
    }

    /// Changes what the guest of a running sandbox does.
    pub fn direct_guest(&self, id: &SandboxId, change: impl FnOnce(&mut Behaviour)) {
        change(
            &mut self.world().sandboxes[id]
                .run
                .as_ref()
                .unwrap()
                .behaviour
                .lock(),
        );
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Carries out `steps` in a task of their own, as an engine does whatever becomes of its caller.
    async fn call(&self, kind: CallKind, mut steps: Vec<Step>) -> Result<(), EngineError> {
        let (fault, delay) = {
            let mut script = self.script.lock();
            script.calls.push(kind);
            let fault = script.faults.remove(&kind);
            let delay = script.delays.get(&kind).copied().unwrap_or(USUAL_DELAY);
            (
                if script.is_down {
                    Some(Fault::Refused)
                } else {
                    fault
                },
                delay,
            )
        };
        match fault {
            Some(Fault::Refused) => steps.clear(),
            Some(Fault::Halfway) => steps.truncate(1),
            _ => {}
        }
        let world = self.world.clone();
        let is_late = fault == Some(Fault::Late);
        let effect = tokio::spawn(async move {
            sleep(if is_late { LATE_DELAY } else { delay }).await;
            for (index, step) in steps.into_iter().enumerate() {
                if index > 0 {
                    sleep(delay).await;
                }
                step(&mut world.lock());
            }
        });
        if !is_late {
            effect.await.unwrap();
        }
        match fault {
            None => Ok(()),
            Some(fault) => Err(EngineError::Unreachable {
                host: "the fake".into(),
                cause: format!("{fault:?}"),
            }),
        }
    }

    fn resource_name(&self, id: &SandboxId) -> ResourceName {
        self.container_name(id).parse().unwrap()
    }
}

fn copy_of(volume: &Volume) -> Volume {
    Arc::new(Mutex::new(volume.lock().clone()))
}

fn home_from(skeleton: &[FileEntry]) -> Volume {
    let files = skeleton.iter().filter_map(|entry| match &entry.content {
        Content::File(data) => Some((
            entry.path.display().to_string(),
            String::from_utf8_lossy(data).into_owned(),
        )),
        _ => None,
    });
    Arc::new(Mutex::new(files.collect()))
}

#[async_trait]
impl Engine for FakeEngine {
    async fn describe(&self) -> Result<EngineInfo, EngineError> {
        self.call(CallKind::Other, Vec::new()).await?;
        Ok(EngineInfo {
            name: "a fake".into(),
            warning: None,
        })
    }

    async fn expected_route(&self, _: &Profile) -> Result<Route, EngineError> {
        Ok(Route::EXEC_BY_CHOICE)
    }

    async fn check_runtime(&self, runtime: &str) -> Result<(), EngineError> {
        Err(Error::invalid(format!("the engine has no runtime {runtime}")).into())
    }

    fn container_name(&self, sandbox: &SandboxId) -> String {
        format!("fake-{sandbox}")
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        // Taken before the delay, so that the answer is stale by the time it arrives.
        let mut all = self.all();
        self.call(CallKind::List, Vec::new()).await?;
        all.retain(|it| filter.selects(&it.sandbox, it.sandbox.owner.as_ref()));
        Ok(all)
    }

    async fn start(&self, request: StartRequest<'_>) -> Result<(), EngineError> {
        let new_home = home_from(&request.skeleton.await?);
        let meta = request.sandbox.clone();
        let owner = meta.owner.clone().filter(|_| request.spec.shared_home);
        let id = meta.id.clone();
        let spec_hash = request.spec.digest();
        let exists = request.observed.is_some();
        let make_volumes = move |world: &mut World| {
            let is_new = !world.sandboxes.contains_key(&meta.id);
            // An existing sandbox keeps its volumes, so a late start cannot undo its removal.
            if is_new && exists {
                return;
            }
            if let Some(owner) = owner {
                let key = (owner, meta.name.profile.clone());
                let home = world.shared_homes.entry(key).or_insert(new_home).clone();
                world.with_volumes(&meta).home = home;
            } else if is_new {
                world.with_volumes(&meta).home = new_home;
            }
        };
        let start_container = move |world: &mut World| {
            if let Some(sandbox) = world.sandboxes.get_mut(&id).filter(|it| it.run.is_none()) {
                sandbox.spec_hash = Some(spec_hash);
                sandbox.run = Some(Run::begin());
            }
        };
        let steps: Vec<Step> = vec![Box::new(make_volumes), Box::new(start_container)];
        self.call(CallKind::Start, steps).await
    }

    async fn connect(&self, id: &SandboxId) -> Result<GuestStream, EngineError> {
        self.call(CallKind::Connect, Vec::new()).await?;
        let world = self.world();
        let sandbox = world.sandboxes.get(id);
        let sandbox = sandbox.ok_or_else(|| EngineError::Missing(self.resource_name(id)))?;
        let run = sandbox.run.as_ref();
        let run = run.ok_or_else(|| EngineError::Stopped(self.resource_name(id)))?;
        let guest = Guest {
            workspace: sandbox.workspace.clone(),
            home: sandbox.home.clone(),
            behaviour: run.behaviour.clone(),
        };
        Ok(GuestStream {
            carrier: Carrier::Exec(guest.spawn(run.ended.clone())),
            route: Route::EXEC_BY_CHOICE,
            uptime: run.since.elapsed(),
        })
    }

    async fn image_user(
        &self,
        _: &SandboxMeta,
        _: &ContainerSpec,
    ) -> Result<Option<RunAs>, EngineError> {
        Ok(None)
    }

    async fn service_output(&self, _: &SandboxId, _: &ServiceName) -> Result<String, EngineError> {
        Ok(String::new())
    }

    async fn check_running(&self, id: &SandboxId) -> Result<(), EngineError> {
        self.call(CallKind::CheckRunning, Vec::new()).await?;
        match self.world().sandboxes.get(id) {
            Some(sandbox) if sandbox.run.is_some() => Ok(()),
            Some(_) => Err(EngineError::Stopped(self.resource_name(id))),
            None => Err(EngineError::Missing(self.resource_name(id))),
        }
    }

    async fn stop(&self, id: &SandboxId) -> Result<(), EngineError> {
        let id = id.clone();
        let stop = move |world: &mut World| {
            world.sandboxes.entry(id).and_modify(|it| it.run = None);
        };
        self.call(CallKind::Stop, vec![Box::new(stop)]).await
    }

    async fn remove(&self, id: &SandboxId, _: &Runtimes) -> Result<(), EngineError> {
        let [first, second] = [id.clone(), id.clone()];
        let empty = move |world: &mut World| {
            world.sandboxes.entry(first).and_modify(|sandbox| {
                sandbox.run = None;
                sandbox.spec_hash = None;
                sandbox.workspace.lock().clear();
            });
        };
        let forget = move |world: &mut World| {
            world.sandboxes.remove(&second);
        };
        let steps: Vec<Step> = vec![Box::new(empty), Box::new(forget)];
        self.call(CallKind::Remove, steps).await
    }

    async fn fork(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        _: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let [meta, from, to] = [to.clone(), from.clone(), to.clone()];
        let make_volumes = move |world: &mut World| {
            world.with_volumes(&meta);
        };
        let copy = move |world: &mut World| {
            let source = world.sandboxes.get(&from.id);
            let copies = source.map(|it| (copy_of(&it.workspace), copy_of(&it.home)));
            if let (Some(copies), Some(target)) = (copies, world.sandboxes.get_mut(&to.id)) {
                (target.workspace, target.home) = copies;
            }
        };
        let steps: Vec<Step> = vec![Box::new(make_volumes), Box::new(copy)];
        self.call(CallKind::Fork, steps).await
    }

    async fn provide(&self, sandbox: &SandboxMeta, _: &ContainerSpec) -> Result<(), EngineError> {
        let sandbox = sandbox.clone();
        let make_volumes = move |world: &mut World| {
            world.with_volumes(&sandbox);
        };
        self.call(CallKind::Other, vec![Box::new(make_volumes)])
            .await
    }

    async fn file_scope(&self, _: &SandboxId) -> Result<arq_files::Scope, EngineError> {
        Err(EngineError::Refused("its volumes are no folders".into()))
    }

    async fn open_files(&self, _: FilesRequest<'_>) -> Result<Option<FileHelper>, EngineError> {
        Err(EngineError::Refused("its volumes are no folders".into()))
    }

    async fn disk_use(&self, id: &SandboxId, _: &Runtimes) -> Result<Option<DiskUse>, EngineError> {
        self.call(CallKind::Measure, Vec::new()).await?;
        let size = |volume: &Volume| volume.lock().values().map(|it| it.len() as u64).sum();
        Ok(self.world().sandboxes.get(id).map(|sandbox| DiskUse {
            workspace: size(&sandbox.workspace),
            home: Some(size(&sandbox.home)),
            other: 0,
        }))
    }

    async fn has_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError> {
        Ok(self
            .world()
            .shared_homes
            .contains_key(&(owner.clone(), profile.clone())))
    }

    async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
        _: &Runtimes,
    ) -> Result<bool, EngineError> {
        self.call(CallKind::Other, Vec::new()).await?;
        let key = (owner.clone(), profile.clone());
        let mut world = self.world();
        let Some(home) = world.shared_homes.get(&key) else {
            return Ok(false);
        };
        if world
            .sandboxes
            .values()
            .any(|it| Arc::ptr_eq(&it.home, home))
        {
            return Err(EngineError::home_in_use(&["its sandboxes".into()]));
        }
        Ok(world.shared_homes.remove(&key).is_some())
    }

    async fn gc_orphans(&self) -> Result<Cleanup, EngineError> {
        self.call(CallKind::Other, Vec::new()).await?;
        Ok(Box::pin(std::future::ready(())))
    }
}
