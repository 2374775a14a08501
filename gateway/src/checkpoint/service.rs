//! [`Checkpoints`]: what it keeps in memory, and how its work takes turns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep};

use super::catalog::{Catalog, Checkpoint, Reason};
use super::room::Limits;
use super::shelf::Shelves;
use super::taking::{Taking, login_files};
use super::turns::Turns;
use crate::audit::{Audit, Event, SandboxRef};
use crate::config::LiveConfig;
use crate::egress::Egress;
use crate::engine::Engine;
use crate::files::{Connection, Files, job};
use crate::inbox::{Inbox, Matter};
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{SandboxId, UserName};
use crate::runtime::{Share, Tasks};
use crate::snapshot::Thrift;
use crate::store::state_dir::StateDir;
use crate::usage::Ledger;

/// How many of a user's jobs may write at once, and how many may read. Each has a listing in memory.
const WRITERS: usize = 2;
const READERS: usize = 4;
/// A sweep that can wait comes this long after its cause, or so many times the length of the last.
const SWEEP_DELAY: Duration = Duration::from_secs(5);
const SWEEP_SPACING: u32 = 50;
const SWEEP_RETRY: Duration = Duration::from_millis(500);

pub(super) const NOT_TAKEN: &str = "a checkpoint was not taken";

pub struct CheckpointServices {
    pub config: LiveConfig,
    pub engine: Arc<dyn Engine>,
    pub audit: Arc<Audit>,
    pub inbox: Arc<Inbox>,
    pub ledger: Arc<Ledger>,
    pub egress: Arc<Egress>,
    pub tasks: Tasks,
}

pub struct Checkpoints {
    pub(super) services: CheckpointServices,
    pub(super) shelves: Shelves,
    pub(super) writers: Share<UserName>,
    pub(super) readers: Share<UserName>,
    /// Held by the first who waits for one of a user's `readers`.
    pub(super) next_reader: Share<UserName>,
    sandboxes: Mutex<HashMap<SandboxId, Arc<SandboxState>>>,
    sweeps: Mutex<HashMap<UserName, Sweeps>>,
}

/// Locks are taken in the order of the fields, and a writer's share after them.
#[derive(Default)]
pub(super) struct SandboxState {
    /// A rewind writes, and whoever needs the files as a whole reads.
    pub files: Arc<RwLock<()>>,
    /// Held while a checkpoint is taken or restored.
    pub work: Arc<tokio::sync::Mutex<()>>,
    pub turns: Mutex<Turns>,
    /// How many automatic checkpoints are due or under way.
    pub due: watch::Sender<usize>,
    /// How often each host had been reached by the end of the last turn.
    pub reached: Mutex<BTreeMap<String, u64>>,
    /// How many links in a row have broken while a rewind was being finished.
    pub broken_finishes: AtomicU8,
}

#[derive(Default)]
struct Sweeps {
    /// The most thorough of those that have been asked for, and have not begun.
    wanted: Option<Thrift>,
    last_took: Duration,
}

impl Checkpoints {
    /// Blocks on the disk.
    pub fn open(state: &StateDir, services: CheckpointServices) -> anyhow::Result<Arc<Self>> {
        let shelves = Shelves::open(state)?;
        let mut sandboxes = HashMap::new();
        for (_, shelf) in shelves.all() {
            for catalog in shelf.sandboxes().iter().filter_map(|id| shelf.catalog(id)) {
                let turns = Mutex::new(Turns::resumed(catalog.ended_ms));
                sandboxes.insert(
                    catalog.sandbox.id,
                    Arc::new(SandboxState {
                        turns,
                        ..Default::default()
                    }),
                );
            }
        }
        Ok(Arc::new(Self {
            services,
            shelves,
            writers: Share::new(WRITERS),
            readers: Share::new(READERS),
            next_reader: Share::new(1),
            sandboxes: Mutex::new(sandboxes),
            sweeps: Mutex::default(),
        }))
    }

    /// Frees what a crash has left in the stores.
    pub fn sweep_all(self: &Arc<Self>) {
        for (user, _) in self.shelves.all() {
            self.sweep_soon(&user, Thrift::Some);
        }
    }

    pub(super) fn state(&self, sandbox: &SandboxId) -> Arc<SandboxState> {
        self.sandboxes
            .lock()
            .entry(sandbox.clone())
            .or_default()
            .clone()
    }

    pub(super) fn catalog(&self, sandbox: &SandboxRef) -> Catalog {
        let found = self.shelves.of(&sandbox.owner).catalog(&sandbox.id);
        found.unwrap_or_else(|| Catalog::new(sandbox.clone()))
    }

    /// The oldest first.
    pub fn list(&self, sandbox: &SandboxRef) -> Vec<Checkpoint> {
        self.catalog(sandbox).checkpoints
    }

