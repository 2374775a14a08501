//! Sockets that listen in a container, and the connections that come to them.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Address, Event, Listener, Reply, Request, Stream};

use super::link::{BackgroundStreamGuard, CallError, Link, unexpected_message};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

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
    /// The caller's port, or 0 on a Unix socket.
    pub port: u16,
}

impl Link {
    pub async fn listen(self: &Arc<Self>, listener: Listener) -> Result<Listening, CallError> {
        let is_tcp = matches!(
            listener,
            Listener::Loopback { .. } | Listener::Proxy | Listener::OwnProxy
        );
        let expected = |reply| match reply {
            Reply::Listening(address) if matches!(address, Address::Tcp { .. }) == is_tcp => {
                Some(address)
            }
            _ => None,
        };
        let (address, stream) = self.call(&Request::Listen(listener), expected).await?;
        Ok(Listening {
            link: self.clone(),
            address,
            stream,
            _background: self.background_streams(),
        })
    }
}

impl Listening {
    /// The next connection, or `None` when the guest no longer listens. While this is not called,
    /// callers wait.
    pub async fn next(&mut self) -> Option<Incoming> {
        let error = match self.stream.receiver.message().await {
            Ok(Event::Incoming { id, port }) => {
                let link = self.link.clone();
                return Some(Incoming { link, id, port });
            }
            Ok(_) => unexpected_message(),
            Err(error) => error,
        };
        self.link.close_on_protocol_error(&error);
        None
    }

    /// Stops listening, and returns once the address is free again.
    pub async fn close(mut self) {
        self.stream.sender.finish();
        let ending = async { while let Ok(Some(_)) = self.stream.receiver.chunk().await {} };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, ending).await;
    }
}

impl Incoming {
    pub async fn accept(self) -> Result<Stream, CallError> {
        self.link.request(&Request::Accept { id: self.id }).await
    }
}
