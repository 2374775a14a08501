//! Asks a guest about the agent on its main terminal. All text that comes back is made inert here.

use std::time::Duration;

use arq_wire::agent::{AgentStatus, MAX_ANSWER, MAX_MESSAGE};
use arq_wire::{Frame, Refusal, Reply, Request, Stream};
use bytes::Bytes;
use jiff::Timestamp;
use tokio::time::sleep;

use super::link::{CallError, Link};
use crate::model::error::Error;
use crate::model::text;
use crate::runtime::TokenBucket;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SCREEN: usize = 2 << 20;
/// How many statuses are taken in a burst, and then in each [`PERIOD`]. The guest skips to the latest.
const BURST: u32 = 60;
const PERIOD: Duration = Duration::from_secs(30);

/// The agent's status, now and at each change.
pub struct AgentWatch<'a> {
    link: &'a Link,
    stream: Stream,
    pace: TokenBucket,
    has_first: bool,
}

/// What a sandbox's processes have used.
#[derive(Clone, Copy)]
pub struct Load {
    pub processor: Duration,
    pub memory: u64,
}

/// Keeps any program from starting on the main terminal.
pub struct Hold {
    /// The words of the one that was running there. They are the sandbox's choice.
    program: Option<Vec<String>>,
    stream: Stream,
}

impl Hold {
    /// Returns the words of the program that was ended, once another can start.
    pub async fn release(mut self) -> Option<Vec<String>> {
        self.stream.sender.finish();
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, self.stream.receiver.chunk()).await;
        self.program
    }
}

/// A time that a guest gave, which may be any number.
pub fn time_of(ms: i64) -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(ms.max(0)).map_or(now, |time| time.min(now))
}

impl Link {
    pub async fn watch_agent(&self) -> Result<AgentWatch<'_>, CallError> {
        Ok(AgentWatch {
            stream: self.request(&Request::WatchAgent).await?,
            link: self,
            pace: TokenBucket::new(BURST, PERIOD),
            has_first: false,
        })
    }

    pub async fn agent_status(&self) -> Result<AgentStatus, Error> {
        self.watch_agent().await?.next().await
    }

    /// The agent's last answer. `is_seen` says that its owner is going to read it.
    pub async fn answer(&self, is_seen: bool) -> Result<Option<String>, Error> {
        let stream = match self.request(&Request::Answer { is_seen }).await {
            Err(CallError::Refused(Refusal::NotRunning)) => return Ok(None),
            asked => asked?,
        };
        let answer = self.read_text(stream, MAX_ANSWER).await?;
        Ok(Some(answer).filter(|it| !it.is_empty()))
    }

    /// The start of the agent's last prompt, once its own record of that turn is whole.
    pub async fn last_prompt(&self) -> Result<String, Error> {
        let expected = |reply| match reply {
            Reply::Prompt(words) => Some(text::sanitize(&format!("{words:.200}"))),
            _ => None,
        };
        Ok(self.call(&Request::LastPrompt, expected).await?.0)
    }

    /// Ends the sandbox's programs, but for those of open sessions.
    pub async fn hold(&self) -> Result<Hold, Error> {
        let expected = |reply| match reply {
            Reply::Held { program } => Some(program),
            _ => None,
        };
        let (program, stream) = self.call(&Request::Hold, expected).await?;
        Ok(Hold { program, stream })
    }

    /// The main terminal's screen as text.
    pub async fn screen(&self) -> Result<String, CallError> {
        let stream = self.request(&Request::Peek).await?;
        self.read_text(stream, MAX_SCREEN)
            .await
            .map_err(CallError::Failed)
    }

    async fn read_text(&self, mut stream: Stream, limit: usize) -> Result<String, Error> {
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            match stream.receiver.frame::<arq_wire::Event>().await {
                Ok(Some(Frame::Stdout(text))) => bytes.extend_from_slice(&text),
                Ok(_) => break,
                Err(error) => return Err(self.map_error(&error).await),
            }
        }
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        text.retain(|c| matches!(c, '\n' | '\t') || !text::is_unsafe_char(c));
        Ok(text)
    }

    pub async fn load(&self) -> Result<Load, Error> {
        let expected = |reply| match reply {
            Reply::Load { cpu_ms, memory } => Some(Load {
                processor: Duration::from_millis(cpu_ms),
                memory,
            }),
            _ => None,
        };
        Ok(self.call(&Request::Load, expected).await?.0)
    }
}

impl AgentWatch<'_> {
    /// After an error, or a call that was cancelled, it must not be read on.
    pub async fn next(&mut self) -> Result<AgentStatus, Error> {
        while !self.pace.try_take() {
            sleep(PERIOD / BURST).await;
        }
        let reading = async {
            if std::mem::replace(&mut self.has_first, true) {
                self.stream.sender.send(Bytes::from_static(b"+")).await?;
            }
            self.stream.receiver.message::<AgentStatus>().await
        };
        let mut status = match reading.await {
            Ok(status) => status,
            Err(error) => return Err(self.link.map_error(&error).await),
        };
        if let Some(report) = &mut status.report {
            let inert = |it: String| text::sanitize(&it[..it.floor_char_boundary(MAX_MESSAGE)]);
            report.message = report.message.take().map(inert).filter(|it| !it.is_empty());
        }
        Ok(status)
    }
}
