//! Holds each user to `max_sandboxes`, counting services, and what the engine does not list yet.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Config;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::Share;

/// How much of the limit each sandbox takes.
type Sizes = HashMap<SandboxId, usize>;
type Reserved = Arc<Mutex<HashMap<SandboxId, (UserName, usize)>>>;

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
        size: usize,
        persistent: impl Future<Output = Result<Sizes, Error>>,
    ) -> Result<Reservation, Error> {
        let _counting = self.counting.acquire(user).await;
        // Reservations first: one that ends while the engine answers is then in one list at least.
        let mut taken = self.reserved_by(user);
        taken.extend(persistent.await?);
        let limit = config.users.get(user).map_or(0, |user| user.max_sandboxes);
        let used: usize = taken.values().sum();
        if used + size > limit {
            let (count, host) = (taken.len(), &config.host_alias);
            let message = match (used - count, size - 1) {
                (0, 0) => format!("{user} has {count} sandboxes, and max_sandboxes is {limit}"),
                (services, more) => format!(
                    "{user} has {count} sandboxes with {services} services, a new one would have \
                     {more}, and max_sandboxes, which counts both, is {limit}"
                ),
            };
            return Err(Error::limit(message).with_hint(format!(
                "list them with `ssh arq@{host} ls`, and remove one with `rm`"
            )));
        }
        self.reserved
            .lock()
            .insert(id.clone(), (user.clone(), size));
        Ok(Reservation {
            reserved: self.reserved.clone(),
            id: id.clone(),
        })
    }

    fn reserved_by(&self, user: &UserName) -> Sizes {
        let reserved = self.reserved.lock();
        let own = reserved.iter().filter(|(_, (owner, _))| owner == user);
        own.map(|(id, (_, size))| (id.clone(), *size)).collect()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.reserved.lock().remove(&self.id);
    }
}
