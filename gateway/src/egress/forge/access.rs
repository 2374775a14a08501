//! One user's access to one repository: its URLs, the token for it, and connections to its forge.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, Forge, ForgeKind, Upstream};
use crate::egress::http::Socket;
use crate::egress::policy::Denial;
use crate::egress::route::{AddressRules, Payload, RouteError, Router};
use crate::egress::upstream::{self, Asker, Resolver, TlsConnector};
use crate::model::error::Error;
use crate::model::hosts::{HTTPS, HostName, Target};
use crate::model::names::{ProfileName, UserName};
use crate::model::repository::Repository;
use crate::store::secrets::{OperatorsSecret, Secret, Secrets, Source};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The most bytes of a reply that is read whole.
const MAX_REPLY: usize = 8 << 20;

#[derive(Clone)]
pub struct ForgeClient {
    pub(in crate::egress) secrets: Secrets,
    pub(in crate::egress) resolver: Arc<Resolver>,
    pub(in crate::egress) tls: Arc<TlsConnector>,
}

pub struct Access {
    client: ForgeClient,
    pub(super) asker: Asker,
    pub(super) config: Arc<Config>,
    pub(super) owner: UserName,
    pub(super) forge: Forge,
    pub(super) repository: Repository,
    pub(super) token: Option<(Secret, Source)>,
}

impl ForgeClient {
    /// Fails unless `profile` has the repository's forge. Having no token is no failure.
    pub async fn access(
        &self,
        config: &Arc<Config>,
        owner: &UserName,
        profile: &ProfileName,
        repository: &Repository,
    ) -> Result<Access, Error> {
        let forge = config.forge_for(profile, &repository.forge)?;
        let operators = match forge.shares_token_for(&repository.path) {
            true => OperatorsSecret {
                file: forge.secret_file.clone(),
                variable: forge.secret_env.clone(),
            },
            false => OperatorsSecret::default(),
        };
        let finding = (self.secrets).find(owner, &repository.forge, operators, &config.host_alias);
        Ok(Access {
            token: finding.await?,
            client: self.clone(),
            asker: Asker::user(owner),
            config: config.clone(),
            owner: owner.clone(),
            forge: forge.clone(),
            repository: repository.clone(),
        })
    }
}

/// The server of `url`. Without TLS that can only be on loopback.
fn origin_of(url: &Uri) -> Result<Upstream, Error> {
    let scheme = url.scheme_str().unwrap_or_default();
    let origin = format!(
        "{scheme}://{}",
        url.authority().map_or("", |it| it.as_str())
    );
    origin
        .try_into()
        .map_err(|_| Error::denied("the forge gave a link that is not https://"))
}

pub fn malformed(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the request is malformed ({why})"))
}

impl Access {
    /// Cancelled when the owner removes or replaces their token.
    pub(super) fn token_removed(&self) -> CancellationToken {
        match &self.token {
            Some((_, Source::Own(removed))) => removed.clone(),
            _ => CancellationToken::new(),
        }
    }

    pub(super) fn git_authorization(&self) -> Option<HeaderValue> {
        let user = match self.forge.kind {
            ForgeKind::Github => "x-access-token",
            ForgeKind::Gitlab => "oauth2",
            ForgeKind::Gitea | ForgeKind::Git => "git",
        };
        self.token.as_ref()?.0.basic_header(user)
    }

    /// A request for `rest` beneath the repository's git URL.
    pub(super) fn git_request(&self, method: Method, rest: &str) -> Builder {
        let url = self.forge.clone_url(&self.repository) + rest;
        authorized(
            Request::builder().method(method).uri(url),
            self.git_authorization(),
        )
    }

    pub(super) fn api_request(&self, method: Method, url: String) -> Builder {
        let token = self.token.as_ref().and_then(|it| it.0.bearer_header());
        authorized(Request::builder().method(method).uri(url), token)
    }

    /// Whether `url` is on one of the servers that the operator named.
    pub(super) fn is_own(&self, url: &Uri) -> bool {
        let own = [self.forge.url.clone(), self.forge.api()];
        origin_of(url).is_ok_and(|it| own.iter().any(|own| own.has_origin_of(&it)))
    }

    /// Connects to the server of the request's URL, and readdresses the request to that.
    pub(super) async fn dial<B>(&self, request: &mut Request<B>) -> Result<Box<dyn Socket>, Error> {
        let url = request.uri().clone();
        let origin = origin_of(&url)?;
        let host = HeaderValue::try_from(&origin.authority).map_err(malformed)?;
        request.headers_mut().insert(HOST, host);
        let agent = HeaderValue::from_static("arq-gateway");
        request.headers_mut().entry(USER_AGENT).or_insert(agent);
        *request.uri_mut() = url
            .path_and_query()
            .cloned()
            .map(Uri::from)
            .unwrap_or_default();
        let name = &origin.authority;
        self.connect(&origin, self.is_own(&url))
            .await
            .map_err(|error| match error {
                RouteError::Io(error) => {
                    Error::unavailable(format!("cannot reach {name} ({error})"))
                }
                RouteError::Denied(denial) => {
                    Error::denied(format!("the forge's link to {name} is refused ({denial})"))
                        .with_hint("the operator can pin its address in the forge's `hosts`")
                }
            })
    }

