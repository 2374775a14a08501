//! Ends the connections of a user who has been removed, or of a key that has been withdrawn.

use std::sync::Arc;
use std::time::Duration;

use super::Server;
use crate::auth::{Keyring, Principal};

const INTERVAL: Duration = Duration::from_secs(2);

impl Server {
    /// Publishes the key files once they have read the same twice, since an editor that saves in
    /// place leaves one empty for a moment.
    pub async fn watch_keys(self: Arc<Self>) {
        let mut last: Option<Arc<Keyring>> = None;
        loop {
            let read = self.read_keys().await;
            if let (Some(now), Some(before)) = (&read, &last)
                && Arc::ptr_eq(now, before)
            {
                self.settled_keys.send_if_modified(|known| {
                    !known
                        .replace(now.clone())
                        .is_some_and(|known| Arc::ptr_eq(&known, now))
                });
            }
            last = read;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn read_keys(self: &Arc<Self>) -> Option<Arc<Keyring>> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || this.keys.read(&this.config.get()))
            .await
            .ok()
    }

    /// Returns once `permit` has been taken away, also if that was while its login was under way.
    pub(super) async fn revoked(self: &Arc<Self>, principal: &Principal) {
        let mut settled = self.settled_keys.subscribe();
        let lacks_it = |keys: &Option<Arc<Keyring>>| {
            keys.as_ref()
                .is_some_and(|keys| keys.has_revoked(principal))
        };
        loop {
            // A key that has only just been added is not among the settled ones yet.
            let is_in_doubt = lacks_it(&settled.borrow_and_update());
            if is_in_doubt && lacks_it(&self.read_keys().await) {
                return;
            }
            let _ = settled.changed().await;
        }
    }
}
