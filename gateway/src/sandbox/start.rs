//! Takes a sandbox from whatever state it is in to running, with a link.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

use super::lifecycle::{self, Action};
use super::slot::{SandboxEntry, SandboxHandle};
use super::{Sandboxes, tree};
use crate::config::{Cpus, Profile, Size};
use crate::engine::{
    ContainerSpec, CreateRequest, EngineError, ExecSpec, FileEntry, Filter, ObservedSandbox,
    SandboxMeta, WORKSPACE,
};
use crate::guest::{GUEST, Link, Opened};
use crate::model::error::{Error, failure};
use crate::model::names::SandboxId;

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Why a sandbox is wanted. All but a login need the name to be free.
pub enum CreateSource {
    Login,
    New {
        cpus: Option<Cpus>,
        memory: Option<Size>,
    },
    Fork(SandboxMeta),
}

/// Shows a sandbox as starting until it is dropped.
struct Starting<'a>(&'a SandboxEntry);

impl<'a> Starting<'a> {
    fn new(slot: &'a SandboxEntry, sandbox: &SandboxMeta) -> Self {
        *slot.starting.lock() = Some(sandbox.clone());
        Self(slot)
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        *self.0.starting.lock() = None;
    }
}

impl Sandboxes {
    /// The caller holds the slot's turn.
    pub(super) async fn look_up(
        &self,
        slot: &SandboxEntry,
    ) -> Result<Option<ObservedSandbox>, Error> {
        let filter = match (&slot.ephemeral, slot.owner.get()) {
            (Some(sandbox), _) => Filter::Id(&sandbox.id),
            (None, Some(owner)) => Filter::Named(owner, &slot.name),
            (None, None) => return Ok(None),
        };
        let mut whole = None;
        for found in self.engine.find(filter).await? {
            if self.markers.has_tombstone(&found.sandbox.id) {
                self.rollback(&found.sandbox.id).await?;
            } else {
                whole = Some(found);
            }
        }
        Ok(whole)
    }

    pub(super) async fn ensure_running(
        self: Arc<Self>,
        slot: Arc<SandboxEntry>,
        origin: CreateSource,
    ) -> Result<Arc<Link>, Error> {
        self.ensure_synced().await?;
        let name = &slot.name;
        let deadline = Instant::now() + START_TIMEOUT;
        let too_long =
            || failure!("the sandbox {name} is still not ready after two minutes; try again later");
        let _op_lock = tokio::time::timeout_at(deadline, slot.op_lock.lock())
            .await
            .map_err(|_| too_long())?;
        if slot.retired.load(SeqCst) {
            return Err(failure!("the sandbox {name} has ended; connect again"));
        }
        if let (CreateSource::Login, Some(link)) = (&origin, slot.link()) {
            return Ok(link);
        }
        let profile = self.profile(&name.profile)?;
        loop {
            let found = self.look_up(&slot).await?;
            let (action, found) = match (
                lifecycle::next(found.as_ref().map(|found| &found.state)),
                &found,
            ) {
                (Action::Create, _) | (_, None) => {
                    return self.create(&slot, &profile, origin).await;
                }
                _ if !matches!(origin, CreateSource::Login) => {
                    return Err(failure!(
                        "the sandbox {name} exists already; choose another name, or remove it"
                    ));
                }
                (action, Some(found)) => (action, found),
            };
            let sandbox = &found.sandbox;
            match action {
                Action::Refuse(why) => {
                    return Err(failure!("the sandbox {name} cannot be used: {why}"));
                }
                Action::Wait if Instant::now() >= deadline => return Err(too_long()),
                Action::Wait | Action::Create => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                Action::Attach => return self.attach(&slot, sandbox).await,
                Action::SessionRequest | Action::Recreate => {
                    let _starting = Starting::new(&slot, sandbox);
                    slot.end_run(failure!("the sandbox {name} stopped; connect again"), false);
                    let spec = self.spec(sandbox, &profile).await?;
                    let reusable =
                        action == Action::SessionRequest && found.spec_hash == Some(spec.digest());
                    let started = if reusable {
                        Some(self.engine.start(&sandbox.id).await)
                    } else {
                        None
                    };
                    match started {
                        // One that the engine refuses to start is broken too, and replacing it
                        // loses nothing unless its root is writable.
                        Some(Err(EngineError::Failed(_))) if spec.read_only => {
                            self.build_and_start(sandbox, &profile, &spec).await?
                        }
                        Some(started) => started?,
                        None => self.build_and_start(sandbox, &profile, &spec).await?,
                    }
                    self.note("started", &slot, sandbox, None);
                    return self.attach(&slot, sandbox).await;
                }
            }
        }
    }

