//! Holds each user to `max_sandboxes`, counting those that the engine does not list yet.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Sandboxes;
use crate::engine::Filter;
use crate::model::error::{Error, failure};
use crate::model::names::{SandboxId, UserName};
use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct Quotas(Mutex<HashMap<UserName, Arc<Quota>>>);

#[derive(Default)]
struct Quota {
    counting: tokio::sync::Mutex<()>,
    reserved: Mutex<HashSet<SandboxId>>,
}

/// A place that is taken until this is dropped, by when the engine lists the sandbox or it is gone.
pub(super) struct Reservation(Arc<Quota>, SandboxId);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.reserved.lock().remove(&self.1);
    }
}

impl Sandboxes {
    pub(super) async fn reserve(
        &self,
        user: &UserName,
        id: &SandboxId,
    ) -> Result<Reservation, Error> {
        let limit = self
            .config
            .get()
            .users
            .get(user)
            .map_or(0, |user| user.max_sandboxes);
        let quota = self
            .quotas
            .0
            .lock()
            .entry(user.clone())
            .or_default()
            .clone();
        let _counting = quota.counting.lock().await;
        // Reservations first: one that ends while the engine answers is then in one list at least.
        let mut taken = quota.reserved.lock().clone();
        taken.extend(
            self.engine
                .find(Filter::Owner(user))
                .await?
                .into_iter()
                .map(|found| found.sandbox.id)
                .filter(|id| !self.markers.has_tombstone(id)),
        );
        if taken.len() >= limit {
            return Err(failure!(
                "{user} has {} sandboxes, and max_sandboxes is {limit}; remove one with `ssh arq@HOST rm SANDBOX`",
                taken.len()
            ));
        }
        quota.reserved.lock().insert(id.clone());
        Ok(Reservation(quota.clone(), id.clone()))
    }
}
