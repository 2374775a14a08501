//! Bounds what russh keeps, until the connection ends, for each channel that the server closes first.
//!
//! OpenSSH closes a channel by itself once both sides have sent EOF. Waiting for that leaves nothing
//! behind but costs a round trip, so it begins only on a connection that has had many channels.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

const TOLERATED: usize = 256;
const CLIENT_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Counts the closed channels that russh still holds for one connection.
#[derive(Default)]
pub struct LeakedChannels {
    count: AtomicUsize,
    client_closes: AtomicBool,
}

impl LeakedChannels {
    pub fn set_client_version(&self, client_version: &[u8]) {
        let is_openssh = client_version.starts_with(b"SSH-2.0-OpenSSH");
        self.client_closes.store(is_openssh, Relaxed);
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    /// To be awaited before a channel is closed. The client's own close cancels `closed`.
    pub async fn before_close(&self, both_ended: bool, closed: &CancellationToken) {
        if both_ended && self.client_closes.load(Relaxed) && self.count() >= TOLERATED {
            let _ = tokio::time::timeout(CLIENT_CLOSE_TIMEOUT, closed.cancelled()).await;
        }
        if !closed.is_cancelled() {
            self.count.fetch_add(1, Relaxed);
        }
    }
}
