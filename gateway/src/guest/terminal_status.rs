//! Asks a guest how the program on its main terminal is doing.

use std::time::Duration;

use arq_wire::{Event, Exit, Refusal, Reply, Request};
use tokio::time::timeout;

use super::link::{CallError, Link};
use crate::model::error::Error;

/// A guest sends any event, and the stream's end, together with its reply.
const EVENT_TIMEOUT: Duration = Duration::from_secs(1);

/// The state of the latest program on a main terminal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TerminalStatus {
    /// Whether an owner is attached.
    pub attached: bool,
    /// `None` while the program runs.
    pub exit: Option<Exit>,
    /// Whether an owner surely saw the exit.
    pub exit_seen: bool,
    /// In milliseconds since 1970.
    pub last_output_ms: Option<i64>,
    /// Whether the kernel killed any process of the sandbox for want of memory while the program
    /// ran. An older guest never says so.
    pub out_of_memory: bool,
}

impl Link {
    /// `None` if no program has run on the main terminal since the container started.
    pub async fn terminal_status(&self) -> Result<Option<TerminalStatus>, Error> {
        let expected = |reply| match reply {
            Reply::TerminalStatus(status) => Some(status),
            _ => None,
        };
        let (status, mut stream) = match self.call(&Request::TerminalStatus, expected).await {
            Ok((Some(status), stream)) => (status, stream),
            Ok((None, _)) | Err(CallError::Refused(Refusal::Unsupported)) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let event = timeout(EVENT_TIMEOUT, stream.receiver.message()).await;
        Ok(Some(TerminalStatus {
            attached: status.attached,
            exit: status.exit,
            exit_seen: status.exit_seen,
            last_output_ms: status.last_output_ms,
            out_of_memory: matches!(event, Ok(Ok(Event::OutOfMemory))),
        }))
    }
}
