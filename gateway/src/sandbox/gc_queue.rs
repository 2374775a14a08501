//! The reconciler's list of things to do, which a failed operation adds to.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::model::names::SandboxId;

/// Sandboxes with a tombstone that no operation is going to finish.
#[derive(Default)]
pub struct GcQueue {
    since: Mutex<HashMap<SandboxId, Instant>>,
    resync: Notify,
}

impl GcQueue {
    pub fn add(&self, id: &SandboxId) {
        let mut since = self.since.lock();
        since.entry(id.clone()).or_insert_with(Instant::now);
        self.request_resync();
    }

    pub fn remove(&self, id: &SandboxId) {
        self.since.lock().remove(id);
    }

    /// Each with the time at which it was given up.
    pub fn all(&self) -> HashMap<SandboxId, Instant> {
        self.since.lock().clone()
    }

    /// Has the reconciler watch the engine for a while, as a failed call may yet take effect.
    pub fn request_resync(&self) {
        self.resync.notify_one();
    }

    pub async fn resync_requested(&self) {
        self.resync.notified().await;
    }
}
