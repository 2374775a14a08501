//! All that the rest of the gateway can do with sandboxes. The caller has decided who may.
//!
//! Where a method takes a `caller`, the engine's work counts against that user's share.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::activity::ActivityGuard;
use super::directory::{Directory, Sandbox, SandboxStatus};
use super::ephemeral::{EphemeralLease, WarmPool};
use super::equipping::Equipping;
use super::gc_queue::GcQueue;
use super::home::Homes;
use super::hooks::LifecycleHook;
use super::images::{ImageSource, Images};
use super::key::Key;
use super::machine::{Command, CreateSource, Force, Teardown};
use super::mailbox::Mailbox;
use super::measurements::Measurements;
use super::operations::Operations;
use super::progress::Progress;
use super::quota::Quotas;
use super::reconciler::Reconciler;
use super::registry::Registry;
use super::shares::Call;
use super::spec;
use crate::config::{LiveConfig, Profile};
use crate::engine::{Backend, DiskUse, Filter, Recipe, SandboxMeta, ServiceState, State};
use crate::guest::{Link, LinkTimeouts};
use crate::model::error::Error;
use crate::model::names::{ImageName, ProfileName, SandboxId, SandboxName, ServiceName, UserName};
use crate::runtime::Tasks;
use crate::store::checkouts::Checkouts;
use crate::store::markers::{Marker, MarkerStore};
use crate::store::state_dir::StateDir;

/// How long `stop` and `rm` wait for channels to close: a client that has only just left may not
/// have been noticed yet.
const CLOSE_GRACE: Duration = Duration::from_millis(500);

/// Counts as one of a sandbox's open channels until it is dropped.
pub struct SessionGuard {
    _ticket: DropGuard,
    _activity: ActivityGuard,
}

pub struct Sandboxes {
    pub(super) operations: Arc<Operations>,
    registry: Registry,
    directory: Directory,
    reconciler: Reconciler,
    pool: WarmPool,
    measurements: Measurements,
}

impl Sandboxes {
    /// Blocks on the disk. Nothing is changed on the engine until [`Self::run`] or a request.
    pub fn new(
        backend: &Backend,
        hooks: Vec<Arc<dyn LifecycleHook>>,
        config: LiveConfig,
        state: &StateDir,
        tasks: Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        let operations = Arc::new(Operations {
            engine: backend.engine.clone(),
            link_timeouts: LinkTimeouts::from(&config.get().limits),
            config,
            hooks,
            markers: MarkerStore::open(state)?,
            checkouts: Checkouts::open(state)?,
            homes: Homes::new(state),
            images: Images::new(backend.images.clone(), state.path().into(), tasks.clone()),
            progress: Default::default(),
            setups: Default::default(),
            quotas: Quotas::default(),
            shares: Arc::default(),
            gc_queue: GcQueue::default(),
            tasks,
        });
        let registry = Registry::new(operations.clone());
        Ok(Arc::new(Self {
            directory: Directory::new(operations.clone(), registry.clone()),
            reconciler: Reconciler::new(operations.clone(), registry.clone()),
            pool: WarmPool::new(operations.clone(), registry.clone()),
            measurements: Measurements::default(),
            operations,
            registry,
        }))
    }

    /// Reconciles and keeps the warm pool filled, until the gateway stops.
    pub async fn run(self: Arc<Self>) {
        let working = async {
            self.reconciler.sync_when_possible().await;
            tokio::join!(self.reconciler.reconcile_loop(), self.pool.refill_loop())
        };
        let stopping = self.operations.tasks.stopping();
        stopping.run_until_cancelled(working).await;
        self.pool.drain();
    }

    /// A link to where a login leads, which is created or started if need be. An ephemeral
    /// profile's sandbox is the one in `lease`.
    pub async fn acquire(
        &self,
        lease: &EphemeralLease,
        user: &UserName,
        name: &SandboxName,
        profile: &Profile,
    ) -> Result<(Arc<Link>, SessionGuard), Error> {
        if profile.is_persistent() {
            return self.acquire_named(user, name).await;
        }
        self.reconciler.ensure_synced().await?;
        let leasing = self.pool.mailbox_of(lease, user, &name.profile, profile);
        let (link, guard) = log_in(&leasing.await?).await?;
        if lease.has_spare() {
            let furnish = || async { self.write_home(profile, user, &link).await.map(drop) };
            lease.furnished.get_or_try_init(furnish).await?;
        }
        Ok((link, guard))
    }

    /// A link to a persistent sandbox, which is created or started if need be.
    pub async fn acquire_named(
        &self,
        owner: &UserName,
        name: &SandboxName,
    ) -> Result<(Arc<Link>, SessionGuard), Error> {
        self.reconciler.ensure_synced().await?;
        log_in(&self.registry.persistent(owner, name)).await
    }

