//! Accepts TCP connections. russh's own loop has no caps, and ends at the first error.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tracing::Instrument;

use super::connection;
use super::server::Server;
use crate::runtime::TokenBucket;

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Gives each client a task. Returns when the gateway is stopping.
pub async fn accept_loop(server: Arc<Server>, listener: TcpListener) {
    // One a second, so that a flood cannot fill the log.
    let mut warnings = TokenBucket::new(1, Duration::from_secs(1));
    let stopping = server.tasks.stopping();
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                if warnings.try_take() {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        match server.admission.admit_login(peer.ip()) {
            Ok(permit) => {
                let id = format!("{:012x}", rand::random::<u64>() >> 16);
                // At the error level, so that the id is on every line whatever the log level.
                let span = tracing::error_span!("ssh", conn = %id, %peer);
                let serving = connection::serve(server.clone(), stream, peer, permit);
                server.tasks.spawn(serving.instrument(span));
            }
            Err(limit) => {
                if warnings.try_take() {
                    tracing::warn!(%peer, limit, "connection refused: a limit is reached");
                }
                // RFC 4253 section 4.2 allows lines before the version. `ssh -v` shows them.
                let line = format!("arq: the gateway is at its {limit}; try again shortly\r\n");
                let _ = socket2::SockRef::from(&stream).send(line.as_bytes());
            }
        }
    }
}
