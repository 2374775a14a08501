//! Records one run of a main terminal's program.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Exit, WindowSize};
use bytes::Bytes;
use tokio::time::Instant;

use crate::audit::{Audit, Event, RecordingWriter, SandboxRef, TerminalKind};

/// How long after a recording has failed it is tried again, at the next output.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Program {
    audit: Arc<Audit>,
    sandbox: SandboxRef,
    /// Whether its profile had `record` when it began.
    is_recorded: bool,
    recording: Option<RecordingWriter>,
    /// When `recording` was last opened, or failed to.
    opened_at: Instant,
    size: WindowSize,
    ran_out_of_memory: bool,
}

impl Program {
    pub fn new(audit: Arc<Audit>, sandbox: SandboxRef, is_recorded: bool) -> Self {
        Self {
            audit,
            sandbox,
            is_recorded,
            recording: None,
            opened_at: Instant::now(),
            size: WindowSize::default(),
            ran_out_of_memory: false,
        }
    }

    pub async fn begin(&mut self, size: WindowSize) {
        self.size = size;
        self.record(Event::TerminalStarted).await;
        self.begin_recording().await;
    }

    /// The program began earlier, and some of its output was missed.
    pub async fn resume(&mut self, size: WindowSize) {
        self.size = size;
        let gap = if self.recording.is_some() {
            "gap: the guest stopped showing the terminal"
        } else {
            self.resume_recording().await;
            "gap: the gateway was away"
        };
        self.mark_gap(gap).await;
    }

    pub async fn output(&mut self, output: Bytes) {
        if self.is_recorded && self.opened_at.elapsed() >= RETRY_INTERVAL {
            self.mend_recording().await;
        }
        if let Some(recording) = &self.recording {
            recording.output(output).await;
        }
    }

    pub fn resize(&mut self, size: WindowSize) {
        self.size = size;
        if let Some(recording) = &self.recording {
            recording.resize(size);
        }
    }

    /// The guest has dropped output that was not read in time.
    pub async fn skipped(&self) {
        if let Some(recording) = &self.recording {
            recording
                .marker("gap: output came faster than it could be recorded")
                .await;
        }
    }

    /// Recorded once, however often the guest says so.
    pub async fn out_of_memory(&mut self) {
        if !self.ran_out_of_memory {
            self.ran_out_of_memory = true;
            self.record(Event::OutOfMemory).await;
        }
    }

    pub async fn exited(&self, exit: &Exit) {
        let event = Event::TerminalExited {
            outcome: exit.into(),
            reason: None,
        };
        self.record(event).await;
    }

    async fn record(&self, event: Event) {
        self.audit.record(Some(&self.sandbox), event).await;
    }

    async fn begin_recording(&mut self) {
        if self.is_recorded {
            self.opened_at = Instant::now();
            let begun = self
                .audit
                .begin_recording(&self.sandbox, TerminalKind::Main, self.size);
            // The program runs already. What `refuse` stops is starting, joining and steering it.
            self.recording = begun.await.unwrap_or(None);
        }
    }

    async fn resume_recording(&mut self) {
        if self.is_recorded {
            self.opened_at = Instant::now();
            self.recording = self.audit.resume_recording(&self.sandbox).await;
        }
        if self.recording.is_none() {
            self.begin_recording().await;
        }
    }

    /// Takes up a recording that could not begin or has failed, since the disk may have room again.
    async fn mend_recording(&mut self) {
        match &self.recording {
            None => self.begin_recording().await,
            Some(recording) if recording.has_failed() => self.resume_recording().await,
            Some(_) => return,
        }
        self.mark_gap("gap: the recording could not be written")
            .await;
    }

    async fn mark_gap(&self, label: &'static str) {
        if let Some(recording) = &self.recording {
            recording.marker(label).await;
            recording.resize(self.size);
        }
    }
}
