//! Reads the key files for each login, and polls them for the sake of open connections.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::files::Contents;
use super::keyring::Keyring;
use crate::config::{Config, LiveConfig};
use crate::runtime::DiskQueue;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// An editor that saves in place leaves a file empty for a moment. So a change ends nothing until
/// it has lasted this long.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// Turns the key files into a keyring. It parses, and warns, again only when one has changed.
#[derive(Debug, Default)]
pub struct KeyFiles {
    latest: Mutex<Option<(Contents, Arc<Keyring>)>>,
}

impl KeyFiles {
    /// Blocks on the disk.
    pub fn read(&self, config: &Config) -> Arc<Keyring> {
        let contents = Contents::read(config);
        let mut latest = self.latest.lock();
        let version = match &*latest {
            Some((known, keyring)) if *known == contents => return keyring.clone(),
            Some((_, keyring)) => keyring.version() + 1,
            None => 0,
        };
        let keyring = Arc::new(Keyring::new(&contents, version));
        for warning in keyring.warnings() {
            tracing::warn!("{warning}");
        }
        *latest = Some((contents, keyring.clone()));
        keyring
    }
}

/// The key files of a running gateway.
pub struct KeyStore {
    config: LiveConfig,
    files: Arc<KeyFiles>,
    disk: DiskQueue,
    reads_begun: AtomicU64,
    /// The number of the last read that has ended, and its result. Locked during a read.
    last_read: tokio::sync::Mutex<(u64, Arc<Keyring>)>,
    settled: watch::Sender<Arc<Keyring>>,
}

impl KeyStore {
    /// Blocks on the disk, so that bad key files are warned of now and not at the first login.
    pub fn new(config: LiveConfig) -> Self {
        let files = Arc::new(KeyFiles::default());
        let keyring = files.read(&config.get());
        Self {
            config,
            files,
            disk: DiskQueue::new(1),
            reads_begun: AtomicU64::new(0),
            last_read: tokio::sync::Mutex::new((0, keyring.clone())),
            settled: watch::Sender::new(keyring),
        }
    }

    /// The key files as they are now. All who ask during one read share the next, so however many
    /// there are, none waits for more than two reads, and none gets a result older than its call.
    pub async fn read(&self) -> io::Result<Arc<Keyring>> {
        let begun_before = self.reads_begun.load(SeqCst);
        let mut last_read = self.last_read.lock().await;
        if last_read.0 <= begun_before {
            let number = self.reads_begun.fetch_add(1, SeqCst) + 1;
            let files = self.files.clone();
            let config = self.config.get();
            let keyring = self.disk.run(move || Ok(files.read(&config))).await?;
            *last_read = (number, keyring);
        }
        Ok(last_read.1.clone())
    }

    /// Tells of each change that has settled.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Keyring>> {
        self.settled.subscribe()
    }

    /// Looks for changes at an interval and after each reload. Never returns.
    pub async fn poll(&self) {
        let mut reloads = self.config.subscribe();
        loop {
            let _ = timeout(POLL_INTERVAL, reloads.changed()).await;
            let Ok(seen) = self.read().await else {
                continue;
            };
            if seen.version() == self.settled.borrow().version() {
                continue;
            }
            sleep(SETTLE_TIME).await;
            if self
                .read()
                .await
                .is_ok_and(|again| again.version() == seen.version())
            {
                self.settled.send_replace(seen);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;
    use crate::auth::key_line::tests::sample;

    fn store(dir: &tempfile::TempDir) -> KeyStore {
        let path = dir.path().join("keys");
        std::fs::write(&path, sample(1).1).unwrap();
        let text = format!("[users.alice]\nauthorized_keys = {path:?}");
        KeyStore::new(LiveConfig::new(Config::from_text(&text).unwrap()))
    }

    #[tokio::test]
    async fn a_flood_of_logins_shares_two_reads_and_a_later_one_reads_anew() {
        let dir = tempfile::tempdir().unwrap();
        let store = store(&dir);
        // The logins queue up behind a read that is under way.
        let under_way = store.last_read.lock().await;
        let mut flood = Box::pin(join_all((0..20).map(|_| store.read())));
        assert!(futures_util::poll!(&mut flood).is_pending());
        drop(under_way);
        assert!(flood.await.iter().all(Result::is_ok));
        assert_eq!(store.reads_begun.load(SeqCst), 1);

        std::fs::write(dir.path().join("keys"), sample(2).1).unwrap();
        assert_eq!(store.read().await.unwrap().version(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_change_that_lasts_is_published() {
        let dir = tempfile::tempdir().unwrap();
        let store = store(&dir);
        let mut settled = store.subscribe();
        let save = |text: &str| std::fs::write(dir.path().join("keys"), text).unwrap();
        let editing = async {
            sleep(10 * POLL_INTERVAL + SETTLE_TIME / 2).await;
            assert!(!settled.has_changed().unwrap());
            save("");
            sleep(POLL_INTERVAL).await;
            save(&sample(2).1);
            settled.changed().await.unwrap();
            let alice = "alice".parse().unwrap();
            assert_eq!(
                settled.borrow().usable_keys(&alice, jiff::Timestamp::now()),
                1
            );
        };
        tokio::select! {
            () = store.poll() => unreachable!(),
            () = editing => {}
        }
    }
}
