//! Gives each recording a task that owns its file, behind a bounded queue.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arq_wire::WindowSize;
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::cast::{Cast, Change};
use super::folder::{Folder, Lease, TerminalKind};
use crate::audit::counts::Counter;
use crate::audit::event::Event;
use crate::audit::log::{Draft, Log};
use crate::audit::sandbox_ref::SandboxRef;
use crate::config::LiveConfig;
use crate::model::names::UserName;
use crate::runtime::{FairQueue, Tasks};

/// The changes that may wait for the disk, in each recording.
const QUEUE: usize = 32;
/// How long a change waits for others. Waking the disk's thread at once would delay a key's echo.
const GATHER: Duration = Duration::from_millis(10);
const THREADS: usize = 4;
/// Recordings are pruned whenever they have grown by one part in so many of their limit.
const PRUNE_STEP: u64 = 16;

/// Begins recordings.
#[derive(Clone)]
pub struct Recordings {
    folder: Arc<Folder>,
    disk: Arc<FairQueue<UserName>>,
    config: LiveConfig,
    log: Log,
    counter: Counter,
    tasks: Tasks,
}

impl Recordings {
    pub fn new(
        folder: Arc<Folder>,
        config: LiveConfig,
        log: Log,
        counter: Counter,
        tasks: Tasks,
    ) -> Self {
        Self {
            folder,
            disk: Arc::new(FairQueue::new(THREADS, 1)),
            config,
            log,
            counter,
            tasks,
        }
    }

    /// Fails if a recording of `sandbox` could not be written now.
    pub async fn probe(&self, sandbox: &SandboxRef) -> io::Result<()> {
        let probed = self.on_disk(sandbox, |folder, sandbox| folder.probe(sandbox));
        probed.await.inspect_err(|error| self.count_failure(error))
    }

    pub async fn begin(
        &self,
        sandbox: &SandboxRef,
        kind: TerminalKind,
        size: WindowSize,
    ) -> io::Result<RecordingWriter> {
        let limit = self.config.get().audit.recording_size.0;
        let begun = self.on_disk(sandbox, move |folder, sandbox| {
            let title = sandbox.name.to_string();
            folder.create(sandbox, kind, |file| Cast::begin(file, size, &title, limit))
        });
        let (cast, lease) = begun.await.inspect_err(|error| self.count_failure(error))?;
        Ok(self.spawn(sandbox, cast, lease))
    }

    /// Goes on with the latest recording of the sandbox's main terminal, if there is one.
    pub async fn resume_main(&self, sandbox: &SandboxRef) -> io::Result<Option<RecordingWriter>> {
        let limit = self.config.get().audit.recording_size.0;
        let resumed = self.on_disk(sandbox, move |folder, sandbox| {
            let all = folder.recordings(sandbox)?;
            let Some(latest) = all.iter().rfind(|it| it.kind == TerminalKind::Main) else {
                return Ok(None);
            };
            let Ok(age) = Timestamp::now().duration_since(latest.time).try_into() else {
                return Ok(None);
            };
            let Some((file, lease)) = folder.reopen(latest)? else {
                return Ok(None);
            };
            Ok(Cast::resume(file, age, limit)?.map(|cast| (cast, lease)))
        });
        Ok(resumed
            .await?
            .map(|(cast, lease)| self.spawn(sandbox, cast, lease)))
    }

    /// Says in the sandbox's timeline that one of its terminals goes on without a recording.
    pub fn note_unrecorded(&self, sandbox: &SandboxRef, error: &io::Error) {
        let reason = format!("its recording cannot be written: {error}");
        self.log.push(Draft::new(
            Some(sandbox),
            &Event::TerminalUnrecorded { reason },
        ));
    }

    fn count_failure(&self, error: &io::Error) {
        tracing::error!(%error, "cannot write a recording");
        self.counter.failure();
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        sandbox: &SandboxRef,
        job: impl FnOnce(&Folder, &SandboxRef) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let folder = self.folder.clone();
        let subject = sandbox.clone();
        self.disk
            .run(&sandbox.owner, move || job(&folder, &subject))
            .await
    }

    fn spawn(&self, sandbox: &SandboxRef, cast: Cast, lease: Arc<Lease>) -> RecordingWriter {
        let (changes, queue) = mpsc::channel(QUEUE);
        let writer = RecordingWriter {
            changes,
            missed_size: Mutex::default(),
            has_failed: Arc::default(),
        };
        let has_failed = writer.has_failed.clone();
        let recordings = self.clone();
        let sandbox = sandbox.clone();
        self.tasks.spawn(async move {
            if let Err(error) = recordings.write(&sandbox, cast, lease, queue).await {
                has_failed.store(true, Ordering::Relaxed);
                recordings.count_failure(&error);
                recordings.note_unrecorded(&sandbox, &error);
            }
        });
        writer
    }

    /// Runs until the recording is full, or its writer is dropped and the queue is empty.
    async fn write(
        &self,
        sandbox: &SandboxRef,
        mut cast: Cast,
        lease: Arc<Lease>,
        mut queue: mpsc::Receiver<(Instant, Change)>,
    ) -> io::Result<()> {
        while !cast.is_full() {
            let mut changes = Vec::new();
            if queue.recv_many(&mut changes, QUEUE).await == 0 {
                break;
            }
            let gathering = async {
                while changes.len() < QUEUE && queue.recv_many(&mut changes, QUEUE).await > 0 {}
            };
            let _ = tokio::time::timeout(GATHER, gathering).await;
            if lease.is_revoked() {
                cast.take_room_away();
            }
            let step = self.config.get().audit.recordings_size.0 / PRUNE_STEP;
            let appending = self.on_disk(sandbox, move |folder, _| {
                folder.note_growth(cast.append(changes)?, step);
                Ok(cast)
            });
            cast = appending.await?;
        }
        Ok(())
    }
}

/// The way into one recording. What it has taken is still written after it is dropped.
pub struct RecordingWriter {
    changes: mpsc::Sender<(Instant, Change)>,
    /// The latest size, if the queue had no room for it.
    missed_size: Mutex<Option<WindowSize>>,
    has_failed: Arc<AtomicBool>,
}

impl RecordingWriter {
    /// Waits while the queue is full, so that output cannot outrun its recording.
    pub async fn output(&self, output: Bytes) {
        self.send(Change::Output(output)).await;
    }

    pub async fn marker(&self, label: &'static str) {
        self.send(Change::Marker(label)).await;
    }

    pub fn resize(&self, size: WindowSize) {
        let sent = self
            .changes
            .try_send((Instant::now(), Change::Resize(size)));
        *self.missed_size.lock() = sent.is_err().then_some(size);
    }

    /// Whether a write has failed, which ended the recording.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    async fn send(&self, change: Change) {
        let now = Instant::now();
        let missed = self.missed_size.lock().take().map(Change::Resize);
        for change in missed.into_iter().chain([change]) {
            // A recording that has ended takes no more, and has said why.
            let _ = self.changes.send((now, change)).await;
        }
    }
}
