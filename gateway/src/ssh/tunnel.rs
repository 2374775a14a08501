//! A channel that the client opens to an address: `ssh -L`, `-D` and `-W` (RFC 4254 section 7.2).

use std::sync::Arc;

use arq_wire::Address;
use russh::ChannelOpenFailure;
use russh::server::ChannelOpenHandle;

use super::channel::Writer;
use crate::model::error::Error;
use crate::session::{ChannelIo, Close, Forwards, TunnelError};

/// The reasons for refusing a channel, with their codes of RFC 4254 section 5.1.
#[derive(Clone, Copy)]
pub enum Refusal {
    Prohibited = 1,
    ConnectFailed = 2,
    ResourceShortage = 4,
}

/// Refuses a channel in words, which OpenSSH prints.
pub async fn refuse(reply: ChannelOpenHandle, refusal: Refusal, why: &Error) {
    let failure = ChannelOpenFailure::Other {
        code: refusal as u32,
        reason: format!("arq: {why}"),
    };
    reply.reject(failure).await;
}

/// Owns the channel from the client's request to its close.
pub async fn serve(
    forwards: Arc<Forwards>,
    address: Address,
    client: ChannelIo,
    writer: Arc<Writer>,
    reply: ChannelOpenHandle,
) {
    let (refusal, why) = match client
        .closed
        .run_until_cancelled(forwards.local.connect(address))
        .await
    {
        None => return,
        Some(Ok(tunnel)) => {
            reply.accept().await;
            tunnel.relay(client).await;
            return writer.close().await;
        }
        Some(Err(TunnelError::Prohibited(why))) => (Refusal::Prohibited, why),
        Some(Err(TunnelError::ConnectFailed(why))) => (Refusal::ConnectFailed, why),
    };
    tracing::info!(cause = why.to_string(), "forward refused");
    client.closed.cancel();
    refuse(reply, refusal, &why).await;
}
