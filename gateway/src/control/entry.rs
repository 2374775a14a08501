//! Writes a control command into the audit log, ahead of its work, and its failure into both logs.

use std::sync::Arc;

use super::words::Words;
use crate::audit::{Actor, Audit, Command, Event, SandboxRef};
use crate::model::error::{Error, ErrorKind};

/// The record of one command. Its words and its error reach a log only through [`Words`].
pub struct AuditEntry {
    audit: Arc<Audit>,
    actor: Actor,
    words: Words,
    sandbox: Option<SandboxRef>,
    /// Whether the command may make the sandbox that it is about.
    may_create: bool,
    /// Whether the `control` line is in the log.
    is_written: bool,
}

impl AuditEntry {
    pub fn new(audit: Arc<Audit>, actor: Actor, words: Words) -> Self {
        Self {
            audit,
            actor,
            words,
            sandbox: None,
            may_create: false,
            is_written: false,
        }
    }

    /// Puts the command's lines into this sandbox's timeline, unless they have one already.
    pub fn concerns(&mut self, sandbox: SandboxRef) {
        self.sandbox.get_or_insert(sandbox);
    }

    /// Notes that the command makes its sandbox, unless one is found.
    pub fn expect_new_sandbox(&mut self) {
        self.may_create = true;
    }

    /// Records the command before it begins. Fails only under `on_failure = "refuse"`.
    ///
    /// A sandbox has no id, and so no timeline, until it is made. The line of a command that makes
    /// one is therefore `control_pending`, and `control` follows at [`Self::created`].
    pub async fn write_ahead(&mut self) -> Result<(), Error> {
        if self.may_create && self.sandbox.is_none() {
            let pending = Event::ControlPending {
                actor: self.actor.clone(),
                command: self.command(),
            };
            return self.audit.try_record(None, pending).await;
        }
        self.write(None).await
    }

    /// Records the command in the timeline of the sandbox that it has made.
    pub async fn created(&mut self, sandbox: SandboxRef) -> Result<(), Error> {
        self.concerns(sandbox);
        self.write(None).await
    }

    /// Completes the record of a command that has done its work.
    ///
    /// Its success shows that each of its words named something, such as the home of a profile that
    /// is no longer in the config. If the first line had to leave one out, a second has them all.
    pub async fn succeeded(mut self) {
        if !self.words.are_understood(self.sandbox.as_ref()) {
            self.words.accept_all();
            self.is_written = false;
        }
        self.write_last(None).await;
    }

    pub async fn failed(self, error: &Error) {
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
            actor: self.actor,
            error,
        };
        self.audit.record(self.sandbox.as_ref(), event).await;
    }

    /// Completes the record of a command whose client has left.
    pub async fn abandoned(self) {
        self.write_last(None).await;
    }

    async fn write_last(mut self, error: Option<String>) {
        // Nothing is left to refuse, and the audit log reports its own failure.
        let _ = self.write(error).await;
    }

    /// Writes the `control` line, unless that has been done.
    async fn write(&mut self, error: Option<String>) -> Result<(), Error> {
        if self.is_written {
            return Ok(());
        }
        let event = Event::Control {
            actor: self.actor.clone(),
            command: self.command(),
            error,
        };
        self.audit.try_record(self.sandbox.as_ref(), event).await?;
        self.is_written = true;
        Ok(())
    }

    fn command(&self) -> Command<Vec<String>> {
        Command::words(self.words.redacted(self.sandbox.as_ref()))
    }
}