    /// What a sandbox's checkpoints take, counting what they share with its owner's others.
    pub fn size(&self, sandbox: &SandboxRef) -> u64 {
        self.catalog(sandbox).size
    }

    /// The sum of that for all sandboxes.
    pub fn total_size(&self) -> u64 {
        let of_shelf = |shelf: &super::shelf::Shelf| -> u64 {
            let catalogs = shelf
                .sandboxes()
                .into_iter()
                .filter_map(|it| shelf.catalog(&it));
            catalogs.map(|it| it.size).sum()
        };
        self.shelves.all().iter().map(|it| of_shelf(&it.1)).sum()
    }

    /// The checkpoint that its files came from last.
    pub fn head(&self, sandbox: &SandboxRef) -> Option<u32> {
        self.catalog(sandbox).head
    }

    /// For `None`, the first.
    pub fn find(&self, sandbox: &SandboxRef, number: Option<u32>) -> Result<Checkpoint, Error> {
        let catalog = self.catalog(sandbox);
        let found = number.map_or(catalog.checkpoints.first(), |it| catalog.get(it));
        found.cloned().ok_or_else(|| self.missing(&catalog, number))
    }

    pub(super) fn missing(&self, catalog: &Catalog, number: Option<u32>) -> Error {
        let (name, host) = (
            &catalog.sandbox.name,
            &self.services.config.get().host_alias,
        );
        match number.filter(|_| !catalog.checkpoints.is_empty()) {
            Some(number) => {
                Error::not_found(format!("the sandbox {name} has no checkpoint {number}"))
                    .with_hint(format!("`ssh arq@{host} checkpoints {name}` lists them"))
            }
            None => Error::not_found(format!("the sandbox {name} has no checkpoints"))
                .with_hint(format!("take one with `ssh arq@{host} checkpoint {name}`")),
        }
    }

    pub(super) fn limits(&self, sandbox: &SandboxRef) -> Limits {
        let config = self.services.config.get();
        let profile = config.profiles.get(&sandbox.name.profile);
        Limits {
            sandbox: profile.map(|it| it.checkpoints.clone()).unwrap_or_default(),
            user: config.limits.max_checkpoint_size_per_user,
            reserve: config.limits.min_free_disk,
        }
    }

    /// The globs of what a checkpoint would leave out now.
    pub(super) fn excluded(&self, sandbox: &SandboxRef) -> Vec<String> {
        let config = self.services.config.get();
        let profile = config.profiles.get(&sandbox.name.profile);
        [
            login_files(profile),
            profile.map(|it| it.checkpoints.globs()).unwrap_or_default(),
        ]
        .concat()
    }

    pub(super) fn taking(
        &self,
        sandbox: &SandboxRef,
        reason: Reason,
        label: Option<String>,
    ) -> Taking {
        Taking {
            sandbox: sandbox.clone(),
            reason,
            label,
            turn: None,
            is_resumed: false,
            pinned: None,
            limits: self.limits(sandbox),
        }
    }

    /// Takes a checkpoint because its user asks. It ends even if they leave.
    pub async fn take_now(
        self: &Arc<Self>,
        sandbox: &SandboxRef,
        connection: Connection,
        label: Option<String>,
    ) -> Result<Checkpoint, Error> {
        let (this, taking) = (self.clone(), self.taking(sandbox, Reason::Manual, label));
        let state = self.state(&sandbox.id);
        let work = state.work.clone().lock_owned().await;
        let task = self.services.tasks.spawn(async move {
            let _work = work;
            this.take(taking, connection).await
        });
        let taken = task.await.ok().flatten().ok_or_else(shutting_down)??;
        taken.ok_or_else(|| Error::internal("no checkpoint was made"))
    }

    /// The caller holds the sandbox's `work` lock.
    pub(super) async fn take(
        self: &Arc<Self>,
        taking: Taking,
        connection: Connection,
    ) -> Result<Option<Checkpoint>, Error> {
        let (sandbox, reason) = (taking.sandbox.clone(), taking.reason);
        let shelf = self.shelves.of(&sandbox.owner);
        let connection = connection.excluding(self.excluded(&sandbox));
        let _share = self.writers.acquire(&sandbox.owner).await;
        let taken =
            job::run(move |job| taking.run(&shelf, &mut Files::open(job, connection)?)).await;
        if let Some(thrift) = taken.as_ref().map_or(Some(Thrift::None), |it| it.garbage) {
            self.sweep_soon(&sandbox.owner, thrift);
        }
        let checkpoint = match taken {
            Ok(taken) => taken.checkpoint,
            Err(error) => {
                if reason != Reason::Manual || error.kind() == ErrorKind::Limit {
                    self.report(&sandbox, NOT_TAKEN, &error);
                }
                return Err(error);
            }
        };
        if let Some(number) = checkpoint.as_ref().map(|it| it.number) {
            self.settle(&sandbox);
            let event = Event::Checkpoint {
                number,
                reason: reason.name(),
            };
            self.services.audit.record(Some(&sandbox), event).await;
        }
        Ok(checkpoint)
    }

