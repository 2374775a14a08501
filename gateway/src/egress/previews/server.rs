//! Takes browsers' connections, from `preview_listen` or from `ssh -L`, and passes their requests in.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arq_wire::Address;
use futures_util::FutureExt;
use hyper::header::HOST;
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::{port, rewrite};
use crate::config::Limits;
use crate::egress::connection::Connection;
use crate::egress::grants::Grants;
use crate::egress::http::{self, ProxyError, Request, Response, Scope, Slot, Slots, Socket};
use crate::egress::policy::Basis;
use crate::egress::policy_source::PolicySource;
use crate::egress::traffic::{Running, Traffic, TrafficTable};
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::{Share, ShareGuard, Tasks};

/// The listener's connections, which anyone who can reach it may open.
const MAX_CONNECTIONS: usize = 1024;
/// The connections to one user's previews, and apart from those the user's `ssh -L` connections.
const MAX_PER_USER: usize = 256;
/// A sandbox that runs has no link for a moment after the gateway starts.
const RELINK_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const FORWARD_BUFFER: usize = 64 << 10;

/// A connection to the preview server from within the gateway.
pub type PreviewStream = DuplexStream;

pub struct PreviewServer {
    grants: Arc<Grants>,
    policies: Arc<PolicySource>,
    table: Arc<TrafficTable>,
    tasks: Tasks,
    header_timeout: Duration,
    idle_timeout: Duration,
    address: OnceLock<SocketAddr>,
    /// By owner. Requests to sandboxes with no link, whose owners are unknown, share `None`.
    connections: Share<Option<UserName>>,
    forwards: Share<UserName>,
}

impl PreviewServer {
    pub fn new(
        limits: &Limits,
        grants: Arc<Grants>,
        policies: Arc<PolicySource>,
        table: Arc<TrafficTable>,
        tasks: Tasks,
    ) -> Self {
        let share = MAX_PER_USER.max(limits.max_egress_connections.get());
        Self {
            grants,
            policies,
            table,
            tasks,
            header_timeout: limits.egress_header_timeout.0,
            idle_timeout: limits.egress_idle_timeout.0,
            address: OnceLock::new(),
            connections: Share::new(share),
            forwards: Share::new(share),
        }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.address.get().copied()
    }

    pub async fn accept_loop(self: &Arc<Self>, listener: TcpListener) {
        if let Ok(address) = listener.local_addr() {
            let _ = self.address.set(address);
            tracing::info!(%address, "serving previews");
        }
        let slots = Slots::new(MAX_CONNECTIONS);
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            let _ = socket.set_nodelay(true);
            let slot = slots.acquire().await;
            self.tasks
                .spawn_until_stopping(self.clone().serve(socket, slot));
        }
    }

    /// Serves a forward to the listener's address without going through the listener, so that it
    /// counts against its user's share and takes none of the listener's slots.
    pub async fn connect(
        self: &Arc<Self>,
        by: &UserName,
        address: &Address,
    ) -> Result<PreviewStream, Error> {
        if !self
            .address()
            .is_some_and(|listener| names(address, listener))
        {
            return Err(
                Error::denied("the login arq reaches only the preview listener")
                    .with_hint("`preview` prints the command"),
            );
        }
        let permit = self.forwards.try_acquire(by).ok_or_else(|| {
            Error::limit("you have too many connections to previews").with_hint("close some")
        })?;
        let (client, server) = tokio::io::duplex(FORWARD_BUFFER);
        let serving = self.clone().serve(server, Slots::new(1).acquire().await);
        self.tasks.spawn_until_stopping(async move {
            let _permit = permit;
            serving.await;
        });
        Ok(client)
    }

    async fn serve(self: Arc<Self>, socket: impl Socket, slot: Slot) {
        let scope = Scope::under(self.tasks.stopping());
        // Held past the request, since a client that never reads its answer keeps the connection.
        let owners_share = Mutex::new(None);
        // A refused request counts against no share, so its connection must not stay.
        let answer = |request| {
            self.answer(&scope, &owners_share, request)
                .map(|answer| Ok(answer.unwrap_or_else(ProxyError::into_last_response)))
        };
        let serving = http::serve(scope.watch(socket), self.header_timeout, &slot, answer);
        scope.run(self.idle_timeout, serving).await;
    }

    async fn answer(
        &self,
        scope: &Scope,
        owners_share: &Mutex<Option<ShareGuard>>,
        mut request: Request,
    ) -> Result<Response, ProxyError> {
        let unavailable = |why| ProxyError::new(StatusCode::SERVICE_UNAVAILABLE, why);
        let host = request
            .headers()
            .get(HOST)
            .and_then(|host| host.to_str().ok());
        let host = host.unwrap_or_default().to_ascii_lowercase();
        let token = host.split('.').next().unwrap_or_default().to_owned();
        let (sandbox, port) = self
            .grants
            .find_preview(&token)
            .filter(|_| request.method() != Method::CONNECT)
            .ok_or_else(|| ProxyError::new(StatusCode::NOT_FOUND, "there is no such preview"))?;
        let traffic = self.table.get_or_add(&sandbox);
        let running = self
            .wait_for_link(&traffic)
            .await
            .ok_or_else(|| unavailable("the sandbox is not running; log in to start it"))?;

        let policy = self.policies.current(&running.handle);
        let owner = policy.preview_owner().ok_or_else(|| {
            ProxyError::forbidden("the sandbox's owner may no longer use it, or forward its ports")
        })?;
        owners_share.lock().take();
        let share = self
            .connections
            .try_acquire(&Some(owner.clone()))
            .ok_or_else(|| {
                unavailable("the previews of the sandbox's owner have too many connections")
            })?;
        *owners_share.lock() = Some(share);
        let slot = timeout(self.header_timeout, traffic.inward.acquire())
            .await
            .map_err(|_| unavailable("the sandbox has too many open requests"))?;
        let connection = Connection {
            handle: running.handle,
            traffic,
            policies: self.policies.clone(),
            scope: scope.clone(),
        };
        let flow = connection.open_flow(Basis::Preview { port, token });
        let revoked = async move {
            let _held = slot;
            flow.revoked().await;
        };

        let server = port::connect(&running.link, port)
            .await
            .map_err(|why| ProxyError::unreachable(format!("port {port} in the sandbox"), why))?;
        rewrite::request(&mut request, &host, port)?;
        let mut response = http::forward(scope, request, server, revoked).await?;
        rewrite::response(&mut response, port);
        Ok(response)
    }

    /// `None` if the sandbox gets no link in time, or too many requests wait for one.
    async fn wait_for_link(&self, traffic: &Traffic) -> Option<Running> {
        if let Some(running) = traffic.running() {
            return Some(running);
        }
        let _waiting = self.connections.try_acquire(&None)?;
        timeout(RELINK_TIMEOUT, traffic.wait_until_running())
            .await
            .ok()
    }
}

/// Whether a client that forwards to `address` means the listener.
fn names(address: &Address, listener: SocketAddr) -> bool {
    let Address::Tcp { host, port } = address else {
        return false;
    };
    let is_loopback = ["localhost", "127.0.0.1", "::1"].contains(&host.as_str());
    *port == listener.port() && (is_loopback || *host == listener.ip().to_string())
}