    /// Makes and starts a persistent sandbox whose name is free.
    pub async fn create(
        &self,
        owner: &UserName,
        name: &SandboxName,
        source: CreateSource,
    ) -> Result<Sandbox, Error> {
        self.reconciler.ensure_synced().await?;
        let _reading = match &source {
            CreateSource::Fork(from) => {
                let command = Command::ReadFiles(from.id.clone());
                Some(self.mailbox_of(from)?.command(owner, command).await?)
            }
            CreateSource::Image { .. } | CreateSource::Filled { .. } => None,
        };
        let mailbox = self.registry.persistent(owner, name);
        let made = mailbox
            .command(owner, Command::Create(source))
            .await?
            .snapshot;
        let meta = made.supervised.ok_or_else(stopped_meanwhile)?;
        let config = self.operations.config.get();
        let profile = spec::profile(&config, &name.profile)?;
        let services = spec::services(&meta.recipe, profile);
        let services = services
            .map(|(name, _)| (name.clone(), Some(ServiceState::Running)))
            .collect();
        let checkout = self.operations.checkouts.get(&meta.id);
        Ok(Sandbox::just_created(
            meta,
            owner.clone(),
            services,
            checkout,
        ))
    }

    /// Ends a sandbox's processes, and keeps its files.
    pub async fn stop(
        &self,
        caller: &UserName,
        sandbox: &Sandbox,
        force: Force,
    ) -> Result<(), Error> {
        self.tear_down(caller, sandbox, Teardown::Stop, force).await
    }

    /// Deletes a sandbox and its files.
    pub async fn remove(
        &self,
        caller: &UserName,
        sandbox: &Sandbox,
        force: Force,
    ) -> Result<(), Error> {
        self.tear_down(caller, sandbox, Teardown::Remove, force)
            .await
    }

    async fn tear_down(
        &self,
        caller: &UserName,
        sandbox: &Sandbox,
        how: Teardown,
        force: Force,
    ) -> Result<(), Error> {
        let mut mailbox = self.mailbox_of(&sandbox.meta)?;
        let setups = &self.operations.setups;
        if force == Force::Yes {
            setups.interrupt(&sandbox.meta.id);
        } else if setups.has(&sandbox.meta.id) {
            let message = format!("the set-up of {} is running", sandbox.meta.name);
            return Err(Error::conflict(message).with_hint("wait for it, or add --force"));
        } else {
            let _ = timeout(
                CLOSE_GRACE,
                mailbox.snapshot.wait_for(|it| it.sessions == 0),
            )
            .await;
            // Only its guest can say whether a program runs on the main terminal.
            self.link_of(sandbox).await;
        }
        let command = Command::TearDown(sandbox.meta.id.clone(), how, force);
        mailbox.command(caller, command).await?;
        Ok(())
    }

    /// Runs a sandbox's set-up again, or `command` in its place, with the hosts that it always has.
    /// It is started if need be.
    pub async fn set_up(&self, sandbox: &Sandbox, command: Option<String>) -> Result<(), Error> {
        let (profile, command) = self.setup_of(&sandbox.meta, command)?;
        let run = self.operations.setups.begin(&sandbox.meta, &command)?;
        let mailbox = self.mailbox_of(&sandbox.meta)?;
        let (link, session) = log_in(&mailbox).await?;
        let (operations, sandbox) = (self.operations.clone(), sandbox.meta.clone());
        let cancel = operations.tasks.stopping().child_token();
        let _cancelled_on_drop = cancel.clone().drop_guard();
        // A task of its own puts the end on record if the client leaves.
        let running = self.operations.tasks.spawn(async move {
            let _session = session;
            let equipping = Equipping {
                operations: &operations,
                sandbox: &sandbox,
                profile: &profile,
                activity: &mailbox.activity,
                cancel: &cancel,
            };
            equipping.beside_logins(&link, &run).await
        });
        running.await.ok().flatten().ok_or_else(shutting_down)?
    }

    /// Restarts a sandbox, and runs its set-up under `setup_allow` before anything else.
    pub async fn set_up_wide(
        &self,
        caller: &UserName,
        sandbox: &Sandbox,
        command: Option<String>,
        force: Force,
    ) -> Result<(), Error> {
        let SandboxMeta { id, name, .. } = &sandbox.meta;
        let (profile, command) = self.setup_of(&sandbox.meta, command)?;
        let obstacle = match profile.egress.setup_allow.is_empty() {
            true => Some(format!("the profile {} has no `setup_allow`", name.profile)),
            false => (sandbox.meta.ephemeral).then(|| "an ephemeral sandbox cannot restart".into()),
        };
        if let Some(obstacle) = obstacle {
            return Err(Error::invalid(obstacle).with_hint("leave out --wide"));
        }
        if sandbox.state != State::Stopped {
            self.stop(caller, sandbox, force).await?;
        }
        let mailbox = self.mailbox_of(&sandbox.meta)?;
        mailbox
            .command(caller, Command::SetUp(id.clone(), command))
            .await?;
        Ok(())
    }

