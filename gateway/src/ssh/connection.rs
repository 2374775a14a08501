//! Owns one connection from accept to close, and holds it to its deadline and its key.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use russh::server::Handle;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::admission::PreAuthPermit;
use super::handler::Handler;
use super::login::{Login, Verdict};
use super::peer::disconnect;
use super::server::Server;
use super::socket::Socket;
use crate::auth::Identity;
use crate::model::error::Error;
use crate::runtime::Step;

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
    let began = std::time::Instant::now();
    match log_in(&server, stream, peer, permit).await {
        Ok(Outcome::LoggedIn(connection, identity)) => {
            Step::Login.took_since(began);
            let (tasks, user) = (server.tasks.clone(), identity.user().clone());
            tasks.spawn_for(Some(&user), async move {
                connection.socket.move_here();
                let unwelcome = identity.follow(server.services.keys.subscribe());
                let reason = connection.serve_until(&server, unwelcome).await;
                tracing::info!(reason, "disconnected");
            });
        }
        Ok(Outcome::Ended(reason)) => tracing::debug!(reason, "disconnected before login"),
        Err(error) => tracing::debug!(reason = error.to_string(), "disconnected before login"),
    }
}

struct Connection {
    socket: Socket,
    handle: Handle,
    /// Dropping this drops the handler, which tells every channel that its client is gone.
    session: BoxFuture<'static, Result<(), russh::Error>>,
}

enum Outcome {
    LoggedIn(Connection, Identity),
    /// With the reason.
    Ended(String),
}

async fn log_in(
    server: &Arc<Server>,
    stream: TcpStream,
    peer: SocketAddr,
    permit: PreAuthPermit,
) -> Result<Outcome, russh::Error> {
    let deadline = Instant::now() + server.limits.login_timeout.0;
    let stopping = server.tasks.stopping();
    let verdict = Arc::new(Verdict::new());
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
        () = sleep_until(deadline) => return Ok(Outcome::Ended(too_slow().to_string())),
        () = stopping.cancelled() => return Ok(Outcome::Ended(shutting_down().to_string())),
    };
    let mut connection = Connection {
        socket,
        handle,
        session: Box::pin(session),
    };
    let why = tokio::select! {
        reason = connection.ended() => return Ok(Outcome::Ended(reason)),
        verdict = timeout_at(deadline, verdict.wait()) => match verdict {
            Ok(Ok(identity)) => return Ok(Outcome::LoggedIn(connection, identity.clone())),
            Ok(Err(no_room)) => no_room.clone(),
            Err(_) => too_slow(),
        },
        () = stopping.cancelled() => shutting_down(),
    };
    connection.disconnect(&why).await;
    Ok(Outcome::Ended(why.to_string()))
}

impl Connection {
    /// Moves the connection's bytes, and returns why it ended.
    async fn ended(&mut self) -> String {
        tokio::select! {
            biased;
            ended = &mut self.session => match ended {
                Ok(()) => "the client left".into(),
                Err(error) => error.to_string(),
            },
            () = self.socket.broken() => "the connection broke".into(),
        }
    }

    /// Returns why it ended.
    async fn serve_until(
        mut self,
        server: &Server,
        unwelcome: impl Future<Output = Error>,
    ) -> String {
        let why = tokio::select! {
            reason = self.ended() => return reason,
            why = unwelcome => why,
            () = server.tasks.stopping().cancelled() => shutting_down(),
        };
        if timeout(DISCONNECT_GRACE, &mut self.session).await.is_err() {
            self.disconnect(&why).await;
        }
        why.to_string()
    }

    async fn disconnect(self, why: &Error) {
        let disconnecting = async { tokio::join!(disconnect(&self.handle, why), self.session) };
        let _ = timeout(DISCONNECT_TIMEOUT, disconnecting).await;
    }
}

fn too_slow() -> Error {
    Error::limit("the login took too long")
}

fn shutting_down() -> Error {
    Error::unavailable("the gateway is shutting down")
}
