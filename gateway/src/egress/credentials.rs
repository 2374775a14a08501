//! `http://127.0.0.1:3128/NAME/...`: passes a request to one upstream, and adds the secret on the way.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::HeaderName;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::http::{self, ProxyError, Request, Response};
use super::metering::{Admitted, Metering};
use super::policy::{self, Basis, CredentialUse, Decision, Policy};
use super::record::CredentialAttempt;
use super::refusals;
use super::traffic::Reuse;
use super::upstream::{self, Resolver, TlsConnector};
use crate::config::Credential;
use crate::model::digest;
use crate::model::names::CredentialName;
use crate::store::secrets::{Secret, Secrets, Source};

/// A request that has no answer after this long is recorded without waiting for one.
const RECORD_DEADLINE: Duration = Duration::from_secs(30);

/// The sandbox's own credentials, and headers by which some servers take another path or method.
const DROPPED_HEADERS: [&str; 11] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "api-key",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

pub struct CredentialProxy {
    pub secrets: Secrets,
    pub resolver: Arc<Resolver>,
    pub tls: Arc<TlsConnector>,
    pub metering: Metering,
}

/// A request that the policy allows to be sent with a secret.
struct Allowed<'a> {
    policy: &'a Policy,
    name: &'a CredentialName,
    credential: &'a Credential,
    /// Its path at the upstream, without the upstream's base.
    path: &'a str,
}

impl CredentialProxy {
    pub async fn answer(
        &self,
        connection: &Connection,
        request: Request,
    ) -> Result<Response, ProxyError> {
        let route = request.uri().path().to_owned();
        let (name, path) = split_route(&route);
        let mut attempt = CredentialAttempt::new(&connection.traffic.log, request.method(), &route);
        let policy = connection.policies.current(&connection.handle);
        let (name, credential) = match policy.credential(name) {
            Ok(found) => found,
            Err(denial) => {
                return Err(attempt.refused(None, &denial, refusals::of_unknown_credential(name)));
            }
        };
        let rule = match policy::decide_credential(credential, request.method(), path) {
            Decision::Allow(rule) => rule,
            Decision::Deny(denial) => {
                let refusal = refusals::of_credential(&denial, name, credential);
                return Err(attempt.refused(Some(name), &denial, refusal));
            }
        };
        let sandbox = connection
            .sandbox()
            .ok_or_else(|| refusals::of_unknown_credential(name))?;
        let admitting = (self.metering).admit(&policy.config, sandbox, credential, path, request);
        let request = match admitting.await {
            Ok(admitted) => admitted,
            Err((denial, refusal)) => return Err(attempt.refused(Some(name), &denial, refusal)),
        };
        attempt.allowed(name, &rule).await;

        let allowed = Allowed {
            policy: &policy,
            name,
            credential,
            path,
        };
        let mut sending = pin!(self.send(connection, allowed, request));
        let answer = match timeout(RECORD_DEADLINE, &mut sending).await {
            Ok(answer) => answer,
            Err(_) => {
                attempt.still_waiting();
                sending.await
            }
        };
        attempt.ended(answer.as_ref().map(Response::status));
        answer
    }

    async fn send(
        &self,
        connection: &Connection,
        allowed: Allowed<'_>,
        Admitted {
            mut request,
            metered,
        }: Admitted,
    ) -> Result<Response, ProxyError> {
        let Allowed {
            policy,
            name,
            credential,
            path,
        } = allowed;
        let owner = policy
            .owner
            .as_ref()
            .ok_or_else(|| refusals::of_unknown_credential(name))?;
        let found = self
            .secrets
            .get(owner, name, credential, &policy.config.host_alias)
            .await;
        let (secret, source) =
            found.map_err(|why| ProxyError::new(StatusCode::UNAUTHORIZED, why))?;
        let basis = Basis::Credential(Arc::new(CredentialUse {
            name: name.clone(),
            settings: credential.clone(),
            method: request.method().clone(),
            path: path.to_owned(),
            is_operators_secret: matches!(source, Source::Operator),
        }));
        let secret_removed = match source {
            Source::Own(token) => token,
            Source::Operator => CancellationToken::new(),
        };
        let revoked = connection.open_flow_under(&secret_removed, basis).revoked();

        let upstream = &credential.upstream;
        http::rewrite_target(
            &mut request,
            &upstream.authority,
            &format!("{}{path}", upstream.base),
        )?;
        let secret_digest = add_secret(&mut request, credential, &secret)?;
        let unreachable = |error| ProxyError::unreachable(&upstream.authority, error);
        let pinned = upstream
            .host
            .parse()
            .ok()
            .and_then(|host| policy.pin(&host));
        let connecting = async {
            let asker = (&connection.handle).into();
            let connecting = upstream::connect_to_named(
                &self.resolver,
                &asker,
                &policy.config,
                upstream,
                pinned,
            );
            let mut server = connecting.await.map_err(unreachable)?;
            if upstream.tls {
                let ca_file = credential.ca_file.as_deref();
                let securing = self.tls.connect(owner, &upstream.host, ca_file, server);
                server = Box::new(securing.await.map_err(unreachable)?);
            }
            Ok(server)
        };
        let reuse = Reuse {
            name: name.clone(),
            settings: credential.clone(),
            pinned,
            secret_digest,
        };
        let upstreams = &connection.traffic.upstreams;
        let sending = upstreams.forward(&connection.scope, reuse, request, connecting, revoked);
        match metered {
            Some(metered) => metered.around(sending).await,
            None => sending.await,
        }
    }
}

/// Splits `/NAME/PATH` into the credential's name and the path at its upstream.
fn split_route(route: &str) -> (&str, &str) {
    let route = route.strip_prefix('/').unwrap_or_default();
    match route.find('/') {
        Some(slash) => route.split_at(slash),
        None => (route, "/"),
    }
}

/// Returns a digest of what it added.
fn add_secret<B>(
    request: &mut hyper::Request<B>,
    credential: &Credential,
    secret: &Secret,
) -> Result<String, ProxyError> {
    let (Ok(name), Some(value)) = (
        HeaderName::try_from(&credential.header),
        secret.header(&credential.format),
    ) else {
        return Err(ProxyError::new(
            StatusCode::UNAUTHORIZED,
            "the secret cannot be sent as a header",
        ));
    };
    for dropped in DROPPED_HEADERS {
        request.headers_mut().remove(dropped);
    }
    let added = digest::short([value.as_bytes()]);
    request.headers_mut().insert(name, value);
    Ok(added)
}
