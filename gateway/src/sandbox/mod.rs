//! Sandboxes that the gateway makes on demand: finds, creates, starts, stops and removes them.
//!
//! The engine says what exists. A [`SandboxEntry`] is only a turn to act on a name, and a link while it
//! runs. Only `rm`, or the end of an ephemeral sandbox, deletes anyone's files.

mod ephemeral;
mod images;
mod lifecycle;
mod manage;
mod markers;
mod quota;
mod reconciler;
mod slot;
mod start;
mod supervise;
mod tree;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

pub use ephemeral::EphemeralLease;
pub use images::{ImageProgress, source as image_source};
pub use manage::SandboxStatus;
use slot::SandboxEntry;
pub use slot::{ActivityGuard, SandboxHandle, SessionGuard};
pub use start::CreateSource;

use crate::audit::{Audit, SandboxRef};
use crate::config::{Limits, LiveConfig, Profile};
use crate::engine::{Engine, SandboxMeta};
use crate::guest::Link;
use crate::model::error::{Error, failure};
use crate::model::names::{ProfileName, SandboxId, SandboxName, UserName};
use crate::store::state_dir::StateDir;
use parking_lot::Mutex;

/// An ephemeral sandbox's name is unique by itself, and a spare has no owner.
type Key = (Option<UserName>, SandboxName);

fn key_of(sandbox: &SandboxMeta) -> Key {
    (
        sandbox.owner.clone().filter(|_| !sandbox.ephemeral),
        sandbox.name.clone(),
    )
}

/// What answers a sandbox over its link.
#[async_trait::async_trait]
pub trait LifecycleHook: Send + Sync {
    /// Called for each new link, before any session uses it.
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error>;

    /// The sandbox has been removed.
    fn on_remove(&self, sandbox: &SandboxId);
}

