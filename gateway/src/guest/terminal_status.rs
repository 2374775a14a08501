//! Asks a guest how the program on its main terminal is doing.

use std::convert::Infallible;
use std::time::Duration;

use arq_wire::{Event, Exit, Refusal, Reply, Request};
use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::link::{CallError, Link};
use crate::model::error::Error;
use crate::runtime::TokenBucket;

/// How many updates are taken in a burst, and then in each [`PERIOD`].
const BURST: u32 = 60;
const PERIOD: Duration = Duration::from_secs(20);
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

impl TerminalStatus {
    fn new(status: arq_wire::TerminalStatus, out_of_memory: bool) -> Self {
        Self {
            attached: status.attached,
            exit: status.exit,
            exit_seen: status.exit_seen,
            last_output_ms: status.last_output_ms,
            out_of_memory,
        }
    }
}

impl Link {
    /// As [`Self::terminal_status`], but mostly with no question to the guest. Its `last_output_ms`
    /// may be a second behind.
    pub async fn recent_terminal_status(&self) -> Result<Option<TerminalStatus>, Error> {
        self.terminal_watch.wanted.notify_one();
        let latest = self.terminal_watch.latest.lock().clone();
        match latest {
            Some(it) => Ok((it.status).map(|status| TerminalStatus::new(status, it.out_of_memory))),
            None => self.terminal_status().await,
        }
    }

    /// Keeps the link's `TerminalWatch`. A guest that refuses, as an older one does, is not asked again.
    pub(super) async fn follow_terminal(&self) -> Infallible {
        let watch = &self.terminal_watch;
        watch.wanted.notified().await;
        let following = async {
            let mut stream = self.request(&Request::WatchTerminal).await.ok()?;
            let _background = self.background_streams();
            let mut pace = TokenBucket::new(BURST, PERIOD);
            while let Ok(update) = stream.receiver.message().await {
                *watch.latest.lock() = Some(update);
                while !pace.try_take() {
                    *watch.latest.lock() = None;
                    sleep(PERIOD / BURST).await;
                }
                stream.sender.send(Bytes::from_static(b"+")).await.ok()?;
            }
            Some(())
        };
        following.await;
        *watch.latest.lock() = None;
        std::future::pending().await
    }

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
        let out_of_memory = matches!(event, Ok(Ok(Event::OutOfMemory)));
        Ok(Some(TerminalStatus::new(status, out_of_memory)))
    }
}
