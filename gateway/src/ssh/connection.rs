//! Owns one connection from accept to close, and holds it to its deadline and its key.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::admission::PreAuthPermit;
use super::handler::Handler;
use super::login::{Login, Verdict};
use super::peer::disconnect;
use super::server::Server;
use super::socket::Socket;
use crate::model::error::Error;

/// How long a client has to read why it is being disconnected.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Time for an attached terminal to have its modes reset first.
const DISCONNECT_GRACE: Duration = Duration::from_millis(200);

pub async fn serve(
    server: Arc<Server>,
    stream: TcpStream,
    peer: SocketAddr,
    permit: PreAuthPermit,
) {
    let verdict = Arc::new(Verdict::new());
    let ended = run(&server, stream, peer, permit, &verdict).await;
    let reason = ended.unwrap_or_else(|error| error.to_string());
    if has_logged_in(&verdict) {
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
    permit: PreAuthPermit,
    verdict: &Arc<Verdict>,
) -> Result<String, russh::Error> {
    let deadline = Instant::now() + server.limits.login_timeout.0;
    let stopping = server.tasks.stopping();
    let login = Login::new(
        server.clone(),
        peer,
        stream.local_addr()?,
        permit,
        verdict.clone(),
    );
    let handler = Handler::new(server.clone(), login);
    let socket = Socket::new(stream, server.limits.keepalive_interval.0)?;
    let starting = russh::server::start_stream(server.protocol.clone(), socket.clone(), handler);
    let (handle, session) = tokio::select! {
        started = starting => started?,
        () = sleep_until(deadline) => return Ok(too_slow().to_string()),
        () = stopping.cancelled() => return Ok(shutting_down().to_string()),
    };
    // Dropping this drops the handler, which tells every channel that its client is gone.
    let mut session = pin!(session);
    let unwelcome = async {
        match timeout_at(deadline, verdict.wait()).await {
            Err(_) => too_slow(),
            Ok(Err(no_room)) => no_room.clone(),
            Ok(Ok(identity)) => identity.follow(server.services.keys.subscribe()).await,
        }
    };
    let why = tokio::select! {
        ended = &mut session => return ended.map(|()| "the client left".into()),
        () = socket.broken() => return Ok("the connection broke".into()),
        why = unwelcome => why,
        () = stopping.cancelled() => shutting_down(),
    };
    let has_left = has_logged_in(verdict) && timeout(DISCONNECT_GRACE, &mut session).await.is_ok();
    if !has_left {
        let disconnecting = async { tokio::join!(disconnect(&handle, &why), session) };
        let _ = timeout(DISCONNECT_TIMEOUT, disconnecting).await;
    }
    Ok(why.to_string())
}

fn has_logged_in(verdict: &Verdict) -> bool {
    matches!(verdict.get(), Some(Ok(_)))
}

fn too_slow() -> Error {
    Error::limit("the login took too long")
}

fn shutting_down() -> Error {
    Error::unavailable("the gateway is shutting down")
}
