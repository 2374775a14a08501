//! Answers a sandbox's requests to its proxy port: CONNECT, a whole URL, or a credential's route.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::PROXY_PORT;
use http_body_util::Either;
use hyper::header::{HOST, HeaderValue};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::connection::Connection;
use super::credentials::CredentialProxy;
use super::flows::Flow;
use super::forge::ForgeProxy;
use super::http::{self, ProxyError, Request, Response};
use super::policy::{Basis, Decision, Denial};
use super::record::HostAttempt;
use super::refusals;
use super::route::{Payload, Route, RouteError, Router};
use super::upstream::{self, ParentProxy, Resolver, TlsConnector};
use crate::inbox::{Inbox, Matter};
use crate::model::hosts::{HTTPS, Pattern, Target};

const HTTP: u16 = 80;

pub struct Proxy {
    pub resolver: Arc<Resolver>,
    pub tls: Arc<TlsConnector>,
    pub credentials: CredentialProxy,
    pub forges: ForgeProxy,
    pub inbox: Arc<Inbox>,
    /// How long a tunnel to port 443 may take to show what it carries.
    pub hello_timeout: Duration,
}

/// A connection to an allowed host, on which nothing has been sent yet.
struct Dialled {
    route: Route,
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
            Some("http") if self.forges.takes(connection, &request) => {
                self.forges.answer_git(connection, request).await
            }
            Some("http") => self.forward(connection, request).await,
            Some("https") => self.forward_with_tls(connection, request).await,
            _ => Err(ProxyError::new(
                StatusCode::BAD_REQUEST,
                "only http:// and https:// can be proxied; use CONNECT for the rest",
            )),
        }
    }

    async fn forward(
        &self,
        connection: &Connection,
        mut request: Request,
    ) -> Result<Response, ProxyError> {
        let target = target_of(connection, &request, HTTP)?;
        let Dialled {
            route,
            flow,
            attempt,
        } = self.dial(connection, &target, Payload::PlainHttp).await?;
        if route.parent.is_some()
            && request
                .method()
                .as_str()
                .to_ascii_uppercase()
                .starts_with("TRAC")
        {
            let why = "the upstream proxy would echo its password to a TRACE";
            attempt.refused(&Denial::Method, why);
            return Err(ProxyError::forbidden(why));
        }
        attempt.reached();
        let url = request.uri().clone();
        address_to(&mut request, &target, HTTP)?;
        if let Some(parent) = &route.parent {
            *request.uri_mut() = url;
            parent.authenticate(request.headers_mut());
        }
        let scope = &connection.scope;
        let response = http::forward(scope, request, route.server, flow.revoked()).await?;
        let status = response.status();
        // Squid's error pages can quote the request, with the password.
        let is_proxys_own = status == StatusCode::PROXY_AUTHENTICATION_REQUIRED
            || response.headers().contains_key("x-squid-error");
        if route.parent.is_some() && is_proxys_own {
            let refusal = ParentProxy::refusal(status);
            return Err(ProxyError::unreachable(&target, refusal));
        }
        Ok(response)
    }

    /// For clients that leave TLS to their proxy, as axios and BusyBox's `wget` do.
    async fn forward_with_tls(
        &self,
        connection: &Connection,
        mut request: Request,
    ) -> Result<Response, ProxyError> {
        let target = target_of(connection, &request, HTTPS)?;
        let Dialled {
            route,
            flow,
            attempt,
        } = self.dial(connection, &target, Payload::Opaque).await?;
        let securing = async {
            let owner = connection.handle.owner();
            let owner = owner.ok_or(std::io::ErrorKind::PermissionDenied)?;
            let server = route.server;
            self.tls.connect(owner, &target.host, None, server).await
        };
        let server = match securing.await {
            Ok(server) => server,
            Err(error) => {
                attempt.failed(&error);
                return Err(ProxyError::unreachable(&target, error));
            }
        };
        attempt.reached();
        address_to(&mut request, &target, HTTPS)?;
        http::forward(&connection.scope, request, server, flow.revoked()).await
    }

    async fn tunnel(
        &self,
        connection: &Connection,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let target = target_of(connection, &request, HTTPS)?;
        let Dialled {
            route,
            flow,
            attempt,
        } = self.dial(connection, &target, Payload::Opaque).await?;
        let mut server = route.server;
        let hello_timeout = self.hello_timeout;
        connection.scope.spawn_until(flow.revoked(), async move {
            let Ok(client) = hyper::upgrade::on(request).await else {
                return;
            };
            let mut client = TokioIo::new(client);
            if target.port == HTTPS {
                let passing = upstream::pass_hello(&mut client, &mut server, &target.host);
                if timeout(hello_timeout, passing).await != Ok(Some(())) {
                    return attempt.refused(
                        &Denial::ServerName,
                        "the TLS server name is missing, or is another",
                    );
                }
            }
            attempt.reached();
            http::relay(client, server).await;
        });
        Ok(Response::new(Either::Right("".into())))
    }

    /// Connects to `target` if it is allowed. A name that is not is never looked up.
    async fn dial(
        &self,
        connection: &Connection,
        target: &Target,
        payload: Payload,
    ) -> Result<Dialled, ProxyError> {
        let _busy = connection.handle.busy();
        let log = &connection.traffic.log;
        let policy = connection.policies.refreshed(&connection.handle).await;
        let attempt = match policy.decide_host(target) {
            Decision::Allow(rule) => {
                HostAttempt::begin(log, connection.handle.setup.as_ref(), target, &rule).await
            }
            Decision::Deny(denial) => {
                let refusal = refusals::of_host(&denial, target, &policy);
                log.host_refused(&target.host, target.port, &denial, &refusal.why);
                if let (Denial::NotListed, Some(sandbox)) = (denial, connection.sandbox())
                    && !policy.is_quiet(target)
                {
                    let host = Pattern::from(target.clone()).to_string();
                    self.inbox.add(&sandbox, Matter::Host { host });
                }
                return Err(refusal);
            }
        };
        let router = Router {
            resolver: &self.resolver,
            asker: (&connection.handle).into(),
            rules: &policy,
        };
        match router.connect(target, payload).await {
            Ok(route) => {
                let flow = connection.open_flow(Basis::Host {
                    target: target.clone(),
                    address: route.address,
                });
                Ok(Dialled {
                    route,
                    flow,
                    attempt,
                })
            }
            Err(RouteError::Denied(denial)) => {
                let refusal = refusals::of_host(&denial, target, &policy);
                attempt.refused(&denial, &refusal.why);
                Err(refusal)
            }
            Err(RouteError::Io(error)) => {
                attempt.failed(&error);
                Err(ProxyError::unreachable(target, error))
            }
        }
    }
}

/// Turns a request to a proxy into one to `target` itself.
fn address_to(request: &mut Request, target: &Target, default_port: u16) -> Result<(), ProxyError> {
    let mut authority = target.host.to_string();
    if target.port != default_port {
        authority += &format!(":{}", target.port);
    }
    let path = request.uri().path().to_owned();
    http::rewrite_target(request, &authority, &path)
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
        _ => default_port,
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
