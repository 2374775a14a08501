//! Answers a sandbox's requests to its proxy port: CONNECT, plain HTTP, or a credential's route.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::PROXY_PORT;
use http_body_util::Either;
use hyper::header::{HOST, HeaderValue};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::connection::Connection;
use super::credentials::CredentialProxy;
use super::flows::Flow;
use super::http::{self, ProxyError, Request, Response};
use super::policy::{Basis, Decision, Denial, Policy};
use super::record::HostAttempt;
use super::refusals;
use super::upstream::{self, Resolver};
use crate::model::hosts::{HTTPS, Target};

const HTTP: u16 = 80;

pub struct Proxy {
    pub resolver: Arc<Resolver>,
    pub credentials: CredentialProxy,
    /// How long a tunnel to port 443 may take to send its TLS ClientHello.
    pub hello_timeout: Duration,
}

/// A connection to an allowed host, on which nothing has been sent yet.
struct Dialled {
    server: TcpStream,
    flow: Flow,
    attempt: HostAttempt,
}

impl Proxy {
    pub async fn answer(
        &self,
        connection: &Connection,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let Some(authority) = request.uri().authority() else {
            return self.credentials.answer(connection, request).await;
        };
        let is_own = matches!(authority.host(), "127.0.0.1" | "localhost")
            && authority.port_u16() == Some(PROXY_PORT);
        match request.uri().scheme_str() {
            _ if request.method() == Method::CONNECT => self.tunnel(connection, request).await,
            Some("http") if is_own => self.credentials.answer(connection, request).await,
            Some("http") => self.forward(connection, request).await,
            _ => Err(ProxyError::new(
                StatusCode::BAD_REQUEST,
                "only http:// can be proxied; use CONNECT for the rest",
            )),
        }
    }

    async fn forward(
        &self,
        connection: &Connection,
        mut request: Request,
    ) -> Result<Response, ProxyError> {
        let target = target_of(connection, &request, HTTP)?;
        let dialled = self.dial(connection, &target).await?;
        dialled.attempt.reached();
        let authority = match target.port {
            HTTP => target.host.to_string(),
            port => format!("{}:{port}", &*target.host),
        };
        let path = request.uri().path().to_owned();
        http::rewrite_target(&mut request, &authority, &path)?;
        http::forward(
            &connection.scope,
            request,
            dialled.server,
            dialled.flow.revoked(),
        )
        .await
    }

    async fn tunnel(
        &self,
        connection: &Connection,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let target = target_of(connection, &request, HTTPS)?;
        let Dialled {
            mut server,
            flow,
            attempt,
        } = self.dial(connection, &target).await?;
        let hello_timeout = self.hello_timeout;
        connection.scope.spawn_until(flow.revoked(), async move {
            let Ok(client) = hyper::upgrade::on(request).await else {
                return;
            };
            let mut client = TokioIo::new(client);
            let mut first_bytes = Vec::new();
            // One address may serve many names, so TLS must ask for the one that was allowed.
            if target.port == HTTPS {
                match timeout(hello_timeout, upstream::read_hello(&mut client)).await {
                    Ok(Some(hello)) if hello.server_name == target.host => {
                        first_bytes = hello.bytes
                    }
                    _ => {
                        return attempt.refused(
                            &Denial::ServerName,
                            "the TLS server name is missing, or is another",
                        );
                    }
                }
            }
            attempt.reached();
            if server.write_all(&first_bytes).await.is_ok() {
                drop(first_bytes);
                http::relay(client, server).await;
            }
        });
        Ok(Response::new(Either::Right("".into())))
    }

    /// Connects to `target` if it is allowed. A name that is not is never looked up.
    async fn dial(&self, connection: &Connection, target: &Target) -> Result<Dialled, ProxyError> {
        let _busy = connection.handle.busy();
        let log = &connection.traffic.log;
        let policy = connection.policies.refreshed(&connection.handle).await;
        let attempt = match policy.decide_host(target) {
            Decision::Allow(rule) => HostAttempt::begin(log, target, &rule).await,
            Decision::Deny(denial) => {
                let refusal = refusals::of_host(&denial, target, &policy);
                log.host_refused(&target.host, target.port, &denial, &refusal.why);
                return Err(refusal);
            }
        };
        match self.connect(connection, &policy, target).await {
            Ok((server, address)) => {
                let target = target.clone();
                let flow = connection.open_flow(Basis::Host { target, address });
                Ok(Dialled {
                    server,
                    flow,
                    attempt,
                })
            }
            Err(ConnectError::Denied(denial)) => {
                let refusal = refusals::of_host(&denial, target, &policy);
                attempt.refused(&denial, &refusal.why);
                Err(refusal)
            }
            Err(ConnectError::Io(error)) => {
                attempt.failed(&error);
                Err(ProxyError::unreachable(target, error))
            }
        }
    }

    /// Resolves the name once, and connects to the very addresses that were checked.
    async fn connect(
        &self,
        connection: &Connection,
        policy: &Policy,
        target: &Target,
    ) -> Result<(TcpStream, IpAddr), ConnectError> {
        let found = match policy.pin(&target.host) {
            Some(pinned) => vec![pinned],
            None => {
                self.resolver
                    .resolve(&connection.handle, &target.host)
                    .await?
            }
        };
        let mut allowed = Vec::new();
        let mut last_denial = None;
        for address in found {
            match policy.check_address(&target.host, address) {
                Ok(()) => allowed.push(address),
                Err(denial) => last_denial = Some(denial),
            }
        }
        match last_denial {
            Some(denial) if allowed.is_empty() => Err(ConnectError::Denied(denial)),
            _ => Ok(upstream::connect(&allowed, target.port).await?),
        }
    }
}

enum ConnectError {
    Denied(Denial),
    Io(std::io::Error),
}

impl From<std::io::Error> for ConnectError {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

/// The target of `request`, which its `Host` must name too. A refusal is recorded.
fn target_of(
    connection: &Connection,
    request: &Request,
    default_port: u16,
) -> Result<Target, ProxyError> {
    let uri = request.uri();
    let refuse = |host: &str, why: String| {
        let refusal = ProxyError::forbidden(why);
        let port = uri.port_u16().unwrap_or(default_port);
        connection
            .traffic
            .log
            .host_refused(host, port, &Denial::Malformed, &refusal.why);
        refusal
    };
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    let target = Target::parse(authority, default_port)
        .map_err(|why| refuse(uri.host().unwrap_or_default(), why))?;
    // Some clients leave the port out of a CONNECT's `Host`.
    let implied_port = match *request.method() {
        Method::CONNECT => target.port,
        _ => HTTP,
    };
    let agrees = |host: &HeaderValue| {
        host.to_str()
            .is_ok_and(|host| Target::parse(host, implied_port).as_ref() == Ok(&target))
    };
    if !request.headers().get_all(HOST).iter().all(agrees) {
        return Err(refuse(
            &target.host,
            format!("the Host header does not name {target}"),
        ));
    }
    Ok(target)
}
