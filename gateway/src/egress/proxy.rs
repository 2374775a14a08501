//! Answers a sandbox's requests to its proxy port: CONNECT, plain HTTP, or a credential's route.

use std::sync::Arc;

use arq_wire::PROXY_PORT;
use http_body_util::Either;
use hyper::header::HOST;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::egress_state::{EgressState, Flow, FlowKind};
use super::http::{self, ProxyError, Request, Response, Socket};
use super::scope::Scope;
use super::{Egress, addresses, dial};
use crate::audit::SandboxRef;
use crate::model::hosts::{HTTPS, HostName, Target};
use crate::sandbox::SandboxHandle;
use serde_json::{Value, json};

const HTTP: u16 = 80;
const MAX_HELLO: usize = 64 << 10;

/// One connection from a sandbox. Which sandbox is known from the link that it came on.
#[derive(Clone)]
pub(super) struct ProxyConnection {
    pub egress: Arc<Egress>,
    pub egress_state: Arc<EgressState>,
    pub handle: SandboxHandle,
    pub scope: Scope,
}

impl ProxyConnection {
    pub async fn answer(&self, request: Request) -> Result<Response, ProxyError> {
        let own = |authority: &str| {
            ["127.0.0.1", "localhost"]
                .iter()
                .any(|host| authority == format!("{host}:{PROXY_PORT}"))
        };
        let Some(authority) = request.uri().authority().map(ToString::to_string) else {
            return self.credential(request).await;
        };
        match request.uri().scheme_str() {
            _ if request.method() == Method::CONNECT => self.connect(&authority, request).await,
            Some("http") if own(&authority) => self.credential(request).await,
            Some("http") => self.plain(&authority, request).await,
            _ => Err(ProxyError::new(
                StatusCode::BAD_REQUEST,
                "only http:// can be proxied; use CONNECT for the rest",
            )),
        }
    }

    pub fn record(&self, event: &'static str, fields: Value) {
        let subject = self
            .handle
            .owner()
            .map(|owner| SandboxRef::new(&self.handle.sandbox, owner));
        self.egress
            .audit
            .record_json(event, subject.as_ref(), fields);
    }

    /// Whether this sandbox may have another line in the log and the timeline.
    pub fn may_log(&self) -> bool {
        self.egress_state.may_log(|| {
            tracing::warn!("too many egress requests to log; some are left out");
            self.record("skipped", json!({ "reason": "too many egress requests" }));
        })
    }

    /// Counts and logs a decision.
    fn note(&self, host: &str, port: u16, refusal: Option<&str>) {
        self.egress_state.count(host, port, refusal.is_none());
        if self.may_log() {
            let host = format!("{host:.253}");
            self.record("egress", json!({ "host": host, "port": port, "allowed": refusal.is_none(), "reason": refusal }));
            match refusal {
                None => tracing::info!(host, port, "egress allowed"),
                Some(reason) => tracing::info!(host, port, reason, "egress refused"),
            }
        }
    }

    fn refuse(&self, host: &str, port: u16, why: String) -> ProxyError {
        let error = ProxyError::forbidden(why);
        self.note(host, port, Some(&error.why));
        error
    }

    fn unreachable(&self, target: &Target, error: &std::io::Error) -> ProxyError {
        if self.may_log() {
            self.record("egress", json!({ "host": target.host, "port": target.port, "allowed": true, "error": error.to_string() }));
            tracing::info!(host = &*target.host, port = target.port, %error, "egress failed");
        }
        ProxyError::unreachable(target, error)
    }

    /// The target of `request`, which its `Host` must name too.
    fn target(
        &self,
        authority: &str,
        default_port: u16,
        request: &Request,
    ) -> Result<Target, ProxyError> {
        let port = request.uri().port_u16().unwrap_or(default_port);
        let target = Target::parse(authority, default_port)
            .map_err(|why| self.refuse(request.uri().host().unwrap_or_default(), port, why))?;
        let assumed = if request.method() == Method::CONNECT {
            target.port
        } else {
            HTTP
        };
        let agrees = |host: &hyper::header::HeaderValue| {
            host.to_str()
                .is_ok_and(|host| Target::parse(host, assumed).as_ref() == Ok(&target))
        };
        if !request.headers().get_all(HOST).iter().all(agrees) {
            return Err(self.refuse(
                &target.host,
                port,
                format!("the Host header does not name {target}"),
            ));
        }
        Ok(target)
    }

