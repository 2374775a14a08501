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
    latest: Mutex<Option<Snapshot>>,
}

/// The files at one moment, as bytes and parsed.
#[derive(Debug, Clone)]
struct Snapshot {
    contents: Arc<Contents>,
    keyring: Arc<Keyring>,
}

impl KeyFiles {
    /// Blocks on the disk.
    pub fn read(&self, config: &Config) -> Arc<Keyring> {
        self.snapshot(config).keyring
    }

    fn snapshot(&self, config: &Config) -> Snapshot {
        let contents = Arc::new(Contents::read(config));
        let mut latest = self.latest.lock();
        let version = match &*latest {
            Some(known) if known.contents == contents => return known.clone(),
            Some(known) => known.keyring.version() + 1,
            None => 0,
        };
        let keyring = Arc::new(Keyring::new(&contents, version));
        for warning in keyring.warnings() {
            tracing::warn!("{warning}");
        }
        latest.insert(Snapshot { contents, keyring }).clone()
    }
}

/// The key files of a running gateway.
pub struct KeyStore {
    config: LiveConfig,
    files: Arc<KeyFiles>,
    disk: DiskQueue,
    reads_begun: AtomicU64,
    /// The number of the last read that has ended, and its result. Locked during a read.
    last_read: tokio::sync::Mutex<(u64, Snapshot)>,
    settled: watch::Sender<Arc<Keyring>>,
}

impl KeyStore {
    /// Blocks on the disk, so that bad key files are warned of now and not at the first login.
    pub fn new(config: LiveConfig) -> Self {
        let files = Arc::new(KeyFiles::default());
        let snapshot = files.snapshot(&config.get());
        Self {
            config,
            files,
            disk: DiskQueue::new(1),
            reads_begun: AtomicU64::new(0),
            last_read: tokio::sync::Mutex::new((0, snapshot.clone())),
            settled: watch::Sender::new(snapshot.keyring),
        }
    }

    /// The key files as they are now. All who ask during one read share the next, so however many
    /// there are, none waits for more than two reads, and none gets a result older than its call.
    pub async fn read(&self) -> io::Result<Arc<Keyring>> {
        Ok(self.snapshot().await?.keyring)
    }

    async fn snapshot(&self) -> io::Result<Snapshot> {
        let begun_before = self.reads_begun.load(SeqCst);
        let mut last_read = self.last_read.lock().await;
        if last_read.0 <= begun_before {
            let number = self.reads_begun.fetch_add(1, SeqCst) + 1;
            let files = self.files.clone();
            let config = self.config.get();
            let snapshot = self.disk.run(move || Ok(files.snapshot(&config))).await?;
            *last_read = (number, snapshot);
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
            if let Ok(Some(keyring)) = self.settled_change().await {
                self.settled.send_replace(keyring);
            }
        }
    }

    /// Each file settles by itself, so one that keeps changing shields no key in another.
    async fn settled_change(&self) -> io::Result<Option<Arc<Keyring>>> {
        let seen = self.snapshot().await?;
        let version = seen.keyring.version();
        if version == self.settled.borrow().version() {
            return Ok(None);
        }
        sleep(SETTLE_TIME).await;
        let again = self.snapshot().await?;
        if again.keyring.version() == version {
            return Ok(Some(seen.keyring));
        }
        // It gets the earlier version, so that the next poll still finds a change.
        let parse = move || {
            Ok(Keyring::new(
                &seen.contents.settled_by(&again.contents),
                version,
            ))
        };
        Ok(Some(Arc::new(self.disk.run(parse).await?)))
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use futures_util::future::join_all;
    use jiff::Timestamp;
    use tokio::task::JoinHandle;

    use super::*;
    use crate::auth::Identity;
    use crate::auth::key_line::tests::sample;
    use crate::model::error::Error;

    fn store(dir: &tempfile::TempDir) -> KeyStore {
        let path = dir.path().join("keys");
        std::fs::write(&path, sample(1).1).unwrap();
        let bobs = dir.path().join("bob");
        std::fs::write(&bobs, sample(3).1).unwrap();
        let text =
            format!("users.alice.authorized_keys = {path:?}\nusers.bob.authorized_keys = {bobs:?}");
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

    /// Logs in with the sample key `number`. The task ends when that login is withdrawn.
    async fn log_in(store: &KeyStore, number: u8) -> JoinHandle<Error> {
        let peer = SocketAddr::from(([127, 0, 0, 1], 50000));
        let keyring = store.read().await.unwrap();
        let principal = keyring.authenticate_key(&sample(number).0, peer.ip(), Timestamp::now());
        let identity = Identity::new(principal.unwrap(), peer, store.config.clone());
        let keyrings = store.subscribe();
        tokio::spawn(async move { identity.follow(keyrings).await })
    }

    async fn while_polling(store: &KeyStore, test: impl Future<Output = ()>) {
        tokio::select! {
            () = store.poll() => unreachable!(),
            () = test => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_change_that_lasts_withdraws_a_key() {
        let dir = tempfile::tempdir().unwrap();
        let store = store(&dir);
        let alice = log_in(&store, 1).await;
        let save = |text: &str| std::fs::write(dir.path().join("keys"), text).unwrap();
        while_polling(&store, async {
            sleep(10 * POLL_INTERVAL + SETTLE_TIME / 2).await;
            save("");
            sleep(POLL_INTERVAL).await;
            save(&sample(1).1);
            sleep(10 * POLL_INTERVAL).await;
            assert!(!alice.is_finished());
            save(&sample(2).1);
            sleep(2 * POLL_INTERVAL).await;
            assert!(alice.is_finished());
        })
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_keeps_changing_holds_up_only_its_own_withdrawals() {
        let dir = tempfile::tempdir().unwrap();
        let store = store(&dir);
        let alice = log_in(&store, 1).await;
        let bob = log_in(&store, 3).await;
        let save = |name: &str, text: &str| std::fs::write(dir.path().join(name), text).unwrap();
        while_polling(&store, async {
            save("keys", "");
            for edit in 0..40 {
                save("bob", &format!("# {edit}"));
                sleep(SETTLE_TIME / 3).await;
            }
            assert!(alice.is_finished() && !bob.is_finished());
            sleep(4 * POLL_INTERVAL).await;
            assert!(bob.is_finished());
        })
        .await;
    }
}
