//! The way into the record, and what `on_failure` makes of a write that fails.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::WindowSize;
use parking_lot::Mutex;

use super::counts::{Counter, Counts};
use super::event::Event;
use super::history::{Archive, History};
use super::log::{self, Draft, Log, LogFiles, RefusalLimit};
use super::recording::{self, Folder, RecordingWriter, Recordings, TerminalKind};
use super::sandbox_ref::SandboxRef;
use crate::config::{LiveConfig, OnFailure};
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::Tasks;
use crate::store::state_dir::{self, StateDir};

/// How long the queues have to reach the disk at shutdown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Audit {
    config: LiveConfig,
    log: Log,
    log_files: Arc<LogFiles>,
    refusals: Mutex<RefusalLimit>,
    recordings: Recordings,
    folder: Arc<Folder>,
    archive: Arc<Archive>,
    counter: Counter,
    writers: Tasks,
}

impl Audit {
    /// `writers` owns the tasks that write. They must outlast every task that records, so it should
    /// have no others. Blocks on the disk.
    pub fn new(config: LiveConfig, state: &StateDir, writers: Tasks) -> io::Result<Arc<Self>> {
        let log_files = Arc::new(LogFiles::new(state.path().join("audit")));
        state_dir::make_private_dir(log_files.dir())?;
        let folder = Arc::new(Folder::new(state.path().join("recordings")));
        let counter = Counter::default();
        let log = Log::start(log_files.clone(), config.clone(), counter.clone(), &writers);
        let recordings = Recordings::new(
            folder.clone(),
            config.clone(),
            log.clone(),
            counter.clone(),
            writers.clone(),
        );
        Ok(Arc::new(Self {
            archive: Arc::new(Archive::new(log_files.clone(), folder.clone())),
            refusals: Mutex::new(RefusalLimit::new()),
            config,
            log,
            log_files,
            recordings,
            folder,
            counter,
            writers,
        }))
    }

    /// Records something that goes ahead in any case, and waits until it is written.
    pub async fn record(&self, sandbox: Option<&SandboxRef>, event: Event) {
        // The writer reports a failure, and there is nothing to refuse.
        let _ = self.try_record(sandbox, event).await;
    }

    /// Records the start of something. Fails if it must not go ahead unrecorded.
    ///
    /// A stalled disk may still take the line later, so the caller records that it gave up.
    pub async fn try_record(
        &self,
        sandbox: Option<&SandboxRef>,
        event: Event,
    ) -> Result<(), Error> {
        if !self.admits(&event) {
            return Ok(());
        }
        let written = self.log.write(Draft::new(sandbox, &event)).await;
        written.or_else(|error| self.on_failure("audit log", error))
    }

    /// Records without waiting. The caller must bound its own rate: what overflows the queue is
    /// only counted.
    pub fn record_detached(&self, sandbox: Option<&SandboxRef>, event: Event) {
        if self.admits(&event) {
            self.log.push(Draft::new(sandbox, &event));
        }
    }

    /// Whether `event` gets a line. Only refused logins may not, since they need no key.
    fn admits(&self, event: &Event) -> bool {
        if !matches!(event, Event::LoginRefused { .. }) {
            return true;
        }
        let mut refusals = self.refusals.lock();
        let is_admitted = refusals.admit();
        if !is_admitted {
            self.counter.event(event.name());
        }
        if let Some(mark) = refusals.take_mark() {
            self.log.push(Draft::new(None, &mark));
        }
        is_admitted
    }

    /// Fails if a terminal of `sandbox` must not be used, because it could not be recorded.
    pub async fn check_recording(&self, sandbox: &SandboxRef) -> Result<(), Error> {
        if self.config.get().audit.on_failure == OnFailure::Continue {
            return Ok(());
        }
        let probed = self.recordings.probe(sandbox).await;
        probed.or_else(|error| self.on_failure("recordings", error))
    }

    /// `None` if it cannot be written, and the terminal may go on without it.
    pub async fn begin_recording(
        &self,
        sandbox: &SandboxRef,
        kind: TerminalKind,
        size: WindowSize,
    ) -> Result<Option<RecordingWriter>, Error> {
        match self.recordings.begin(sandbox, kind, size).await {
            Ok(writer) => Ok(Some(writer)),
            Err(error) => {
                self.recordings.note_unrecorded(sandbox, &error);
                self.on_failure("recordings", error).map(|()| None)
            }
        }
    }

    /// Goes on with the main terminal's latest recording. `None` if a new one is needed.
    pub async fn resume_recording(&self, sandbox: &SandboxRef) -> Option<RecordingWriter> {
        let resumed = self.recordings.resume_main(sandbox).await;
        resumed.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot go on with a recording");
            None
        })
    }

    fn on_failure(&self, what: &str, error: io::Error) -> Result<(), Error> {
        if self.config.get().audit.on_failure == OnFailure::Continue {
            return Ok(());
        }
        let message =
            format!("the gateway cannot write its {what} ({error}), and takes no session without");
        Err(Error::unavailable(message)
            .with_hint("ask its operator to free some space")
            .with_source(error))
    }

    /// The record, for reading within the share of the user `by`. Unless they are an admin, it begins
    /// after any earlier user of their name.
    pub fn history(&self, by: &UserName) -> History {
        let config = self.config.get();
        let is_admin = config.users.get(by).is_some_and(|it| it.admin);
        let after = config.roster.last_departure(by).filter(|_| !is_admin);
        History::new(self.archive.clone(), by.clone(), after)
    }

    pub fn counts(&self) -> Counts {
        self.counter.get()
    }

    /// Keeps the log and the recordings within their limits, for as long as it runs.
    pub async fn keep_pruning(self: Arc<Self>) {
        tokio::join!(
            log::keep_pruning(self.log_files.clone(), self.config.clone()),
            recording::keep_pruning(self.folder.clone(), self.config.clone(), self.log.clone()),
        );
    }

    /// Writes what is queued. It is for after every task that records has ended.
    pub async fn shut_down(&self) {
        let unfinished = self.writers.shut_down(FLUSH_TIMEOUT).await;
        if unfinished > 0 {
            tracing::error!(
                unfinished,
                "the disk is too slow; the end of the record is lost"
            );
        }
    }
}
