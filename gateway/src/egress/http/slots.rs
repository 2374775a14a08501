//! A cap on connections that tells those who hold a slot when another waits for one.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

pub struct Slots {
    free: Arc<Semaphore>,
    waiters: watch::Sender<usize>,
}

/// The right to one connection, given back on drop.
pub struct Slot {
    _permit: Option<OwnedSemaphorePermit>,
    waiters: watch::Sender<usize>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS))),
            waiters: watch::Sender::new(0),
        }
    }

    pub async fn acquire(&self) -> Slot {
        let mut permit = self.free.clone().try_acquire_owned().ok();
        if permit.is_none() {
            let _waiting = Waiting::new(&self.waiters);
            // The semaphore is never closed, so this cannot fail.
            permit = self.free.clone().acquire_owned().await.ok();
        }
        Slot {
            _permit: permit,
            waiters: self.waiters.clone(),
        }
    }
}

impl Slot {
    /// Whether another connection waits for a slot.
    pub fn is_wanted(&self) -> bool {
        *self.waiters.borrow() > 0
    }

    pub async fn wanted(&self) {
        // `self` holds a sender, so this cannot fail.
        let _ = self.waiters.subscribe().wait_for(|&count| count > 0).await;
    }
}

/// Counts as a waiter until it is dropped.
struct Waiting<'a>(&'a watch::Sender<usize>);

impl<'a> Waiting<'a> {
    fn new(waiters: &'a watch::Sender<usize>) -> Self {
        waiters.send_modify(|count| *count += 1);
        Self(waiters)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
