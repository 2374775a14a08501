//! Keeps following one guest's main terminal, and says so when the guest does not let it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Event as GuestEvent, Frame, Request, Stream};
use tokio::time::{Instant, sleep, timeout};

use super::program::Program;
use crate::audit::{Audit, Event, SandboxRef};
use crate::config::{LiveConfig, OnFailure};
use crate::guest::{CallError, Link, unexpected_message};
use crate::model::error::Error;
use crate::runtime::Tasks;

/// The pause before following again doubles from the one to the other.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// When a sandbox stops, its streams break a moment before its link is known to be closed.
const CLOSE_GRACE: Duration = Duration::from_millis(500);
/// Limits the lines and files that a guest can cause by inventing programs.
const BETWEEN_PROGRAMS: Duration = Duration::from_millis(250);

const REFUSED: &str = "the guest refused to show the main terminal";
const CUT_OFF: &str = "the guest stopped showing the main terminal";
const GARBLED: &str = "the guest broke the protocol while it showed the main terminal";

pub struct TerminalFollower {
    pub sandbox: SandboxRef,
    pub link: Arc<Link>,
    pub config: LiveConfig,
    pub audit: Arc<Audit>,
    pub on_output: Box<dyn Fn() + Send + Sync>,
}

impl TerminalFollower {
    /// Follows for as long as the link is open. Fails if the link must not be used.
    pub async fn start(self, tasks: &Tasks) -> Result<(), Error> {
        let stream = match self.link.request(&Request::Follow).await {
            Ok(stream) => Some(stream),
            Err(CallError::Refused(_)) => {
                self.on_loss(REFUSED).await?;
                None
            }
            Err(CallError::Failed(error)) => return Err(error),
        };
        tasks.spawn_background(async move {
            if let Err(why) = self.keep_following(stream).await {
                self.link.end(why);
            }
        });
        Ok(())
    }

    /// Returns when the link has closed, or with the reason why it must.
    async fn keep_following(&self, mut stream: Option<Stream>) -> Result<(), Error> {
        let mut program = None;
        let mut delay = MIN_RETRY_DELAY;
        loop {
            if let Some(stream) = stream {
                let since = Instant::now();
                let Err(error) = self.follow(stream, &mut program).await;
                if error.kind() == io::ErrorKind::InvalidData {
                    self.link.close_on_protocol_error(&error);
                    return self.on_loss(GARBLED).await;
                }
                if timeout(CLOSE_GRACE, self.link.closed()).await.is_ok() {
                    return Ok(());
                }
                self.on_loss(CUT_OFF).await?;
                if since.elapsed() > MAX_RETRY_DELAY {
                    delay = MIN_RETRY_DELAY;
                }
            }
            if timeout(delay, self.link.closed()).await.is_ok() {
                return Ok(());
            }
            delay = (delay * 2).min(MAX_RETRY_DELAY);
            // The loss is on record already, so further refusals get no line.
            stream = self.link.request(&Request::Follow).await.ok();
            if stream.is_none() {
                self.allow_unrecorded(REFUSED)?;
            }
        }
    }

    /// Reads one stream until it breaks. `running` outlasts it, so that the next stream goes on
    /// with the same recording.
    async fn follow(
        &self,
        mut stream: Stream,
        running: &mut Option<Program>,
    ) -> io::Result<Infallible> {
        let _background = self.link.background_streams();
        let mut earlier = running.take();
        loop {
            let frame = match stream.receiver.frame().await {
                Ok(Some(frame)) => frame,
                ended => {
                    *running = running.take().or(earlier);
                    return Err(ended.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()));
                }
            };
            match (frame, running.as_mut()) {
                (Frame::Message(GuestEvent::Began { size, resumed }), None) => {
                    let mut program = match earlier.take().filter(|_| resumed) {
                        Some(program) => program,
                        None => Program::new(
                            self.audit.clone(),
                            self.sandbox.clone(),
                            self.is_recorded(),
                        ),
                    };
                    if resumed {
                        program.resume(size).await;
                    } else {
                        program.begin(size).await;
                    }
                    *running = Some(program);
                }
                (Frame::Stdout(output), Some(program)) => {
                    (self.on_output)();
                    program.output(output).await;
                }
                (Frame::Message(GuestEvent::Resized(size)), Some(program)) => program.resize(size),
                (Frame::Message(GuestEvent::Skipped), Some(program)) => program.skipped().await,
                (Frame::Message(GuestEvent::OutOfMemory), Some(program)) => {
                    program.out_of_memory().await
                }
                (Frame::Message(GuestEvent::Exited(exit)), Some(program)) => {
                    program.exited(&exit).await;
                    *running = None;
                    sleep(BETWEEN_PROGRAMS).await;
                }
                // A follower that fell behind is repainted even when no program runs.
                (
                    Frame::Stdout(_) | Frame::Message(GuestEvent::Resized(_) | GuestEvent::Skipped),
                    None,
                ) => {}
                _ => return Err(unexpected_message()),
            }
        }
    }

    /// Records that the terminal is no longer followed. Fails if it must not go on so.
    async fn on_loss(&self, reason: &str) -> Result<(), Error> {
        let event = Event::TerminalUnrecorded {
            reason: reason.into(),
        };
        self.audit.record(Some(&self.sandbox), event).await;
        self.allow_unrecorded(reason)
    }

    fn allow_unrecorded(&self, reason: &str) -> Result<(), Error> {
        let config = self.config.get();
        if config.audit.on_failure == OnFailure::Continue || !self.is_recorded() {
            return Ok(());
        }
        let SandboxRef { owner, name, .. } = &self.sandbox;
        let host = &config.host_alias;
        Err(
            Error::unavailable(format!("in {name} {reason}, which must be recorded")).with_hint(
                format!("restart it with `ssh arq@{host} stop --force {owner}/{name}`"),
            ),
        )
    }

    fn is_recorded(&self) -> bool {
        let config = self.config.get();
        let profile = config.profiles.get(&self.sandbox.name.profile);
        profile.is_some_and(|profile| profile.record)
    }
}