pub struct Sandboxes {
    services: Vec<Arc<dyn LifecycleHook>>,
    audit: Arc<Audit>,
    engine: Arc<dyn Engine>,
    config: LiveConfig,
    limits: Limits,
    state: StateDir,
    markers: markers::MarkerStore,
    images: images::Images,
    quotas: quota::Quotas,
    slots: Mutex<HashMap<Key, Weak<SandboxEntry>>>,
    warm_pool: Mutex<Vec<Arc<SandboxEntry>>>,
    ensure_synced: OnceCell<()>,
    /// Unfinished sandboxes that nobody will finish, and since when.
    gc_queue: Mutex<HashMap<SandboxId, Instant>>,
    /// A call to the engine has failed, and may take effect all the same.
    resync: Notify,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Sandboxes {
    pub fn new(
        engine: Arc<dyn Engine>,
        egress: Arc<dyn LifecycleHook>,
        audit: Arc<Audit>,
        config: LiveConfig,
        state: StateDir,
        tasks: TaskTracker,
        stopping: CancellationToken,
    ) -> std::io::Result<Arc<Self>> {
        let (quotas, slots, warm_pool, ensure_synced, gc_queue, resync) = Default::default();
        Ok(Arc::new(Self {
            limits: config.get().limits.clone(),
            markers: markers::MarkerStore::open(&state)?,
            images: images::Images::new(engine.clone(), state.path().to_owned()),
            engine,
            services: vec![egress, audit.clone()],
            audit,
            config,
            state,
            quotas,
            slots,
            warm_pool,
            ensure_synced,
            gc_queue,
            resync,
            tasks,
            stopping,
        }))
    }

    /// Takes stock as soon as the engine answers, and keeps spares until the gateway stops.
    pub async fn run(self: Arc<Self>) {
        let taking_stock = async {
            while self.ensure_synced().await.is_err() {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        self.stopping.run_until_cancelled(taking_stock).await;
        tokio::join!(
            self.refill_pool(),
            self.stopping.run_until_cancelled(self.reconcile_loop())
        );
    }

    /// The link to the user's sandbox `name`, which is created or started if need be.
    pub async fn acquire(
        self: &Arc<Self>,
        ephemeral: &EphemeralLease,
        user: &UserName,
        name: &SandboxName,
        profile: &Profile,
    ) -> Result<(Arc<Link>, SessionGuard), Error> {
        let slot = if profile.is_persistent() {
            self.named_slot(user, name)
        } else {
            ephemeral.slot(user, &name.profile, profile).await?
        };
        self.enter_slot(slot).await
    }

    pub async fn enter_named(
        self: &Arc<Self>,
        owner: &UserName,
        name: &SandboxName,
    ) -> Result<(Arc<Link>, SessionGuard), Error> {
        self.enter_slot(self.named_slot(owner, name)).await
    }

    async fn enter_slot(
        self: &Arc<Self>,
        slot: Arc<SandboxEntry>,
    ) -> Result<(Arc<Link>, SessionGuard), Error> {
        let hold = slot.activity.hold();
        if let Some(link) = slot.link() {
            return Ok((link, hold));
        }
        let attempt = {
            let mut attempt = slot.attempt.lock();
            attempt.take_if(|attempt| attempt.peek().is_some());
            let start = || {
                let attempt = self
                    .clone()
                    .ensure_running(slot.clone(), CreateSource::Login)
                    .in_current_span()
                    .boxed()
                    .shared();
                self.tasks.spawn(attempt.clone());
                attempt
            };
            attempt.get_or_insert_with(start).clone()
        };
        let link = attempt.await.inspect_err(|_| self.resync.notify_one())?;
        Ok((link, hold))
    }

    /// Until the gateway has taken stock, any sandbox may be.
    pub fn is_running(&self, owner: &UserName, name: &SandboxName) -> bool {
        !self.ensure_synced.initialized() || self.named_slot(owner, name).run.lock().is_some()
    }

    pub fn running(&self) -> usize {
        let slots: Vec<Arc<SandboxEntry>> = self
            .slots
            .lock()
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        slots
            .iter()
            .filter(|slot| slot.run.lock().is_some())
            .count()
    }

    pub fn has_run(&self, id: &SandboxId) -> bool {
        self.markers.has_run(id)
    }

    pub fn note_run(&self, id: &SandboxId) {
        if let Err(error) = self.markers.set_has_run(id, true) {
            tracing::warn!(%error, "cannot note that the main terminal has run; its next start will not resume");
        }
    }

    /// Returns when the gateway is stopping.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Puts a step of a sandbox's life on record. A spare's life starts when it is taken.
    fn note(
        &self,
        event: &'static str,
        slot: &SandboxEntry,
        sandbox: &SandboxMeta,
        reason: Option<&Error>,
    ) {
        let reason = reason.map(ToString::to_string);
        tracing::info!(sandbox = %sandbox.name, id = %sandbox.id, reason, "sandbox {event}");
        if let Some(owner) = slot.owner.get() {
            self.audit.record(
                event,
                Some(&SandboxRef::new(sandbox, owner)),
                serde_json::json!({ "reason": reason }),
            );
        }
    }

    pub fn watch_image(&self, profile: &Profile) -> ImageProgress {
        self.images.watch(profile)
    }

    /// Checks what a profile needs, and makes nothing. Returns whether its image is there already.
    pub async fn preflight(&self, profile: &Profile) -> Result<bool, Error> {
        if let Some(runtime) = &profile.runtime {
            self.engine.check_runtime(runtime).await?;
        }
        self.skeleton(profile).await?;
        Ok(self.images.present(profile).await?.is_some())
    }

    fn profile(&self, name: &ProfileName) -> Result<Profile, Error> {
        let profile = self
            .config
            .get()
            .profiles
            .get(name)
            .filter(|profile| profile.container.is_none())
            .cloned();
        profile.ok_or_else(|| {
            failure!("the profile {name} no longer makes sandboxes; ask the gateway's operator")
        })
    }

    fn slot_for(&self, key: Key, make: impl FnOnce() -> Arc<SandboxEntry>) -> Arc<SandboxEntry> {
        let mut slots = self.slots.lock();
        slots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            slots.retain(|_, slot| slot.strong_count() > 0);
            let slot = make();
            slots.insert(key, Arc::downgrade(&slot));
            slot
        })
    }

    fn named_slot(&self, owner: &UserName, name: &SandboxName) -> Arc<SandboxEntry> {
        self.slot_for((Some(owner.clone()), name.clone()), || {
            SandboxEntry::new(name.clone(), Some(owner.clone()), None)
        })
    }

    fn slot_of(&self, sandbox: &SandboxMeta) -> Arc<SandboxEntry> {
        let ephemeral = sandbox.ephemeral.then(|| sandbox.clone());
        self.slot_for(key_of(sandbox), || {
            SandboxEntry::new(sandbox.name.clone(), sandbox.owner.clone(), ephemeral)
        })
    }

    /// One that is marked unfinished stays marked, and is erased again, until [`Self::clear_tombstone`].
    async fn rollback(&self, id: &SandboxId) -> Result<(), Error> {
        if self.markers.has_tombstone(id) {
            self.enqueue_gc(id);
        }
        self.delete(id).await
    }

    async fn delete(&self, id: &SandboxId) -> Result<(), Error> {
        self.engine.remove(id).await?;
        self.services
            .iter()
            .for_each(|service| service.on_remove(id));
        let _ = self.markers.set_has_run(id, false);
        tracing::debug!(%id, "sandbox removed");
        Ok(())
    }

    fn enqueue_gc(&self, id: &SandboxId) {
        self.gc_queue.lock().entry(id.clone()).or_insert_with(|| {
            self.resync.notify_one();
            Instant::now()
        });
    }

    /// The sandbox has been erased, and no call can bring a part of it back.
    fn clear_tombstone(&self, id: &SandboxId) -> Result<(), Error> {
        self.markers.remove_tombstone(id)?;
        self.gc_queue.lock().remove(id);
        Ok(())
    }

    /// Work on the engine goes on to its end, even if whoever asked for it leaves.
    async fn spawn_detached<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.tasks
            .spawn(work.in_current_span())
            .await
            .map_err(Error::new)?
    }
}
