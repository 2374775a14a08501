//! Gives each user a fixed share of something, so that one cannot spend another's.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A semaphore for each key, which is usually a user. A key that holds nothing takes no memory.
#[derive(Debug)]
pub struct Share<K> {
    size: usize,
    semaphores: Mutex<HashMap<K, Weak<Semaphore>>>,
}

/// One unit of a [`Share`], given back on drop.
#[derive(Debug)]
pub struct ShareGuard {
    _unit: Option<OwnedSemaphorePermit>,
}

impl<K: Clone + Eq + Hash> Share<K> {
    /// Each key may hold `size` permits at once.
    pub fn new(size: usize) -> Self {
        Self {
            size: size.min(Semaphore::MAX_PERMITS),
            semaphores: Mutex::default(),
        }
    }

    /// Waits, behind that key's earlier callers only, until `key` has room.
    pub async fn acquire(&self, key: &K) -> ShareGuard {
        // The semaphore is never closed, so this cannot fail.
        let unit = self.semaphore(key).acquire_owned().await.ok();
        ShareGuard { _unit: unit }
    }

    /// `None` if `key` has used up its share.
    pub fn try_acquire(&self, key: &K) -> Option<ShareGuard> {
        let unit = self.semaphore(key).try_acquire_owned().ok()?;
        Some(ShareGuard { _unit: Some(unit) })
    }

    fn semaphore(&self, key: &K) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores.lock();
        if let Some(semaphore) = semaphores.get(key).and_then(Weak::upgrade) {
            return semaphore;
        }
        semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        let semaphore = Arc::new(Semaphore::new(self.size));
        semaphores.insert(key.clone(), Arc::downgrade(&semaphore));
        semaphore
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_their_share_takes_nothing_from_another() {
        let share = Share::new(1);
        let held = share.try_acquire(&"alice").unwrap();
        assert!(share.try_acquire(&"alice").is_none());
        assert!(share.try_acquire(&"bob").is_some());
        drop(held);
        assert!(share.try_acquire(&"alice").is_some());
    }
}
