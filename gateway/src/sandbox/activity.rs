//! Who has a sandbox, and when it was last used: the little that others share with its actor.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::names::UserName;

#[derive(Debug)]
pub struct Activity {
    /// Unset while the sandbox is a spare.
    owner: OnceLock<UserName>,
    /// The number of live [`ActivityGuard`]s.
    guards: AtomicUsize,
    last_used: Mutex<Instant>,
    /// How long the sandbox had been running, at an instant.
    uptime: Mutex<(Duration, Instant)>,
}

/// Keeps a sandbox from being idle until it is dropped. It does not keep it from being stopped.
#[derive(Debug)]
pub struct ActivityGuard(Arc<Activity>);

impl Activity {
    pub fn new(owner: Option<UserName>) -> Arc<Self> {
        Arc::new(Self {
            owner: owner.map_or_else(OnceLock::new, OnceLock::from),
            guards: AtomicUsize::new(0),
            last_used: Mutex::new(Instant::now()),
            uptime: Mutex::new((Duration::ZERO, Instant::now())),
        })
    }

    pub fn owner(&self) -> Option<&UserName> {
        self.owner.get()
    }

    /// Gives a spare to its user. Returns false if it had an owner already.
    pub fn assign(&self, owner: UserName) -> bool {
        self.owner.set(owner).is_ok()
    }

    /// Counts the sandbox as having started just now.
    pub fn reset(&self) {
        self.touch();
        self.set_uptime(Duration::ZERO);
    }

    pub fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    pub fn guard(self: &Arc<Self>) -> ActivityGuard {
        self.guards.fetch_add(1, SeqCst);
        ActivityGuard(self.clone())
    }

    pub fn idle_for(&self) -> Duration {
        match self.guards.load(SeqCst) {
            0 => self.last_used.lock().elapsed(),
            _ => Duration::ZERO,
        }
    }

    pub fn set_uptime(&self, uptime: Duration) {
        *self.uptime.lock() = (uptime, Instant::now());
    }

    pub fn uptime(&self) -> Duration {
        let (uptime, at) = *self.uptime.lock();
        uptime + at.elapsed()
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.0.touch();
        self.0.guards.fetch_sub(1, SeqCst);
    }
}