    /// Puts a failure into the inbox, in the place of any other.
    pub(super) fn report(&self, sandbox: &SandboxRef, message: &str, cause: &Error) {
        if self
            .shelves
            .of(&sandbox.owner)
            .catalog(&sandbox.id)
            .is_none()
        {
            return;
        }
        let cause = cause
            .to_string()
            .replace("SANDBOX", &sandbox.name.to_string());
        let matter = Matter::Disk {
            message: message.into(),
            cause,
        };
        let inbox = &self.services.inbox;
        inbox.settle(sandbox, |it| {
            matches!(it.matter, Matter::Disk { .. }) && it.matter != matter
        });
        inbox.add(sandbox, matter);
    }

    pub(super) fn settle(&self, sandbox: &SandboxRef) {
        self.services
            .inbox
            .settle(sandbox, |it| matches!(it.matter, Matter::Disk { .. }));
    }

    /// Removes all of these, or none.
    pub async fn remove(
        self: &Arc<Self>,
        sandbox: &SandboxRef,
        numbers: Vec<u32>,
    ) -> Result<(), Error> {
        let state = self.state(&sandbox.id);
        let work = state.work.lock().await;
        for number in &numbers {
            self.find(sandbox, Some(*number))?;
        }
        let (shelf, id) = (self.shelves.of(&sandbox.owner), sandbox.id.clone());
        let remove = move |catalog: &mut Catalog| {
            if numbers.iter().any(|it| catalog.is_in_use(*it)) {
                return Err(
                    Error::conflict("an unfinished rewind needs that checkpoint")
                        .with_hint("log in to finish it"),
                );
            }
            numbers.iter().for_each(|it| catalog.remove(*it));
            let listed = Vec::from_iter(catalog.checkpoints.iter().map(|it| it.snapshot.id));
            catalog.latest.take_if(|it| !listed.contains(&it.id));
            Ok(())
        };
        job::run(move |_| shelf.edit(&id, remove)).await?;
        drop(work);
        self.settle(sandbox);
        self.sweep_now(&sandbox.owner).await;
        Ok(())
    }

    /// For a sandbox that is gone.
    pub(super) async fn forget(self: &Arc<Self>, sandbox: &SandboxId) {
        self.sandboxes.lock().remove(sandbox);
        for (user, shelf) in self
            .shelves
            .all()
            .into_iter()
            .filter(|it| it.1.catalog(sandbox).is_some())
        {
            let id = sandbox.clone();
            match job::run(move |_| shelf.edit_all(|all| Ok(all.remove(&id)))).await {
                Ok(_) => self.sweep_now(&user).await,
                Err(error) => tracing::warn!(
                    cause = error.to_string(),
                    "cannot remove the sandbox's checkpoints"
                ),
            }
        }
    }

    /// If the store is in use, that is done as soon as it is not.
    async fn sweep_now(self: &Arc<Self>, user: &UserName) {
        if !self.sweep(user, Thrift::None).await {
            self.sweep_soon(user, Thrift::None);
        }
    }

    fn sweep_soon(self: &Arc<Self>, user: &UserName, thrift: Thrift) {
        let mut all = self.sweeps.lock();
        let sweeps = all.entry(user.clone()).or_default();
        if sweeps.wanted >= Some(thrift) {
            return;
        }
        sweeps.wanted = Some(thrift);
        let delay = match thrift {
            Thrift::None => Duration::ZERO,
            Thrift::Some => SWEEP_DELAY.max(sweeps.last_took * SWEEP_SPACING),
        };
        let (this, user) = (self.clone(), user.clone());
        self.services.tasks.spawn_until_stopping(async move {
            sleep(delay).await;
            let wanted = this
                .sweeps
                .lock()
                .get_mut(&user)
                .and_then(|it| it.wanted.take());
            if let Some(thrift) = wanted
                && !this.sweep(&user, thrift).await
            {
                sleep(SWEEP_RETRY).await;
                this.sweep_soon(&user, thrift);
            }
        });
    }

    /// False if the store is in use.
    async fn sweep(&self, user: &UserName, thrift: Thrift) -> bool {
        let (shelf, began) = (self.shelves.of(user), Instant::now());
        let reserve = self.services.config.get().limits.min_free_disk.0;
        let swept = job::run(move |_| shelf.sweep(thrift, reserve)).await;
        self.sweeps
            .lock()
            .entry(user.clone())
            .or_default()
            .last_took = began.elapsed();
        swept.unwrap_or_else(|error| {
            tracing::warn!(
                user = &**user,
                cause = error.to_string(),
                "cannot free the space of old checkpoints"
            );
            true
        })
    }
}

pub(super) fn shutting_down() -> Error {
    Error::unavailable("the gateway is shutting down")
}
