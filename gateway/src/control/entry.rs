//! Writes a control command into the audit log, and its failure into both logs.
//!
//! Each command has exactly one `control` line. It is written when the command ends, and has its
//! `error`. A command that goes on to a terminal or a stream writes it then instead, and a later
//! failure is `control_failed`. A `control_pending` line may come first, so that work which a crash
//! cuts short still leaves a trace.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::words::Words;
use crate::audit::{Actor, Audit, Command, Event, SandboxRef};
use crate::model::error::{Error, ErrorKind};

/// The record of one command. Its words and its error reach a log only through [`Words`].
pub struct AuditEntry {
    audit: Arc<Audit>,
    actor: Actor,
    words: Words,
    sandbox: Option<SandboxRef>,
    /// The channel's, until the command's work begins. Up to then a line does not wait for room in
    /// the log once the client has left. From then on it does, so that leaving hides nothing.
    closed: Option<CancellationToken>,
    /// Whether the `control` line has been handed to the log.
    is_written: bool,
}

impl AuditEntry {
    pub fn new(audit: Arc<Audit>, actor: Actor, words: Words, closed: CancellationToken) -> Self {
        Self {
            audit,
            actor,
            words,
            sandbox: None,
            closed: Some(closed),
            is_written: false,
        }
    }

    /// Puts the command's lines into this sandbox's timeline, unless they have one already.
    pub fn concerns(&mut self, sandbox: SandboxRef) {
        self.sandbox.get_or_insert(sandbox);
    }

    /// Adds to its `control` line what the command has found by itself to act on.
    pub fn add_words(&mut self, found: Vec<String>) {
        self.words.extend(found);
    }

    /// Writes `control_pending`. Fails only under `on_failure = "refuse"`.
    pub async fn write_pending(&mut self) -> Result<(), Error> {
        let event = Event::ControlPending {
            actor: self.actor.clone(),
            command: self.command(),
        };
        self.record(event).await
    }

    pub fn work_begins(&mut self) {
        self.closed = None;
    }

    /// Writes the `control` line now, for a command that has passed its checks and goes on to a
    /// terminal or a stream. Fails only under `on_failure = "refuse"`.
    pub async fn write_early(&mut self) -> Result<(), Error> {
        self.write(None).await
    }

    /// Completes the record of a command that has done its work.
    ///
    /// Its success shows that each of its words named something, such as the home of a profile that
    /// is no longer in the config.
    pub async fn succeeded(&mut self) {
        self.words.accept_all();
        self.write_last(None).await;
    }

    pub async fn failed(&mut self, error: &Error) {
        let kind = error.kind();
        let error = self.words.redacted_error(error, self.sandbox.as_ref());
        // The gateway's own log holds no command, so it gets a message only where the fault is not the user's.
        let cause = matches!(kind, ErrorKind::Unavailable | ErrorKind::Internal).then_some(&*error);
        tracing::warn!(?kind, cause, "session failed");
        if !self.is_written {
            return self.write_last(Some(error)).await;
        }
        let event = Event::ControlFailed {
            command: self.command(),
            actor: self.actor.clone(),
            error,
        };
        self.audit.record(self.sandbox.as_ref(), event).await;
    }

    /// Completes the record of a command whose client has left.
    pub async fn abandoned(&mut self) {
        self.write_last(None).await;
    }

    async fn write_last(&mut self, error: Option<String>) {
        // Nothing is left to refuse, and the audit log reports its own failure.
        let _ = self.write(error).await;
    }

    /// Writes the `control` line, unless that has been done.
    async fn write(&mut self, error: Option<String>) -> Result<(), Error> {
        // Noted first, since the log keeps the line even if this call is cancelled.
        if std::mem::replace(&mut self.is_written, true) {
            return Ok(());
        }
        let event = Event::Control {
            actor: self.actor.clone(),
            command: self.command(),
            error,
        };
        self.record(event).await
    }

    async fn record(&self, event: Event) -> Result<(), Error> {
        let recording = self.audit.try_record(self.sandbox.as_ref(), event);
        let Some(closed) = &self.closed else {
            return recording.await;
        };
        tokio::select! {
            biased;
            recorded = recording => recorded,
            () = closed.cancelled() => Ok(()),
        }
    }

    fn command(&self) -> Command<Vec<String>> {
        Command::words(self.words.redacted(self.sandbox.as_ref()))
    }
}
