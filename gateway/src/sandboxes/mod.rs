//! Sandboxes that the gateway makes on demand: finds, creates, starts, stops and removes them.
//!
//! The engine says what exists. A [`Slot`] is only a turn to act on a name, and a link while it
//! runs. Only `rm`, or the end of an ephemeral sandbox, deletes anyone's files.

mod ephemeral;
mod images;
mod lifecycle;
mod manage;
mod quota;
mod records;
mod slot;
mod start;
mod stock;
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

pub use ephemeral::Visit;
pub use images::{ImageProgress, source as image_source};
pub use manage::Listed;
use slot::Slot;
pub use slot::{Busy, Hold, Tenant};
pub use start::Origin;

use crate::audit::{Audit, Subject};
use crate::config::{Limits, LiveConfig, Profile};
use crate::engine::{Engine, Sandbox};
use crate::failure::{Failure, failure};
use crate::link::Link;
use crate::lock::Lock;
use crate::names::{ProfileName, SandboxId, SandboxName, UserName};
use crate::state::StateDir;

/// An ephemeral sandbox's name is unique by itself, and a spare has no owner.
type Key = (Option<UserName>, SandboxName);

fn key_of(sandbox: &Sandbox) -> Key {
    (
        sandbox.owner.clone().filter(|_| !sandbox.ephemeral),
        sandbox.name.clone(),
    )
}

/// What answers a sandbox over its link.
#[async_trait::async_trait]
pub trait Services: Send + Sync {
    /// Called for each new link, before any session uses it.
    async fn linked(self: Arc<Self>, tenant: Tenant, link: Arc<Link>) -> Result<(), Failure>;

    /// The sandbox has been removed.
    fn forget(&self, sandbox: &SandboxId);
}

