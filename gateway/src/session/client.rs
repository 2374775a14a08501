//! One SSH channel as the code that serves it sees it, with nothing of russh.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::audit::Outcome;
pub use crate::engine::Stream;
use crate::model::error::Error;
pub use arq_wire::{Terminal, WindowSize};

pub struct ChannelIo {
    pub input: Box<dyn Input>,
    pub output: Arc<dyn Output>,
    pub requests: Requests,
    /// Cancelled when the channel closes or the connection is lost.
    pub closed: CancellationToken,
}

#[async_trait]
pub trait Input: Send + Sync {
    /// The next piece of stdin, or `None` from the client's EOF on. A client that leaves without
    /// one is an error. Cancelling the call loses nothing.
    async fn read(&mut self) -> Result<Option<Bytes>, Error>;
}

#[async_trait]
pub trait Output: Send + Sync {
    /// Sends `data`, waiting for the client's window. Once the client is gone it returns at once.
    async fn write(&self, stream: Stream, data: Bytes);

    /// Sends EOF, which only a tunnel may do early: OpenSSH answers it with a close, and russh
    /// then sends no exit status.
    async fn end(&self);
}

/// What a client may ask of a running program.
#[derive(Debug)]
pub enum Request {
    Resize(WindowSize),
    /// A name of RFC 4254 section 6.10, without `SIG`.
    Signal(&'static str),
}

pub struct Requests {
    pub sizes: watch::Receiver<WindowSize>,
    pub signals: mpsc::Receiver<&'static str>,
    /// Lets a recording see each size that the program is given.
    pub on_resize: Option<Box<dyn Fn(WindowSize) + Send + Sync>>,
}

impl Requests {
    /// The client's next request. Of several waiting sizes only the latest comes. Never returns
    /// once the client is gone.
    pub async fn next(&mut self) -> Request {
        tokio::select! {
            Ok(()) = self.sizes.changed() => {
                let size = *self.sizes.borrow_and_update();
                if let Some(on_resize) = &self.on_resize {
                    on_resize(size);
                }
                Request::Resize(size)
            }
            Some(name) = self.signals.recv() => Request::Signal(name),
            else => std::future::pending().await,
        }
    }
}

/// How a session ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit {
    Status(u32),
    Signal {
        name: String,
        core_dumped: bool,
    },
    /// The client left first.
    Abandoned,
}

/// How the audit log tells of a session's end.
pub(super) fn outcome_of(ended: &Result<Exit, Error>) -> Outcome {
    match ended {
        Ok(Exit::Status(status)) => Outcome::Status(*status),
        Ok(Exit::Signal { name, .. }) => Outcome::Signal(name.clone()),
        Ok(Exit::Abandoned) => Outcome::Disconnected,
        Err(why) => Outcome::Error(why.to_string()),
    }
}
