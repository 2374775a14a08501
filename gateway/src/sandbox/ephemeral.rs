//! Sandboxes that last for one connection, and the warm pool of spares that stand ready for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::hooks::Transition;
use super::mailbox::{Mailbox, Message};
use super::operations::Operations;
use super::registry::Registry;
use super::spec;
use crate::config::Profile;
use crate::engine::{Filter, Recipe, SandboxMeta, ServiceState};
use crate::model::error::Error;
use crate::model::names::{ProfileName, SandboxId, SandboxName, UserName};

/// Also lets the session that took a spare start before the engine is busy with the next.
const REFILL_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// One connection's ephemeral sandbox, if it has asked for one. Dropping this removes it.
pub struct EphemeralLease {
    /// The id that its sandbox gets, unless that is a spare.
    pub(super) id: SandboxId,
    sandbox: OnceCell<EphemeralSandbox>,
    /// Set once a spare, which was made for nobody, has its user's files.
    pub(super) furnished: OnceCell<()>,
}

impl Default for EphemeralLease {
    fn default() -> Self {
        Self {
            id: SandboxId::random(),
            sandbox: OnceCell::new(),
            furnished: OnceCell::new(),
        }
    }
}

impl EphemeralLease {
    pub(super) fn has_spare(&self) -> bool {
        self.sandbox
            .get()
            .is_some_and(|it| it.sandbox.owner.is_none())
    }
}

struct EphemeralSandbox {
    sandbox: SandboxMeta,
    mailbox: Mailbox,
    _removed_on_drop: DropGuard,
}

pub struct WarmPool {
    operations: Arc<Operations>,
    registry: Registry,
    /// Oldest first.
    spares: Mutex<Vec<EphemeralSandbox>>,
}

impl WarmPool {
    pub fn new(operations: Arc<Operations>, registry: Registry) -> Self {
        Self {
            operations,
            registry,
            spares: Mutex::default(),
        }
    }

    /// The actor of the lease's sandbox. The first call takes a spare, or else names a new one.
    pub async fn mailbox_of(
        &self,
        lease: &EphemeralLease,
        user: &UserName,
        name: &ProfileName,
        profile: &Profile,
    ) -> Result<Mailbox, Error> {
        let leased =
            (lease.sandbox).get_or_try_init(|| self.take(lease.id.clone(), user, name, profile));
        Ok(leased.await?.mailbox.clone())
    }

    async fn take(
        &self,
        id: SandboxId,
        user: &UserName,
        name: &ProfileName,
        profile: &Profile,
    ) -> Result<EphemeralSandbox, Error> {
        let size = spec::size(&Recipe::default(), profile);
        let reservation = self.operations.reserve(user, &id, size).await?;
        let taken = match self.take_spare(user, name, profile).await {
            Some(spare) => {
                let recording =
                    self.operations
                        .record(&spare.sandbox, Some(user), Transition::Created);
                recording.await;
                spare
            }
            None => self.new_sandbox(name, id, Some(user.clone())),
        };
        taken
            .mailbox
            .send(Message::Assign(user.clone(), reservation))
            .await;
        Ok(taken)
    }

    /// Spares that no longer fit `profile` are removed on the way.
    async fn take_spare(
        &self,
        user: &UserName,
        name: &ProfileName,
        profile: &Profile,
    ) -> Option<EphemeralSandbox> {
        loop {
            let spare = {
                let mut spares = self.spares.lock();
                let index = spares
                    .iter()
                    .position(|it| it.sandbox.name.profile == *name)?;
                spares.remove(index)
            };
            // One that is still starting is ready sooner than a new one would be.
            let is_linked = spare.mailbox.log_in().await.is_ok();
            if is_linked && self.is_current(user, &spare.sandbox, profile).await {
                return Some(spare);
            }
        }
    }

    /// Whether a spare is what `profile` would make now.
    async fn is_current(&self, user: &UserName, spare: &SandboxMeta, profile: &Profile) -> bool {
        let (ids, observed) = tokio::join!(
            self.operations
                .image_ids(spec::image_sources(&spare.recipe, profile)),
            self.operations.inspect(Some(user), Filter::Id(&spare.id))
        );
        let Ok(Some(observed)) = observed else {
            return false;
        };
        let wanted = spec::container_spec(&observed.sandbox, profile, &ids);
        let mut services = observed.services.values();
        wanted.is_some_and(|wanted| observed.spec_hash == Some(wanted.digest()))
            && services.all(|state| *state == ServiceState::Running)
    }

    fn new_sandbox(
        &self,
        profile: &ProfileName,
        id: SandboxId,
        owner: Option<UserName>,
    ) -> EphemeralSandbox {
        let sandbox = SandboxMeta {
            name: SandboxName::generated(profile.clone(), &id),
            id,
            owner,
            ephemeral: true,
            cpus: None,
            memory: None,
            recipe: Default::default(),
        };
        let released = CancellationToken::new();
        EphemeralSandbox {
            mailbox: self.registry.ephemeral(sandbox.clone(), released.clone()),
            sandbox,
            _removed_on_drop: released.drop_guard(),
        }
    }

    /// Keeps each profile's `spares` ready. Never returns.
    pub async fn refill_loop(&self) {
        loop {
            let mut pause = REFILL_PAUSE;
            for profile in self.trim() {
                let spare = self.new_sandbox(&profile, SandboxId::random(), None);
                let mailbox = spare.mailbox.clone();
                self.spares.lock().push(spare);
                if let Err(error) = mailbox.log_in().await {
                    tracing::warn!(%profile, cause = error.to_string(), "cannot make a spare");
                    pause = PAUSE_AFTER_FAILURE;
                }
            }
            sleep(pause).await;
        }
    }

    /// Removes the spares that are dead or too many. Returns the profiles that have too few.
    fn trim(&self) -> Vec<ProfileName> {
        let config = self.operations.config.get();
        let mut lacking: HashMap<&ProfileName, usize> = config
            .profiles
            .iter()
            .map(|(name, profile)| (name, profile.spares))
            .collect();
        self.spares.lock().retain(|spare| {
            let is_linked = spare.mailbox.snapshot.borrow().link.is_some();
            match lacking.get_mut(&spare.sandbox.name.profile) {
                Some(count @ 1..) if is_linked => {
                    *count -= 1;
                    true
                }
                _ => false,
            }
        });
        lacking.retain(|_, count| *count > 0);
        lacking.into_keys().cloned().collect()
    }

    /// Removes every spare.
    pub fn drain(&self) {
        self.spares.lock().clear();
    }
}
