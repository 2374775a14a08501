//! Serves a sandbox's web server at a host name that starts with a random token.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Address, Duplex, PROXY_PORT, Request as Call};
use hyper::header::{HOST, HeaderValue, LOCATION, ORIGIN, REFERER, REFERRER_POLICY};
use hyper::{Method, StatusCode};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::egress_state::FlowKind;
use super::http::{self, ProxyError, Request, Response};
use super::scope::Scope;
use super::{Egress, GrantScope};
use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::model::error::{Error, failure};
use crate::model::names::{SandboxId, UserName};

/// A connection to the preview server.
pub type PreviewStream = TcpStream;

const MAX_CONNECTIONS: usize = 1024;
const MAX_PREVIEWS: usize = 16;
/// A sandbox that runs has no link for a moment after the gateway starts.
const RELINKING: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(100);

async fn reach(link: &Link, port: u16) -> Result<Duplex, Error> {
    Ok(Duplex::new(
        link.request(&Call::Connect(Address::Tcp {
            host: "localhost".into(),
            port,
        }))
        .await?,
    ))
}

impl Egress {
    /// Waits until `port` listens inside the sandbox, and returns the URL for it.
    pub async fn open_preview(
        &self,
        _by: &UserName,
        sandbox: &SandboxMeta,
        port: u16,
        wait: Duration,
    ) -> Result<String, Error> {
        let (name, egress_state) = (&sandbox.name, self.egress_state(&sandbox.id));
        let listener = self.preview_address().ok_or_else(|| {
            failure!("previews are off; ask the operator to set `preview_listen` to a free port")
        })?;
        if port == PROXY_PORT {
            return Err(failure!(
                "port {PROXY_PORT} is the sandbox's proxy, which adds your secrets; it cannot be previewed"
            ));
        }
        let listens = async {
            loop {
                if let Ok(mut probe) = reach(&egress_state.linked().await.1, port).await {
                    return tokio::io::AsyncWriteExt::shutdown(&mut probe).await;
                }
                sleep(RETRY).await;
            }
        };
        let _ = timeout(wait, listens).await.map_err(|_| failure!("nothing listens on port {port} in {name}; start the server, or allow more time with --wait"))?;
        let token = self
            .grants
            .change(&GrantScope::Sandbox(sandbox.id.clone()), |record| {
                if record.previews.len() >= MAX_PREVIEWS && !record.previews.contains_key(&port) {
                    return Err(failure!(
                        "{name} has {MAX_PREVIEWS} previews; end one with --close"
                    ));
                }
                Ok(record
                    .previews
                    .entry(port)
                    .or_insert_with(|| format!("{:032x}", rand::random::<u128>()))
                    .clone())
            })?;
        Ok(match &self.config.get().preview_url {
            Some(url) => url.0.replace("{token}", &token),
            None => format!("http://{token}.localhost:{}/", listener.port()),
        })
    }

    pub async fn close_preview(
        &self,
        _by: &UserName,
        sandbox: &SandboxId,
        port: u16,
    ) -> Result<(), Error> {
        self.grants
            .change(&GrantScope::Sandbox(sandbox.clone()), |record| {
                record
                    .previews
                    .remove(&port)
                    .ok_or_else(|| failure!("port {port} has no preview"))
            })?;
        self.egress_state(sandbox)
            .cancel(|kind| *kind == FlowKind::Preview(port));
        Ok(())
    }

    /// Connects to the preview listener, if `address` names it.
    pub async fn connect_to_previews(
        &self,
        _by: &UserName,
        address: &Address,
    ) -> Result<PreviewStream, Error> {
        let names = |listener: &SocketAddr| match address {
            Address::Tcp { host, port } => {
                *port == listener.port()
                    && ["localhost", "127.0.0.1", "::1", &listener.ip().to_string()]
                        .contains(&&**host)
            }
            Address::Unix { .. } => false,
        };
        let listener = self.preview_address().filter(names).ok_or_else(|| {
            failure!(
                "the login arq reaches only the preview listener; `preview` prints the command"
            )
        })?;
        let socket = TcpStream::connect(listener)
            .await
            .map_err(Error::internal)?;
        socket
            .set_nodelay(true)
            .map(|()| socket)
            .map_err(Error::internal)
    }

    pub async fn serve_previews(self: Arc<Self>, listener: TcpListener) {
        if let Ok(address) = listener.local_addr() {
            tracing::info!(%address, "serving previews");
            let _ = self.previews_at.set(address);
        }
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(RETRY).await;
                continue;
            };
            let this = self.clone();
            tokio::spawn(async move {
                let (_permit, _, scope) = (permit, socket.set_nodelay(true), Scope::new());
                let serving = http::serve(
                    scope.watch(socket),
                    this.limits.egress_header_timeout.0,
                    |request| this.preview(&scope, request),
                );
                scope.run(this.limits.egress_idle_timeout.0, serving).await;
            });
        }
    }

    async fn preview(&self, scope: &Scope, mut request: Request) -> Result<Response, ProxyError> {
        let host = request
            .headers()
            .get(HOST)
            .and_then(|host| host.to_str().ok())
            .unwrap_or_default()
            .to_ascii_lowercase();
        let found = self
            .grants
            .preview(host.split('.').next().unwrap_or_default())
            .filter(|_| request.method() != Method::CONNECT);
        let (sandbox, port) = found
            .ok_or_else(|| ProxyError::new(StatusCode::NOT_FOUND, "there is no such preview"))?;
        let egress_state = self.egress_state(&sandbox);
        let running = timeout(RELINKING, egress_state.linked()).await.ok();
        let (handle, link) = running.ok_or_else(|| {
            ProxyError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the sandbox is not running; log in to start it",
            )
        })?;
        if super::profile_of(&self.config.get(), &handle).is_none() {
            return Err(ProxyError::forbidden(
                "the sandbox's owner may no longer use it",
            ));
        }
        let permit = timeout(
            self.limits.egress_header_timeout.0,
            egress_state.inward.clone().acquire_owned(),
        )
        .await;
        let permit = permit.map_err(|_| {
            ProxyError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the sandbox has too many open requests",
            )
        })?;
        let flow = egress_state.open(&handle, FlowKind::Preview(port), &scope.cancel);
        let server = reach(&link, port)
            .await
            .map_err(|why| ProxyError::unreachable(format!("port {port} in the sandbox"), why))?;

        // Development servers refuse other hosts and origins than their own.
        let (own, path) = (
            format!("localhost:{port}"),
            request
                .uri()
                .path_and_query()
                .map_or("/".into(), ToString::to_string),
        );
        http::rewrite_target(&mut request, &own, &path)?;
        request.headers_mut().remove(REFERER);
        if let (Some(origin), Ok(own)) = (
            request.headers_mut().get_mut(ORIGIN),
            HeaderValue::try_from(format!("http://{own}")),
        ) && origin.to_str().is_ok_and(|origin| {
            origin
                .split_once("://")
                .is_some_and(|(_, from)| from == host)
        }) {
            *origin = own;
        }
        let mut response = http::forward(scope, request, server, (permit, flow)).await?;
        let headers = response.headers_mut();
        headers.insert(REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
        let path_of = |location: &HeaderValue| {
            format!(
                "/{}",
                location
                    .to_str()
                    .ok()?
                    .strip_prefix(&format!("http://{own}/"))?
                    .trim_start_matches('/')
            )
            .try_into()
            .ok()
        };
        if let Some(path) = headers.get(LOCATION).and_then(path_of) {
            headers.insert(LOCATION, path);
        }
        Ok(response)
    }
}
