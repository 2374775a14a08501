//! The client's side of a connection, as forwards need it.

use std::sync::Arc;

use arq_wire::Address;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::model::error::Error;
use crate::session::client::ChannelIo;

#[async_trait]
pub trait Peer: Send + Sync {
    /// Opens a channel for a caller of the remote forward from `address`, or with `None` of the
    /// agent. `port` is the caller's own.
    async fn open(
        &self,
        address: Option<&Address>,
        port: u16,
    ) -> Option<(ChannelIo, Arc<dyn Close>)>;

    async fn disconnect(&self, why: &Error);

    /// Cancelled when the connection ends.
    fn closed(&self) -> &CancellationToken;
}

/// The means to close a channel.
#[async_trait]
pub trait Close: Send + Sync {
    async fn close(&self);
}
