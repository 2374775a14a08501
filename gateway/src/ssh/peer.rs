//! What the gateway asks of a client by itself: a channel for a forward's caller, or to disconnect.

use std::collections::HashMap;
use std::sync::Arc;

use arq_wire::Address;
use async_trait::async_trait;
use parking_lot::Mutex;
use russh::server::Handle;
use russh::{ChannelId, Disconnect};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::admission::Admission;
use super::channel::PendingChannel;
use crate::model::error::Error;
use crate::session::{ChannelIo, Close, ConnectionContext, Peer};

/// The client of one connection.
pub struct Client {
    connection: Arc<ConnectionContext>,
    admission: Arc<Admission>,
    handle: Handle,
    closed: CancellationToken,
    /// The handler routes a channel of ours from its confirmation on, before its task hears of it.
    confirmed: Mutex<HashMap<ChannelId, PendingChannel>>,
    confirmation: Notify,
}

impl Client {
    pub fn new(
        connection: Arc<ConnectionContext>,
        admission: Arc<Admission>,
        handle: Handle,
    ) -> Self {
        Self {
            connection,
            admission,
            handle,
            closed: CancellationToken::new(),
            confirmed: Mutex::default(),
            confirmation: Notify::new(),
        }
    }

    /// Hands a channel that the client has accepted to the task that asked for it.
    pub fn confirm(&self, id: ChannelId, pending: PendingChannel) {
        self.confirmed.lock().insert(id, pending);
        self.confirmation.notify_waiters();
    }

    async fn confirmed(&self, id: ChannelId) -> PendingChannel {
        loop {
            let confirmation = self.confirmation.notified();
            if let Some(pending) = self.confirmed.lock().remove(&id) {
                return pending;
            }
            confirmation.await;
        }
    }
}

#[async_trait]
impl Peer for Client {
    async fn open(
        &self,
        address: Option<&Address>,
        port: u16,
    ) -> Option<(ChannelIo, Arc<dyn Close>)> {
        let user = self.connection.identity.user();
        let share = self
            .admission
            .wait_for_channel(user, &self.connection.route)
            .await;
        let handle = &self.handle;
        let opened = match address {
            Some(Address::Tcp { host, port: bound }) => {
                handle
                    .channel_open_forwarded_tcpip(host, (*bound).into(), "127.0.0.1", port.into())
                    .await
            }
            Some(Address::Unix { path }) => handle.channel_open_forwarded_streamlocal(path).await,
            None => handle.channel_open_agent().await,
        };
        let channel = opened.ok()?;
        let pending = self.confirmed(channel.id()).await;
        let (io, writer) = pending.attach(channel, handle.clone(), share);
        Some((io, writer))
    }

    async fn disconnect(&self, why: &Error) {
        disconnect(&self.handle, why).await;
    }

    fn closed(&self) -> &CancellationToken {
        &self.closed
    }
}

/// Ends a connection, and tells its client why.
pub async fn disconnect(handle: &Handle, why: &Error) {
    let _ = handle
        .disconnect(
            Disconnect::ByApplication,
            format!("arq: {why}"),
            String::new(),
        )
        .await;
}