    async fn create(
        self: &Arc<Self>,
        slot: &Arc<SandboxEntry>,
        profile: &Profile,
        origin: CreateSource,
    ) -> Result<Arc<Link>, Error> {
        let (cpus, memory) = match &origin {
            CreateSource::Login => (None, None),
            CreateSource::New { cpus, memory } => (*cpus, *memory),
            CreateSource::Fork(source) => (source.cpus, source.memory),
        };
        let (id, owner, name) = (
            SandboxId::random(),
            slot.owner.get().cloned(),
            slot.name.clone(),
        );
        let sandbox = slot.ephemeral.clone().unwrap_or(SandboxMeta {
            id,
            owner,
            name,
            ephemeral: false,
            cpus,
            memory,
        });
        let _place = match sandbox.owner.as_ref().filter(|_| !sandbox.ephemeral) {
            Some(owner) => Some(self.reserve(owner, &sandbox.id).await?),
            None => None,
        };
        let _starting = Starting::new(slot, &sandbox);
        let spec = self.spec(&sandbox, profile).await?;
        if matches!(origin, CreateSource::Fork(_))
            && spec.mounts.iter().any(|mount| mount.target == WORKSPACE)
        {
            return Err(failure!(
                "{WORKSPACE} in the profile {} is a mount from the host, which fork cannot copy; use git",
                slot.name.profile
            ));
        }
        if !sandbox.ephemeral {
            self.markers.write_tombstone(&sandbox.id)?;
        }
        let making = async {
            if let CreateSource::Fork(source) = &origin {
                self.engine.copy(source, &sandbox, &spec).await?;
            }
            self.build_and_start(&sandbox, profile, &spec).await?;
            self.markers.remove_tombstone(&sandbox.id)
        };
        if let Err(failure) = making.await {
            let _ = self.rollback(&sandbox.id).await;
            return Err(failure);
        }
        self.note("created", slot, &sandbox, None);
        self.attach(slot, &sandbox).await
    }

    async fn spec(&self, sandbox: &SandboxMeta, profile: &Profile) -> Result<ContainerSpec, Error> {
        if let Some(runtime) = &profile.runtime {
            self.engine.check_runtime(runtime).await?;
        }
        Ok(lifecycle::spec(
            sandbox,
            profile,
            self.images.ensure(profile).await?,
        ))
    }

    pub(super) async fn skeleton(&self, profile: &Profile) -> Result<Vec<FileEntry>, Error> {
        let Some(dir) = profile.skeleton.clone() else {
            return Ok(Vec::new());
        };
        let (shown, state_dir) = (dir.display().to_string(), self.state.path().to_owned());
        let read = tokio::task::spawn_blocking(move || {
            tree::read(&dir, &state_dir, &tree::Ignored::default())
        })
        .await;
        read.map_err(Error::new)?.map_err(|why| {
            failure!("cannot read the skeleton {shown} ({why}); correct the profile's `skeleton`")
        })
    }

    async fn build_and_start(
        &self,
        sandbox: &SandboxMeta,
        profile: &Profile,
        spec: &ContainerSpec,
    ) -> Result<(), Error> {
        self.engine
            .create(CreateRequest {
                sandbox,
                spec,
                guest: GUEST,
                skeleton: self.skeleton(profile).await?,
            })
            .await?;
        Ok(self.engine.start(&sandbox.id).await?)
    }

    /// Links to a running sandbox. It is supervised from here on, even if it cannot be linked to.
    pub(super) async fn attach(
        self: &Arc<Self>,
        slot: &Arc<SandboxEntry>,
        sandbox: &SandboxMeta,
    ) -> Result<Arc<Link>, Error> {
        let name = &sandbox.name;
        let stopped = |error| match error {
            EngineError::Stopped(_) | EngineError::Missing(_) => {
                failure!(
                    "the sandbox {name} stopped at once; try again, and check that its image is for {}",
                    std::env::consts::ARCH
                )
            }
            other => other.into(),
        };
        let mut container = self
            .engine
            .running(&self.engine.container_of(&sandbox.id)?)
            .await
            .map_err(stopped)?;
        (container.sandbox, container.sandbox_id) = (Some(name.clone()), Some(sandbox.id.clone()));
        let run = self.begin_run(slot, sandbox);
        // A spare's time starts when it is taken.
        if sandbox.owner.is_some() {
            *run.since.lock() = container.started;
        }
        let spec = ExecSpec {
            argv: vec![arq_wire::GUEST_PATH.into(), "connect".into()],
            ..ExecSpec::default()
        };
        let exec = self
            .engine
            .exec(&container.id, spec)
            .await
            .map_err(stopped)?;
        let limits = &self.limits;
        match Link::open(
            self.engine.clone(),
            container.clone(),
            exec,
            limits.engine_timeout.0,
            limits.guest_timeout.0,
        )
        .await?
        {
            Opened::Link(link) => {
                let handle = SandboxHandle {
                    sandbox: sandbox.clone(),
                    slot: slot.clone(),
                };
                for service in &self.services {
                    service
                        .clone()
                        .on_connect(handle.clone(), link.clone())
                        .await
                        .inspect_err(|why| link.end(why.clone()))?;
                }
                Ok(run.link.lock().insert(link).clone())
            }
            Opened::StartupError(text) => {
                self.engine
                    .running(&container.name)
                    .await
                    .map_err(stopped)?;
                Err(failure!(
                    "the sandbox {name} does not answer ({text:.200}); restart it with `ssh arq@HOST stop --force {name}`"
                ))
            }
        }
    }
}
