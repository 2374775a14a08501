//! What the gateway knows of one sandbox's name while it is in use.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use tokio::sync::RwLock;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::{SandboxName, UserName};
use parking_lot::Mutex;

pub(super) type Attempt = Shared<BoxFuture<'static, Result<Arc<Link>, Error>>>;

pub(super) struct SandboxEntry {
    pub name: SandboxName,
    /// Unset while it is a spare.
    pub owner: OnceLock<UserName>,
    /// An ephemeral sandbox has its id before it exists.
    pub ephemeral: Option<SandboxMeta>,
    /// Held by whoever creates, starts, stops or removes it.
    pub op_lock: tokio::sync::Mutex<()>,
    /// Shared by those who copy or measure its files. `rm` takes it alone, before the turn.
    pub files: RwLock<()>,
    pub attempt: Mutex<Option<Attempt>>,
    /// Set while it is being created or started.
    pub starting: Mutex<Option<SandboxMeta>>,
    pub run: Mutex<Option<Arc<RunningState>>>,
    pub activity: Arc<Activity>,
    /// Its connection has ended, so it must not start again.
    pub retired: AtomicBool,
}

/// One stretch of a sandbox's running, from a start to a stop.
pub(super) struct RunningState {
    pub sandbox: SandboxMeta,
    pub since: Mutex<jiff::Timestamp>,
    pub link: Mutex<Option<Arc<Link>>>,
    pub ended: CancellationToken,
}

impl SandboxEntry {
    pub fn new(
        name: SandboxName,
        owner: Option<UserName>,
        ephemeral: Option<SandboxMeta>,
    ) -> Arc<Self> {
        let (op_lock, files, attempt, starting, run, retired) = Default::default();
        let owner = owner.map_or_else(OnceLock::new, OnceLock::from);
        let activity = Arc::new(Activity {
            channels: AtomicUsize::new(0),
            passages: AtomicUsize::new(0),
            last: Mutex::new(Instant::now()),
        });
        Arc::new(Self {
            name,
            owner,
            ephemeral,
            op_lock,
            files,
            attempt,
            starting,
            run,
            activity,
            retired,
        })
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        self.run
            .lock()
            .as_ref()?
            .link
            .lock()
            .clone()
            .filter(|link| link.is_open())
    }

    /// Ends the run, and its channels with `why`. With `unless_used`, does nothing and returns
    /// false if there is a channel: one that is counted later finds no link, and waits its turn.
    pub fn end_run(&self, why: Error, unless_used: bool) -> bool {
        let mut run = self.run.lock();
        if unless_used && self.activity.channels() > 0 {
            return false;
        }
        if let Some(run) = run.take() {
            run.ended.cancel();
            if let Some(link) = run.link.lock().take() {
                link.end(why);
            }
        }
        true
    }
}

/// What keeps a sandbox from being idle.
pub struct Activity {
    channels: AtomicUsize,
    passages: AtomicUsize,
    last: Mutex<Instant>,
}

/// Counts as an open channel until it is dropped.
pub struct SessionGuard(Arc<Activity>);

impl Activity {
    pub fn touch(&self) {
        *self.last.lock() = Instant::now();
    }

    pub fn hold(self: &Arc<Self>) -> SessionGuard {
        self.channels.fetch_add(1, SeqCst);
        SessionGuard(self.clone())
    }

    pub fn channels(&self) -> usize {
        self.channels.load(SeqCst)
    }

    pub fn idle_for(&self) -> Duration {
        if self.channels() + self.passages.load(SeqCst) > 0 {
            Duration::ZERO
        } else {
            self.last.lock().elapsed()
        }
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        self.0.touch();
        self.0.channels.fetch_sub(1, SeqCst);
    }
}

/// A running sandbox, as the services that answer it see it.
#[derive(Clone)]
pub struct SandboxHandle {
    pub sandbox: SandboxMeta,
    pub(super) slot: Arc<SandboxEntry>,
}

/// Keeps a sandbox from being idle until it is dropped, and does not keep it from being stopped.
pub struct ActivityGuard(Arc<Activity>);

impl SandboxHandle {
    /// `None` while it is a spare.
    pub fn owner(&self) -> Option<&UserName> {
        self.slot.owner.get()
    }

    pub fn touch(&self) {
        self.slot.activity.touch();
    }

    pub fn busy(&self) -> ActivityGuard {
        self.slot.activity.passages.fetch_add(1, SeqCst);
        ActivityGuard(self.slot.activity.clone())
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.0.touch();
        self.0.passages.fetch_sub(1, SeqCst);
    }
}
