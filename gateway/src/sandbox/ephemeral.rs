//! Sandboxes that last for one connection, and the spares that are kept ready for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::OnceCell;
use tracing::Instrument;

use super::quota::Reservation;
use super::slot::SandboxEntry;
use super::start::CreateSource;
use super::{Sandboxes, lifecycle};
use crate::config::Profile;
use crate::engine::{Filter, SandboxMeta};
use crate::model::error::{Error, failure};
use crate::model::names::{ProfileName, SandboxId, SandboxName, UserName};

/// Also lets the session that took a spare start before the engine is busy with the next.
const REFILL_PAUSE: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// One connection's claim on an ephemeral sandbox, which is removed when this is dropped.
pub struct EphemeralLease {
    sandboxes: Arc<Sandboxes>,
    own: OnceCell<EphemeralSandbox>,
}

struct EphemeralSandbox(Arc<Sandboxes>, Arc<SandboxEntry>, Option<Reservation>);

impl Drop for EphemeralSandbox {
    fn drop(&mut self) {
        self.0.schedule_delete(self.1.clone(), self.2.take());
    }
}

impl EphemeralLease {
    pub fn new(sandboxes: Arc<Sandboxes>) -> Self {
        Self {
            sandboxes,
            own: OnceCell::new(),
        }
    }

    pub(super) async fn slot(
        &self,
        user: &UserName,
        name: &ProfileName,
        profile: &Profile,
    ) -> Result<Arc<SandboxEntry>, Error> {
        Ok(self
            .own
            .get_or_try_init(|| self.sandboxes.claim(user, name, profile))
            .await?
            .1
            .clone())
    }
}

impl Sandboxes {
    fn ephemeral_slot(
        &self,
        profile: &ProfileName,
        id: SandboxId,
        owner: Option<UserName>,
    ) -> Arc<SandboxEntry> {
        let name = SandboxName::generated(profile.clone(), &id);
        let sandbox = SandboxMeta {
            id,
            owner: owner.clone(),
            name: name.clone(),
            ephemeral: true,
            cpus: None,
            memory: None,
        };
        self.slot_for((None, name.clone()), || {
            SandboxEntry::new(name, owner, Some(sandbox))
        })
    }

    async fn claim(
        self: &Arc<Self>,
        user: &UserName,
        name: &ProfileName,
        profile: &Profile,
    ) -> Result<EphemeralSandbox, Error> {
        self.ensure_synced().await?;
        let id = SandboxId::random();
        let place = self.reserve(user, &id).await?;
        let spare = || {
            let mut warm_pool = self.warm_pool.lock();
            let index = warm_pool
                .iter()
                .position(|slot| slot.name.profile == *name)?;
            Some(EphemeralSandbox(
                self.clone(),
                warm_pool.remove(index),
                None,
            ))
        };
        while let Some(mut claim) = spare() {
            // One that is still starting is ready sooner than a new one would be.
            drop(claim.1.op_lock.lock().await);
            if self.is_current(&claim.1, profile).await {
                let _ = claim.1.owner.set(user.clone());
                if let Some(run) = &*claim.1.run.lock() {
                    *run.since.lock() = jiff::Timestamp::now();
                    self.note("created", &claim.1, &run.sandbox, None);
                }
                claim.2 = Some(place);
                return Ok(claim);
            }
        }
        Ok(EphemeralSandbox(
            self.clone(),
            self.ephemeral_slot(name, id, Some(user.clone())),
            Some(place),
        ))
    }

    /// Whether a spare runs, and is what `profile` would make now.
    async fn is_current(&self, slot: &SandboxEntry, profile: &Profile) -> bool {
        let Some(sandbox) = slot.ephemeral.as_ref().filter(|_| slot.link().is_some()) else {
            return false;
        };
        let (image, found) = tokio::join!(
            self.images.present(profile),
            self.engine.find(Filter::Id(&sandbox.id))
        );
        let (Ok(Some(image)), Ok(found)) = (image, found) else {
            return false;
        };
        found.first().is_some_and(|found| {
            found.spec_hash == Some(lifecycle::spec(sandbox, profile, image).digest())
        })
    }

    /// Removes it, trying until the engine answers. If the gateway stops first, its next start does.
    fn schedule_delete(self: &Arc<Self>, slot: Arc<SandboxEntry>, place: Option<Reservation>) {
        slot.retired.store(true, SeqCst);
        let this = self.clone();
        let removing = async move {
            let (_place, _files, _op_lock) =
                (place, slot.files.write().await, slot.op_lock.lock().await);
            slot.end_run(failure!("the sandbox {} has ended", slot.name), false);
            let Some(sandbox) = &slot.ephemeral else {
                return;
            };
            while let Err(failure) = this.rollback(&sandbox.id).await {
                tracing::warn!(sandbox = %sandbox.name, cause = failure.to_string(), "cannot remove the sandbox");
                if this
                    .stopping
                    .run_until_cancelled(tokio::time::sleep(AFTER_FAILURE / 5))
                    .await
                    .is_none()
                {
                    return;
                }
            }
            this.note("removed", &slot, sandbox, None);
        };
        self.tasks.spawn(removing.in_current_span());
    }

    /// Runs until the gateway stops, and then removes the spares.
    pub(super) async fn refill_pool(self: &Arc<Self>) {
        let mut pause = Duration::ZERO;
        while self
            .stopping
            .run_until_cancelled(tokio::time::sleep(pause))
            .await
            .is_some()
        {
            pause = REFILL_PAUSE;
            let config = self.config.get();
            let wanted = |profile: &ProfileName| {
                config
                    .profiles
                    .get(profile)
                    .map_or(0, |profile| profile.spares)
            };
            let mut kept: Vec<ProfileName> = Vec::new();
            let count = |kept: &[ProfileName], profile: &ProfileName| {
                kept.iter().filter(|other| *other == profile).count()
            };
            self.warm_pool.lock().retain(|slot| {
                let keep = slot.link().is_some()
                    && count(&kept, &slot.name.profile) < wanted(&slot.name.profile);
                if keep {
                    kept.push(slot.name.profile.clone())
                } else {
                    self.schedule_delete(slot.clone(), None)
                }
                keep
            });
            for profile in config
                .profiles
                .keys()
                .filter(|profile| count(&kept, profile) < wanted(profile))
            {
                let slot = self.ephemeral_slot(profile, SandboxId::random(), None);
                self.warm_pool.lock().push(slot.clone());
                if let Err(failure) = self.clone().ensure_running(slot, CreateSource::Login).await {
                    tracing::warn!(%profile, cause = failure.to_string(), "cannot make a spare");
                    pause = AFTER_FAILURE;
                }
            }
        }
        std::mem::take(&mut *self.warm_pool.lock())
            .into_iter()
            .for_each(|slot| self.schedule_delete(slot, None));
    }
}
