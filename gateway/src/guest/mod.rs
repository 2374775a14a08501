//! The gateway's end of a link. The guest is hostile: all that it says is bounded and checked.

mod host;
mod install;
mod opening;
mod pool;

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arq_wire::{Address, Event, Listener, Opener, Refusal, Reply, Request, Stream, TerminalStatus};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub use host::{GuestHost, LinkTimeouts, Liveness};
pub use install::{GUEST, GUEST_HASH, Installer};
pub use opening::Opened;
pub use pool::{GuestConnection, Links};

use crate::model::error::{Error, failure};

/// As many stalled streams as the link's window has room for.
const MAX_STREAMS: usize = 4000;
/// After this long without a reply, the engine may know why.
const SLOW: Duration = Duration::from_secs(1);

pub struct Link {
    opener: Opener,
    host: GuestHost,
    liveness: Arc<dyn Liveness>,
    timeout: Duration,
    used: Notify,
    /// Each [`BackgroundStreamGuard`] holds a clone.
    background_streams: Arc<()>,
    closed: CancellationToken,
    /// What the guest did to have its link closed.
    fault: OnceLock<String>,
    /// Why the gateway ended it.
    ending: OnceLock<Error>,
}

/// Held beside a stream that stays open for what may come, and that no client waits on.
pub struct BackgroundStreamGuard {
    _tally: Arc<()>,
}

/// Why a request did not succeed.
pub enum CallError {
    Refused(Refusal),
    Failed(Error),
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Failed(failure) => failure,
            CallError::Refused(Refusal::Failed(why)) => failure!("{why:.200}"),
            CallError::Refused(_) => {
                failure!("the guest is too old for this; restart its container")
            }
        }
    }
}

impl Link {
    pub fn host(&self) -> &GuestHost {
        &self.host
    }

    pub fn background_streams(&self) -> BackgroundStreamGuard {
        BackgroundStreamGuard {
            _tally: self.background_streams.clone(),
        }
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Ends every channel with `why`.
    pub fn end(&self, why: Error) {
        let _ = self.ending.set(why);
        self.closed.cancel();
    }

    /// Opens a stream with `request`. `expected` picks the one kind of reply that fits it.
    pub async fn call<T>(
        &self,
        request: &Request,
        expected: impl FnOnce(Reply) -> Option<T>,
    ) -> Result<(T, Stream), CallError> {
        if self.opener.open_streams() >= MAX_STREAMS {
            return Err(CallError::Failed(failure!(
                "{} has {MAX_STREAMS} open channels; close some",
                self.host
            )));
        }
        self.used.notify_one();
        let asking = async {
            let mut stream = self.opener.open().await?;
            stream.sender.message(request).await?;
            Ok((stream.receiver.message().await?, stream))
        };
        let giving_up = async {
            tokio::time::sleep(SLOW).await;
            self.liveness.check_running().await?;
            // The watchdog finds a silent guest sooner. This is for one that only answers pings.
            tokio::time::sleep(2 * self.timeout).await;
            Err::<std::convert::Infallible, _>(failure!(
                "the guest in {} did not answer; try again",
                self.host
            ))
        };
        let error = tokio::select! {
            asked = asking => match asked {
                Ok((Reply::Refused(refusal), _)) => return Err(CallError::Refused(refusal)),
                Ok((reply, stream)) => match expected(reply) {
                    Some(answer) => return Ok((answer, stream)),
                    None => unexpected_message(),
                },
                Err(error) => error,
            },
            Err(failure) = giving_up => return Err(CallError::Failed(failure)),
        };
        Err(CallError::Failed(self.map_error(&error).await))
    }

    /// A request whose reply is [`Reply::Done`].
    pub async fn request(&self, request: &Request) -> Result<Stream, CallError> {
        Ok(self
            .call(request, |reply| (reply == Reply::Done).then_some(()))
            .await?
            .1)
    }

    /// `None` if no program has run on the main terminal since the container started.
    pub async fn terminal_status(&self) -> Result<Option<TerminalStatus>, Error> {
        let fitting = |reply| match reply {
            Reply::TerminalStatus(status) => Some(status),
            _ => None,
        };
        match self.call(&Request::TerminalStatus, fitting).await {
            Err(CallError::Refused(Refusal::Unsupported)) => Ok(None),
            answered => Ok(answered?.0),
        }
    }

    pub async fn listen(self: &Arc<Self>, listener: Listener) -> Result<Listening, CallError> {
        let tcp = matches!(listener, Listener::Loopback { .. } | Listener::Proxy);
        let fitting = |reply| match reply {
            Reply::Listening(address) if matches!(address, Address::Tcp { .. }) == tcp => {
                Some(address)
            }
            _ => None,
        };
        let (address, stream) = self.call(&Request::Listen(listener), fitting).await?;
        Ok(Listening {
            link: self.clone(),
            address,
            stream,
            _background: self.background_streams(),
        })
    }

    fn close(&self, fault: impl Into<String>) {
        if self.fault.set(fault.into()).is_ok() {
            tracing::warn!(container = %self.host, fault = self.fault.get(), "link closed");
        }
        self.closed.cancel();
    }

    /// A guest that breaks the protocol on one stream loses the whole link.
    pub fn close_on_protocol_error(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData {
            self.close(format!("sent {error}"));
        }
    }

    /// The user's words for an error on one of this link's streams.
    pub async fn map_error(&self, error: &io::Error) -> Error {
        self.close_on_protocol_error(error);
        if let Some(why) = self.ending.get() {
            return why.clone();
        }
        if let Err(failure) = self.liveness.check_running().await {
            return failure;
        }
        let fault = self.fault.get().map_or(
            "was cut off, by a kill or a stop of it, its container or the engine",
            String::as_str,
        );
        failure!(
            "the guest in {} {fault}; output may be incomplete, so connect again",
            self.host
        )
    }
}

/// The error for a message that is well formed, and not what was asked for.
pub fn unexpected_message() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a message that nobody asked for",
    )
}

/// A socket that listens in the container for as long as this lives.
pub struct Listening {
    link: Arc<Link>,
    pub address: Address,
    stream: Stream,
    _background: BackgroundStreamGuard,
}

/// A connection that waits in the guest.
pub struct Incoming {
    link: Arc<Link>,
    id: u64,
    pub port: u16,
}

impl Listening {
    /// `None` when the guest no longer listens. While this is not called, callers wait.
    pub async fn next(&mut self) -> Option<Incoming> {
        let error = match self.stream.receiver.message().await {
            Ok(Event::Incoming { id, port }) => {
                return Some(Incoming {
                    link: self.link.clone(),
                    id,
                    port,
                });
            }
            Ok(_) => unexpected_message(),
            Err(error) => error,
        };
        self.link.close_on_protocol_error(&error);
        None
    }

    /// Returns once the address is free again.
    pub async fn close(mut self) {
        self.stream.sender.finish();
        let ending = async { while let Ok(Some(_)) = self.stream.receiver.chunk().await {} };
        let _ = tokio::time::timeout(SLOW, ending).await;
    }
}

impl Incoming {
    pub async fn accept(self) -> Result<Stream, CallError> {
        self.link.request(&Request::Accept { id: self.id }).await
    }
}