    /// The sandbox's profile, and `command` or else its own.
    fn setup_of(
        &self,
        sandbox: &SandboxMeta,
        command: Option<String>,
    ) -> Result<(Profile, String), Error> {
        let config = self.operations.config.get();
        let profile = spec::profile(&config, &sandbox.name.profile)?;
        let record = self.operations.checkouts.get(&sandbox.id);
        let own = || spec::setup_with(&sandbox.recipe, profile, record.as_deref());
        let command = command.or_else(own).ok_or_else(|| {
            Error::not_found(format!("the sandbox {} has no set-up", sandbox.name))
                .with_hint("give one with --command")
        })?;
        Ok((profile.clone(), command))
    }

    pub fn homes(&self) -> &Homes {
        &self.operations.homes
    }

    /// Writes its owner's files into a sandbox's home, and starts it if need be. False if they have none.
    pub async fn apply_home(&self, sandbox: &Sandbox) -> Result<bool, Error> {
        let config = self.operations.config.get();
        let profile = spec::profile(&config, &sandbox.meta.name.profile)?;
        let (link, _session) = self.enter(sandbox).await?;
        self.write_home(profile, &sandbox.owner, &link).await
    }

    async fn write_home(
        &self,
        profile: &Profile,
        user: &UserName,
        link: &Link,
    ) -> Result<bool, Error> {
        let skeleton = self.operations.images.skeleton(profile).await?;
        self.operations.homes.apply(&skeleton, user, link).await
    }

    pub fn checkouts(&self) -> &Arc<Checkouts> {
        &self.operations.checkouts
    }

    /// A link to a sandbox that exists, which is started if need be.
    pub async fn enter(&self, sandbox: &Sandbox) -> Result<(Arc<Link>, SessionGuard), Error> {
        log_in(&self.mailbox_of(&sandbox.meta)?).await
    }

    /// The last lines of a service's output, as inert text.
    pub async fn service_output(
        &self,
        caller: &UserName,
        sandbox: &Sandbox,
        service: &ServiceName,
    ) -> Vec<String> {
        let id = &sandbox.meta.id;
        self.operations
            .service_output(Some(caller), id, service)
            .await
    }

