//! Sandboxes that last for one connection, and the spares that are kept ready for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::OnceCell;
use tracing::Instrument;

use super::quota::Reservation;
use super::slot::Slot;
use super::start::Origin;
use super::{Sandboxes, lifecycle};
use crate::config::Profile;
use crate::engine::{Filter, Sandbox};
use crate::failure::{Failure, failure};
use crate::names::{ProfileName, SandboxId, SandboxName, UserName};

/// Also lets the session that took a spare start before the engine is busy with the next.
const REFILL_PAUSE: Duration = Duration::from_millis(500);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// One connection's claim on an ephemeral sandbox, which is removed when this is dropped.
pub struct Visit {
    sandboxes: Arc<Sandboxes>,
    own: OnceCell<Claim>,
}

struct Claim(Arc<Sandboxes>, Arc<Slot>, Option<Reservation>);

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.retire(self.1.clone(), self.2.take());
    }
}

impl Visit {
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
    ) -> Result<Arc<Slot>, Failure> {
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
    ) -> Arc<Slot> {
        let name = SandboxName::generated(profile.clone(), &id);
        let sandbox = Sandbox {
            id,
            owner: owner.clone(),
            name: name.clone(),
            ephemeral: true,
            cpus: None,
            memory: None,
        };
        self.slot_for((None, name.clone()), || {
            Slot::new(name, owner, Some(sandbox))
        })
    }

    async fn claim(
        self: &Arc<Self>,
        user: &UserName,
        name: &ProfileName,
        profile: &Profile,
    ) -> Result<Claim, Failure> {
        self.reconciled().await?;
        let id = SandboxId::random();
        let place = self.reserve(user, &id).await?;
        let spare = || {
            let mut spares = self.spares.lock();
            let index = spares.iter().position(|slot| slot.name.profile == *name)?;
            Some(Claim(self.clone(), spares.remove(index), None))
        };
        while let Some(mut claim) = spare() {
            // One that is still starting is ready sooner than a new one would be.
            drop(claim.1.turn.lock().await);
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
        Ok(Claim(
            self.clone(),
            self.ephemeral_slot(name, id, Some(user.clone())),
            Some(place),
        ))
    }

    /// Whether a spare runs, and is what `profile` would make now.
    async fn is_current(&self, slot: &Slot, profile: &Profile) -> bool {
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
            found.shape == Some(lifecycle::shape(sandbox, profile, image).digest())
        })
    }

    /// Removes it, trying until the engine answers. If the gateway stops first, its next start does.
    fn retire(self: &Arc<Self>, slot: Arc<Slot>, place: Option<Reservation>) {
        slot.retired.store(true, SeqCst);
        let this = self.clone();
        let removing = async move {
            let (_place, _files, _turn) = (place, slot.files.write().await, slot.turn.lock().await);
            slot.end_run(failure!("the sandbox {} has ended", slot.name), false);
            let Some(sandbox) = &slot.ephemeral else {
                return;
            };
            while let Err(failure) = this.erase(&sandbox.id).await {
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
    pub(super) async fn keep_spares(self: &Arc<Self>) {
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
            self.spares.lock().retain(|slot| {
                let keep = slot.link().is_some()
                    && count(&kept, &slot.name.profile) < wanted(&slot.name.profile);
                if keep {
                    kept.push(slot.name.profile.clone())
                } else {
                    self.retire(slot.clone(), None)
                }
                keep
            });
            for profile in config
                .profiles
                .keys()
                .filter(|profile| count(&kept, profile) < wanted(profile))
            {
                let slot = self.ephemeral_slot(profile, SandboxId::random(), None);
                self.spares.lock().push(slot.clone());
                if let Err(failure) = self.clone().bring_up(slot, Origin::Login).await {
                    tracing::warn!(%profile, cause = failure.to_string(), "cannot make a spare");
                    pause = AFTER_FAILURE;
                }
            }
        }
        std::mem::take(&mut *self.spares.lock())
            .into_iter()
            .for_each(|slot| self.retire(slot, None));
    }
}
