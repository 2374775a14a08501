//! Posts to a user's webhook, under `[notify]` and the rules for addresses that sandboxes have.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONNECTION, CONTENT_TYPE, HOST};
use hyper::{StatusCode, Uri};
use hyper_util::rt::TokioIo;

use super::http::Socket;
use super::policy::Denial;
use super::route::{AddressRules, Payload, RouteError, Router};
use super::upstream::{Asker, Resolver, TlsConnector};
use crate::config::Config;
use crate::model::error::Error;
use crate::model::hosts::{HTTP, HTTPS, HostName, Target};
use crate::model::names::UserName;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_URL: usize = 2048;

/// A URL that `[notify] allow` lists. No `Debug`: it is a secret, and no error repeats more than its host.
pub struct Webhook {
    url: Uri,
    target: Target,
    is_tls: bool,
}

struct Rules<'a>(&'a Config);

impl Rules<'_> {
    /// Whether the operator has named the host, and not only let it in through `*`.
    fn names(&self, target: &Target) -> bool {
        let mut allow = self.0.notify.allow.iter();
        allow.any(|it| !it.is_any_host() && it.allows(target))
    }
}

impl AddressRules for Rules<'_> {
    fn config(&self) -> &Config {
        self.0
    }

    fn pin(&self, host: &HostName) -> Option<IpAddr> {
        self.0.notify.hosts.get(host).copied()
    }

    fn check_unresolved(&self, target: &Target) -> Result<(), Denial> {
        self.names(target).then_some(()).ok_or(Denial::Unresolved)
    }
}

impl Webhook {
    pub fn checked(url: &str, config: &Config) -> Result<Self, Error> {
        let malformed = || {
            Error::invalid("that is not a webhook's URL")
                .with_hint("write it like https://hooks.example.com/PATH, with no user or password")
        };
        let url: Uri = url.trim().parse().map_err(|_| malformed())?;
        let (is_tls, usual_port) = match url.scheme_str() {
            Some("https") => (true, HTTPS),
            Some("http") => (false, HTTP),
            _ => return Err(malformed()),
        };
        let authority = url.authority().filter(|_| url.to_string().len() <= MAX_URL);
        let authority = authority.ok_or_else(malformed)?.as_str();
        let target = Target::parse(authority, usual_port).map_err(|_| malformed())?;
        let rules = Rules(config);
        let bare = Target {
            host: target.host.clone(),
            port: HTTPS,
        };
        let is_listed = match is_tls {
            true => config.notify.allow.iter().any(|it| it.allows(&target)),
            false => rules.names(&target) || (target.port == HTTP && rules.names(&bare)),
        };
        if !is_listed {
            let listed = Vec::from_iter(config.notify.allow.iter().map(ToString::to_string));
            let hint = match listed.join(" ").as_str() {
                "" => "ask the gateway's operator to set it".into(),
                listed => format!("it has: {listed}"),
            };
            return Err(Error::denied("the URL's host is not in `[notify] allow`").with_hint(hint));
        }
        Ok(Self {
            url,
            target,
            is_tls,
        })
    }

    pub fn host(&self) -> &HostName {
        &self.target.host
    }
}

pub struct Poster {
    pub(super) resolver: Arc<Resolver>,
    pub(super) tls: Arc<TlsConnector>,
}

impl Poster {
    /// Returns the reply's status, and follows no redirect. Only an `unavailable` error may pass.
    pub async fn post(
        &self,
        config: &Config,
        user: &UserName,
        webhook: &Webhook,
        content_type: &str,
        body: String,
    ) -> Result<StatusCode, Error> {
        let posting = self.try_post(config, user, webhook, content_type, body);
        let posted = tokio::time::timeout(TIMEOUT, posting).await;
        let host = &**webhook.host();
        posted
            .unwrap_or_else(|late| Err(io::Error::from(late).into()))
            .map_err(|error| match error {
                RouteError::Io(error) => {
                    Error::unavailable(format!("cannot reach {host} ({error})"))
                }
                RouteError::Denied(denial) => {
                    Error::denied(format!("the address of {host} is refused ({denial})"))
                        .with_hint("the operator can pin it in `[notify] hosts`")
                }
            })
    }

    async fn try_post(
        &self,
        config: &Config,
        user: &UserName,
        Webhook {
            url,
            target,
            is_tls,
        }: &Webhook,
        content_type: &str,
        body: String,
    ) -> Result<StatusCode, RouteError> {
        let router = Router {
            resolver: &self.resolver,
            asker: Asker::user(user),
            rules: &Rules(config),
        };
        let payload = if *is_tls {
            Payload::Opaque
        } else {
            Payload::PlainHttp
        };
        let route = router.connect(target, payload).await?;
        let mut server: Box<dyn Socket> = route.server;
        if *is_tls {
            server = Box::new(self.tls.connect(user, &target.host, None, server).await?);
        }
        let mut request = hyper::Request::post(url.path_and_query().map_or("/", |it| it.as_str()))
            .header(HOST, url.authority().map_or("", |it| it.as_str()))
            .header(CONTENT_TYPE, content_type)
            .header(CONNECTION, "close")
            .body(Full::new(Bytes::from(body)))
            .map_err(io::Error::other)?;
        if let Some(parent) = &route.parent {
            *request.uri_mut() = url.clone();
            parent.authenticate(request.headers_mut());
        }
        let greeting = hyper::client::conn::http1::handshake(TokioIo::new(server));
        let (mut sender, connection) = greeting.await.map_err(io::Error::other)?;
        let driving = async {
            let _ = connection.await;
            std::future::pending().await
        };
        tokio::select! {
            response = sender.send_request(request) => Ok(response.map_err(io::Error::other)?.status()),
            never = driving => never,
        }
    }
}