    pub async fn remove_shared_home(
        &self,
        caller: &UserName,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<(), Error> {
        self.reconciler.ensure_synced().await?;
        let operations = self.operations.clone();
        let permit = operations.shares.acquire(Some(caller), Call::Remove).await;
        let missing = format!("{owner} has no shared home of the profile {profile}");
        let owner = owner.clone();
        let profile = profile.clone();
        // Once begun it goes on to its end, or the home would be left half removed.
        let removing = self.operations.tasks.spawn(async move {
            let _permit = permit;
            let runtimes = spec::runtimes(&operations.config.get());
            operations
                .engine
                .remove_shared_home(&owner, &profile, &runtimes)
                .await
        });
        match removing.await.ok().flatten().transpose()? {
            Some(true) => Ok(()),
            Some(false) => Err(Error::not_found(missing)),
            None => Err(shutting_down()),
        }
    }

    /// The sandboxes that `filter` selects, by owner and name. No guest is asked.
    pub async fn list(&self, caller: &UserName, filter: Filter<'_>) -> Result<Vec<Sandbox>, Error> {
        self.reconciler.ensure_synced().await?;
        self.directory.list(caller, filter).await
    }

    /// Adds what takes a question to each sandbox's guest, and a look at its profile's image.
    pub async fn describe(&self, caller: &UserName, sandboxes: Vec<Sandbox>) -> Vec<SandboxStatus> {
        self.directory.describe(caller, sandboxes).await
    }

    /// The link to a sandbox, if it runs. Nothing is started.
    pub async fn link_of(&self, sandbox: &Sandbox) -> Option<Arc<Link>> {
        self.directory.link_of(sandbox).await
    }

    /// Measures a sandbox's files, once for all of a caller's requests at the same time.
    /// `None` if that fails. A caller who polls may get the last figure again.
    pub async fn disk_use(&self, caller: &UserName, sandbox: &Sandbox) -> Option<DiskUse> {
        if sandbox.state == State::Starting {
            return None;
        }
        let mailbox = self.mailbox_of(&sandbox.meta).ok()?;
        let operations = self.operations.clone();
        let id = sandbox.meta.id.clone();
        let key = (caller.clone(), id.clone());
        let caller = caller.clone();
        let measuring = async move {
            let permit = operations
                .shares
                .acquire(Some(&caller), Call::Measure)
                .await;
            let reading = mailbox
                .command(&caller, Command::ReadFiles(id.clone()))
                .await
                .ok()?;
            let engine = operations.engine.clone();
            let runtimes = spec::runtimes(&operations.config.get());
            // Once begun it goes on to its end, or its helper container would be left behind.
            let task = operations.tasks.spawn(async move {
                let _held = (permit, reading);
                engine.disk_use(&id, &runtimes).await.ok()?
            });
            task.await.ok()??
        };
        self.measurements.run(key, measuring).await
    }

    /// The name by which an operator finds the sandbox's container on the engine.
    pub fn container_name(&self, id: &SandboxId) -> String {
        self.operations.engine.container_name(id)
    }

    /// Whether a login would find the sandbox running.
    pub async fn runs(&self, owner: &UserName, name: &SandboxName) -> bool {
        let actor = self
            .registry
            .get(&Key::Persistent(owner.clone(), name.clone()));
        if actor.is_some_and(|it| is_running(&it)) {
            return true;
        }
        // Just after the gateway's start, only the engine knows.
        let listed = self.list(owner, Filter::Named(owner, name)).await;
        listed.is_ok_and(|it| it.iter().any(|it| it.state == State::Running))
    }

    /// The number of running sandboxes, spares included.
    pub fn running(&self) -> usize {
        let actors = self.registry.matching(|_| true);
        actors.iter().filter(|it| is_running(it)).count()
    }

    /// Whether a program has ever run on the sandbox's main terminal.
    pub fn has_run(&self, id: &SandboxId) -> bool {
        self.operations.markers.has(id, Marker::HasRun)
    }

    pub async fn note_run(&self, id: &SandboxId) {
        if let Err(error) = self.operations.markers.set(id, Marker::HasRun).await {
            tracing::warn!(%error, "cannot note that the main terminal has run; its next start will not resume");
        }
    }

    /// The name of the sandbox's image, or the tag that its `dockerfile` is built under.
    pub async fn image_tag(&self, sandbox: &SandboxMeta, profile: &Profile) -> Option<ImageName> {
        let source = spec::image_source(&sandbox.recipe, profile);
        self.operations.images.tag(&source).await.ok()
    }

    pub fn watch(&self, sandbox: &Sandbox) -> Progress {
        self.operations.progress.watch(Key::of(&sandbox.meta))
    }

    /// The progress of the sandbox that [`Self::acquire`] leads to, which need not exist yet.
    pub fn watch_target(
        &self,
        lease: &EphemeralLease,
        owner: &UserName,
        name: &SandboxName,
        profile: &Profile,
    ) -> Progress {
        self.operations
            .progress
            .watch(match profile.is_persistent() {
                true => Key::Persistent(owner.clone(), name.clone()),
                false => Key::Ephemeral(lease.id.clone()),
            })
    }

    /// Checks what a profile needs, and makes nothing. Returns the images that are not there yet.
    pub async fn preflight(&self, profile: &Profile) -> Result<Vec<ImageSource>, Error> {
        let operations = &self.operations;
        if let Some(runtime) = &profile.runtime {
            operations.engine.check_runtime(runtime).await?;
        }
        operations.images.skeleton(profile).await?;
        let mut missing = Vec::new();
        for source in spec::image_sources(&Recipe::default(), profile) {
            if !missing.contains(&source) && operations.images.find(&source).await?.is_none() {
                missing.push(source);
            }
        }
        Ok(missing)
    }

    /// An ephemeral sandbox that has no actor has lost its connection, and is as good as gone.
    pub(super) fn mailbox_of(&self, sandbox: &SandboxMeta) -> Result<Mailbox, Error> {
        match Key::of(sandbox) {
            Key::Persistent(owner, name) => Ok(self.registry.persistent(&owner, &name)),
            key => self.registry.get(&key).ok_or_else(|| {
                Error::not_found(format!("the sandbox {} has been removed", sandbox.name))
            }),
        }
    }
}

async fn log_in(mailbox: &Mailbox) -> Result<(Arc<Link>, SessionGuard), Error> {
    let activity = mailbox.activity.guard();
    let grant = mailbox.log_in().await?;
    let link = grant.snapshot.link.ok_or_else(stopped_meanwhile)?;
    let guard = SessionGuard {
        _ticket: grant.guard,
        _activity: activity,
    };
    Ok((link, guard))
}

fn is_running(mailbox: &Mailbox) -> bool {
    mailbox.snapshot.borrow().supervised.is_some()
}

fn stopped_meanwhile() -> Error {
    Error::conflict("the sandbox was stopped as soon as it had started").with_hint("connect again")
}

fn shutting_down() -> Error {
    Error::unavailable("the gateway is shutting down")
}
