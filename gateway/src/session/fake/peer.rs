//! A client that takes every forwarded connection, and sends nothing on it.

use std::sync::Arc;

use arq_wire::Address;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Running;
use crate::model::error::Error;
use crate::session::{ChannelIo, Close, Peer};

#[derive(Default)]
pub struct FakePeer {
    channels: Mutex<Vec<Running<bool>>>,
    closed: CancellationToken,
}

#[async_trait]
impl Peer for FakePeer {
    async fn open(&self, _: Option<&Address>, _: u16) -> Option<(ChannelIo, Arc<dyn Close>)> {
        let (sender, channel) = oneshot::channel();
        let running = Running::spawn(|channel| async move { sender.send(channel).is_ok() });
        self.channels.lock().push(running);
        let channel = channel.await.ok()?;
        let closer = Arc::new(Closer(channel.closed.clone()));
        Some((channel, closer))
    }

    async fn disconnect(&self, _: &Error) {
        self.closed.cancel();
    }

    fn closed(&self) -> &CancellationToken {
        &self.closed
    }
}

struct Closer(CancellationToken);

#[async_trait]
impl Close for Closer {
    async fn close(&self) {
        self.0.cancel();
    }
}