pub struct Sandboxes {
    services: Vec<Arc<dyn Services>>,
    audit: Arc<Audit>,
    engine: Arc<dyn Engine>,
    config: LiveConfig,
    limits: Limits,
    state: StateDir,
    records: records::Records,
    images: images::Images,
    quotas: quota::Quotas,
    slots: Lock<HashMap<Key, Weak<Slot>>>,
    spares: Lock<Vec<Arc<Slot>>>,
    reconciled: OnceCell<()>,
    /// Unfinished sandboxes that nobody will finish, and since when.
    abandoned: Lock<HashMap<SandboxId, Instant>>,
    /// A call to the engine has failed, and may take effect all the same.
    in_doubt: Notify,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Sandboxes {
    pub fn new(
        engine: Arc<dyn Engine>,
        egress: Arc<dyn Services>,
        audit: Arc<Audit>,
        config: LiveConfig,
        state: StateDir,
        tasks: TaskTracker,
        stopping: CancellationToken,
    ) -> std::io::Result<Arc<Self>> {
        let (quotas, slots, spares, reconciled, abandoned, in_doubt) = Default::default();
        Ok(Arc::new(Self {
            limits: config.get().limits.clone(),
            records: records::Records::open(&state)?,
            images: images::Images::new(engine.clone(), state.path().to_owned()),
            engine,
            services: vec![egress, audit.clone()],
            audit,
            config,
            state,
            quotas,
            slots,
            spares,
            reconciled,
            abandoned,
            in_doubt,
            tasks,
            stopping,
        }))
    }

    /// Takes stock as soon as the engine answers, and keeps spares until the gateway stops.
    pub async fn run(self: Arc<Self>) {
        let taking_stock = async {
            while self.reconciled().await.is_err() {
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        self.stopping.run_until_cancelled(taking_stock).await;
        tokio::join!(
            self.keep_spares(),
            self.stopping.run_until_cancelled(self.keep_stock())
        );
    }

    /// The link to the user's sandbox `name`, which is created or started if need be.
    pub async fn enter(
        self: &Arc<Self>,
        visit: &Visit,
        user: &UserName,
        name: &SandboxName,
        profile: &Profile,
    ) -> Result<(Arc<Link>, Hold), Failure> {
        let slot = if profile.is_persistent() {
            self.named_slot(user, name)
        } else {
            visit.slot(user, &name.profile, profile).await?
        };
        self.enter_slot(slot).await
    }

    pub async fn enter_named(
        self: &Arc<Self>,
        owner: &UserName,
        name: &SandboxName,
    ) -> Result<(Arc<Link>, Hold), Failure> {
        self.enter_slot(self.named_slot(owner, name)).await
    }

    async fn enter_slot(self: &Arc<Self>, slot: Arc<Slot>) -> Result<(Arc<Link>, Hold), Failure> {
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
                    .bring_up(slot.clone(), Origin::Login)
                    .in_current_span()
                    .boxed()
                    .shared();
                self.tasks.spawn(attempt.clone());
                attempt
            };
            attempt.get_or_insert_with(start).clone()
        };
        let link = attempt.await.inspect_err(|_| self.in_doubt.notify_one())?;
        Ok((link, hold))
    }

    /// Until the gateway has taken stock, any sandbox may be.
    pub fn is_running(&self, owner: &UserName, name: &SandboxName) -> bool {
        !self.reconciled.initialized() || self.named_slot(owner, name).run.lock().is_some()
    }

    pub fn running(&self) -> usize {
        let slots: Vec<Arc<Slot>> = self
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
        self.records.has_run(id)
    }

    pub fn note_run(&self, id: &SandboxId) {
        if let Err(error) = self.records.set_has_run(id, true) {
            tracing::warn!(%error, "cannot note that the main terminal has run; its next start will not resume");
        }
    }

    /// Returns when the gateway is stopping.
    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Puts a step of a sandbox's life on record. A spare's life starts when it is taken.
    fn note(&self, event: &'static str, slot: &Slot, sandbox: &Sandbox, reason: Option<&Failure>) {
        let reason = reason.map(ToString::to_string);
        tracing::info!(sandbox = %sandbox.name, id = %sandbox.id, reason, "sandbox {event}");
        if let Some(owner) = slot.owner.get() {
            self.audit.record(
                event,
                Some(&Subject::new(sandbox, owner)),
                serde_json::json!({ "reason": reason }),
            );
        }
    }

    pub fn watch_image(&self, profile: &Profile) -> ImageProgress {
        self.images.watch(profile)
    }

    /// Checks what a profile needs, and makes nothing. Returns whether its image is there already.
    pub async fn rehearse(&self, profile: &Profile) -> Result<bool, Failure> {
        if let Some(runtime) = &profile.runtime {
            self.engine.check_runtime(runtime).await?;
        }
        self.skeleton(profile).await?;
        Ok(self.images.present(profile).await?.is_some())
    }

    fn profile(&self, name: &ProfileName) -> Result<Profile, Failure> {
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

    fn slot_for(&self, key: Key, make: impl FnOnce() -> Arc<Slot>) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        slots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            slots.retain(|_, slot| slot.strong_count() > 0);
            let slot = make();
            slots.insert(key, Arc::downgrade(&slot));
            slot
        })
    }

    fn named_slot(&self, owner: &UserName, name: &SandboxName) -> Arc<Slot> {
        self.slot_for((Some(owner.clone()), name.clone()), || {
            Slot::new(name.clone(), Some(owner.clone()), None)
        })
    }

    fn slot_of(&self, sandbox: &Sandbox) -> Arc<Slot> {
        let ephemeral = sandbox.ephemeral.then(|| sandbox.clone());
        self.slot_for(key_of(sandbox), || {
            Slot::new(sandbox.name.clone(), sandbox.owner.clone(), ephemeral)
        })
    }

    /// One that is marked unfinished stays marked, and is erased again, until [`Self::let_go`].
    async fn erase(&self, id: &SandboxId) -> Result<(), Failure> {
        if self.records.is_unfinished(id) {
            self.abandon(id);
        }
        self.delete(id).await
    }

    async fn delete(&self, id: &SandboxId) -> Result<(), Failure> {
        self.engine.remove(id).await?;
        self.services.iter().for_each(|service| service.forget(id));
        let _ = self.records.set_has_run(id, false);
        tracing::debug!(%id, "sandbox removed");
        Ok(())
    }

    fn abandon(&self, id: &SandboxId) {
        self.abandoned.lock().entry(id.clone()).or_insert_with(|| {
            self.in_doubt.notify_one();
            Instant::now()
        });
    }

    /// The sandbox has been erased, and no call can bring a part of it back.
    fn let_go(&self, id: &SandboxId) -> Result<(), Failure> {
        self.records.mark_finished(id)?;
        self.abandoned.lock().remove(id);
        Ok(())
    }

    /// Work on the engine goes on to its end, even if whoever asked for it leaves.
    async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        self.tasks
            .spawn(work.in_current_span())
            .await
            .map_err(Failure::new)?
    }
}
