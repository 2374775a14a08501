//! A lock for each name, so that slow work on one sandbox or home holds up no other.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Locks {
    pub async fn lock(&self, name: String) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut all = self.0.lock();
            all.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = all.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(name, Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}
