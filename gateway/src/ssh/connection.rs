//! Owns one connection from accept to close, and holds it to its deadlines.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use russh::Disconnect;
use tokio::net::TcpStream;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::Server;
use super::admission::{ConnectionPermit, PreAuthPermit};
use super::handler::Handler;
use super::login::Login;
use super::socket::Socket;
use crate::auth::Principal;

/// How long a client has to read why it is being disconnected.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Time for an attached terminal to have its modes reset first.
const DISCONNECT_GRACE: Duration = Duration::from_millis(200);

pub async fn serve(
    server: Arc<Server>,
    stream: TcpStream,
    peer: SocketAddr,
    permits: (ConnectionPermit, PreAuthPermit),
) {
    let (_connection, pre_auth) = permits;
    let logged_in = Arc::new(SetOnce::new());
    let login = Login::new(server.clone(), peer, pre_auth, logged_in.clone());
    let reason = run(&server, stream, peer, login, &logged_in)
        .await
        .unwrap_or_else(|error| error.to_string());
    if logged_in.initialized() {
        tracing::info!(reason, "disconnected");
    } else {
        tracing::debug!(reason, "disconnected before login");
    }
}

/// Returns why the connection ended.
async fn run(
    server: &Arc<Server>,
    stream: TcpStream,
    peer: SocketAddr,
    login: Login,
    logged_in: &SetOnce<Principal>,
) -> Result<String, russh::Error> {
    const TOO_SLOW: &str = "the login took too long";
    const STOPPING: &str = "the gateway is shutting down";
    let deadline = Instant::now() + server.limits.login_timeout.0;
    let handler = Handler::new(server.clone(), login, peer, stream.local_addr()?);
    let socket = Socket::new(stream, server.limits.keepalive_interval.0)?;
    let (handle, session) = tokio::select! {
        started = russh::server::start_stream(server.protocol.clone(), socket.clone(), handler) => started?,
        () = sleep_until(deadline) => return Ok(TOO_SLOW.into()),
        () = server.stopping.cancelled() => return Ok(STOPPING.into()),
    };
    // Dropping this drops the handler, which tells every channel that its client is gone.
    let mut session = pin!(session);
    let unwelcome = async {
        let Ok(principal) = timeout_at(deadline, logged_in.wait()).await else {
            return TOO_SLOW;
        };
        server.revoked(principal).await;
        "your key or user has been removed from this gateway; ask its operator"
    };
    let reason = tokio::select! {
        ended = &mut session => return ended.map(|()| "the client left".into()),
        () = socket.broken() => return Ok("the connection broke".into()),
        reason = unwelcome => reason,
        () = server.stopping.cancelled() => STOPPING,
    };
    if reason == STOPPING && timeout(DISCONNECT_GRACE, &mut session).await.is_ok() {
        return Ok(reason.into());
    }
    let disconnecting = handle.disconnect(
        Disconnect::ByApplication,
        format!("arq: {reason}"),
        String::new(),
    );
    let _ = timeout(DISCONNECT_TIMEOUT, async {
        tokio::join!(disconnecting, session)
    })
    .await;
    Ok(reason.into())
}