    /// Connects to `target` if it is allowed. A name that is not is never looked up.
    async fn reach(&self, target: &Target) -> Result<(TcpStream, Flow), ProxyError> {
        let (config, name) = (self.egress.config.get(), &self.handle.sandbox.name);
        // Opened before the check, so that a revocation between the two still finds it.
        let flow = self.egress_state.open(
            &self.handle,
            FlowKind::Host(target.clone()),
            &self.scope.cancel,
        );
        let Some(settings) = config
            .profiles
            .get(&name.profile)
            .map(|profile| &profile.egress)
            .filter(|_| self.egress.allows(&self.handle, target))
        else {
            let approvals = config
                .profiles
                .get(&name.profile)
                .is_some_and(|profile| profile.egress.approvals);
            let who = if approvals {
                "its owner"
            } else {
                "an admin, who writes USER/ before the sandbox's name,"
            };
            let why = format!(
                "{target} is not allowed for this sandbox; {who} can run: ssh arq@{} allow {name} {target}",
                config.host_alias
            );
            return Err(self.refuse(&target.host, target.port, why));
        };
        let found = match settings.hosts.get(&target.host) {
            Some(pinned) => vec![*pinned],
            None => {
                let mut found = dial::resolve(&self.egress_state, &target.host)
                    .await
                    .map_err(|why| self.unreachable(target, &why))?;
                found.retain(|&address| addresses::is_public(address));
                found
            }
        };
        if found.is_empty() {
            let why = format!(
                "{target} has only private or special addresses; the operator can pin one in the profile's egress.hosts"
            );
            return Err(self.refuse(&target.host, target.port, why));
        }
        Ok((
            dial::connect(&found, target.port)
                .await
                .map_err(|why| self.unreachable(target, &why))?,
            flow,
        ))
    }

    async fn plain(&self, authority: &str, mut request: Request) -> Result<Response, ProxyError> {
        let target = self.target(authority, HTTP, &request)?;
        let (server, flow) = self.reach(&target).await?;
        self.note(&target.host, target.port, None);
        let host = if target.port == HTTP {
            target.host.to_string()
        } else {
            format!("{}:{}", &*target.host, target.port)
        };
        let path = request
            .uri()
            .query()
            .map_or(request.uri().path().to_owned(), |query| {
                format!("{}?{query}", request.uri().path())
            });
        http::rewrite_target(&mut request, &host, &path)?;
        http::forward(&self.scope, request, server, flow).await
    }

    async fn connect(&self, authority: &str, request: Request) -> Result<Response, ProxyError> {
        let target = self.target(authority, HTTPS, &request)?;
        let (mut server, flow) = self.reach(&target).await?;
        let this = self.clone();
        self.scope.spawn(async move {
            let _flow = flow;
            let mut client = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            if target.port == HTTPS {
                let hello = tokio::time::timeout(
                    this.egress.limits.egress_header_timeout.0,
                    read_hello(&mut client),
                )
                .await;
                let Some((bytes, _)) = hello
                    .ok()
                    .flatten()
                    .filter(|(_, name)| *name == target.host)
                else {
                    this.note(
                        &target.host,
                        target.port,
                        Some("the TLS server name is missing, or is another"),
                    );
                    return None;
                };
                server.write_all(&bytes).await.ok()?;
            }
            this.note(&target.host, target.port, None);
            http::relay(client, server).await;
            Some(())
        });
        Ok(Response::new(Either::Right("".into())))
    }
}

/// The bytes of a TLS ClientHello, and the server that it names. One address may serve many names.
async fn read_hello(client: &mut impl Socket) -> Option<(Vec<u8>, HostName)> {
    let (mut acceptor, mut bytes) = (
        rustls::server::Acceptor::default(),
        Vec::with_capacity(4096),
    );
    while bytes.len() < MAX_HELLO {
        let start = bytes.len();
        client
            .read_buf(&mut bytes)
            .await
            .ok()
            .filter(|&count| count > 0)?;
        let mut fresh = &bytes[start..];
        while !fresh.is_empty() {
            acceptor
                .read_tls(&mut fresh)
                .ok()
                .filter(|&count| count > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                let name = accepted.client_hello().server_name()?.parse().ok()?;
                return Some((bytes, name));
            }
        }
    }
    None
}
