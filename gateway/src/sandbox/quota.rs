//! Holds each user to `max_sandboxes`, counting those that the engine does not list yet.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Config;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::Share;

type Reserved = Arc<Mutex<HashMap<SandboxId, UserName>>>;

pub struct Quotas {
    /// Lets one count go on at a time for each user.
    counting: Share<UserName>,
    reserved: Reserved,
}

/// Counts as one of a user's sandboxes until it is dropped. A persistent sandbox holds one until
/// the engine lists it, and an ephemeral one for its whole life.
pub struct Reservation {
    reserved: Reserved,
    id: SandboxId,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            counting: Share::new(1),
            reserved: Reserved::default(),
        }
    }
}

impl Quotas {
    /// Reserves room for the sandbox `id`. `persistent` lists those that `user` has on the engine.
    pub async fn reserve(
        &self,
        config: &Config,
        user: &UserName,
        id: &SandboxId,
        persistent: impl Future<Output = Result<Vec<SandboxId>, Error>>,
    ) -> Result<Reservation, Error> {
        let _counting = self.counting.acquire(user).await;
        // Reservations first: one that ends while the engine answers is then in one list at least.
        let mut taken = self.reserved_by(user);
        taken.extend(persistent.await?);
        let limit = config.users.get(user).map_or(0, |user| user.max_sandboxes);
        if taken.len() >= limit {
            let (count, host) = (taken.len(), &config.host_alias);
            let message = format!("{user} has {count} sandboxes, and max_sandboxes is {limit}");
            return Err(Error::limit(message).with_hint(format!(
                "list them with `ssh arq@{host} ls`, and remove one with `rm`"
            )));
        }
        self.reserved.lock().insert(id.clone(), user.clone());
        Ok(Reservation {
            reserved: self.reserved.clone(),
            id: id.clone(),
        })
    }

    fn reserved_by(&self, user: &UserName) -> HashSet<SandboxId> {
        let reserved = self.reserved.lock();
        let own = reserved.iter().filter(|(_, owner)| *owner == user);
        own.map(|(id, _)| id.clone()).collect()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.reserved.lock().remove(&self.id);
    }
}