    /// A host that only the forge has named is held to the rules for addresses, as a sandbox's are.
    async fn connect(
        &self,
        origin: &Upstream,
        is_own: bool,
    ) -> Result<Box<dyn Socket>, RouteError> {
        let ForgeClient { resolver, tls, .. } = &self.client;
        let pinned = origin.host.parse().ok().and_then(|host| self.pin(&host));
        let server = if is_own {
            upstream::connect_to_named(resolver, &self.asker, &self.config, origin, pinned).await?
        } else {
            let target = Target::parse(&origin.authority, HTTPS)
                .ok()
                .filter(|_| origin.tls);
            let router = Router {
                resolver,
                asker: self.asker.clone(),
                rules: self,
            };
            let target = target.ok_or(Denial::Malformed)?;
            router.connect(&target, Payload::Opaque).await?.server
        };
        if !origin.tls {
            return Ok(server);
        }
        let ca_file = (self.forge.ca_file.as_deref()).filter(|_| is_own || pinned.is_some());
        Ok(Box::new(
            tls.connect(&self.owner, &origin.host, ca_file, server)
                .await?,
        ))
    }

    /// Returns the reply's head. Its body can be read while the handle lives. No redirect is followed.
    pub(super) async fn send(
        &self,
        request: Builder,
        body: Bytes,
    ) -> Result<(Response<Incoming>, AbortOnDropHandle<hyper::Result<()>>), Error> {
        let mut request = request.body(Full::new(body)).map_err(malformed)?;
        let server = TokioIo::new(self.dial(&mut request).await?);
        let greeting = hyper::client::conn::http1::handshake(server);
        let (mut sender, connection) = greeting.await.map_err(|it| self.broke_off(it))?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        let reply = timeout(CALL_TIMEOUT, sender.send_request(request)).await;
        let reply = reply.map_err(|it| self.broke_off(it))?;
        Ok((reply.map_err(|it| self.broke_off(it))?, connection))
    }

    /// Sends `json`, if any, and reads the whole reply, with the token taken out of it.
    pub(super) async fn call(
        &self,
        request: Builder,
        json: Option<&Value>,
    ) -> Result<Response<Bytes>, Error> {
        Ok(self
            .call_unscreened(request, json)
            .await?
            .map(|it| self.screened(&it)))
    }

    pub(super) fn screened(&self, bytes: &[u8]) -> Bytes {
        match &self.token {
            Some((token, _)) => token.removed_from(bytes).into(),
            None => Bytes::copy_from_slice(bytes),
        }
    }

    pub(super) async fn call_unscreened(
        &self,
        mut request: Builder,
        json: Option<&Value>,
    ) -> Result<Response<Bytes>, Error> {
        if let Some(headers) = request.headers_mut() {
            let usual = HeaderValue::from_static("application/json");
            headers.entry(ACCEPT).or_insert(usual.clone());
            if json.is_some() {
                headers.entry(CONTENT_TYPE).or_insert(usual);
            }
        }
        let body = json.map(|it| it.to_string().into()).unwrap_or_default();
        let (reply, _connection) = self.send(request, body).await?;
        let (head, body) = reply.into_parts();
        let read = timeout(CALL_TIMEOUT, Limited::new(body, MAX_REPLY).collect()).await;
        let body = read
            .map_err(|it| self.broke_off(it))?
            .map_err(|it| self.broke_off(it))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    fn broke_off(&self, why: impl std::fmt::Display) -> Error {
        Error::unavailable(format!(
            "cannot read the answer of {} ({why})",
            self.forge.url.host
        ))
    }
}

fn authorized(request: Builder, authorization: Option<HeaderValue>) -> Builder {
    match authorization {
        Some(value) => request.header(AUTHORIZATION, value),
        None => request,
    }
}

impl AddressRules for Access {
    fn config(&self) -> &Config {
        &self.config
    }

    fn pin(&self, host: &HostName) -> Option<IpAddr> {
        self.forge.hosts.get(host).copied()
    }

    /// Behind a company's proxy no outside name may resolve, and the operator's forge chose this one.
    fn check_unresolved(&self, _: &Target) -> Result<(), Denial> {
        Ok(())
    }
}
