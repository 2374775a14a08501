//! One request of a sandbox's on its way to the forge, and the reply on its way back.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Empty, Limited};
use hyper::body::Body;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use hyper::http::request::Builder;
use hyper::{StatusCode, Uri};
use serde_json::Value;
use tower::BoxError;

use super::access::{Access, malformed};
use crate::audit::SandboxRef;
use crate::config::PushRules;
use crate::egress::connection::Connection;
use crate::egress::flows::Flow;
use crate::egress::http::{self, Request, Response};
use crate::egress::policy::Basis;
use crate::model::error::Error;
use crate::runtime::ShareGuard;

const MAX_JSON: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;

/// All others are dropped. A cookie, for one, would be as good as the token.
const REPLY_HEADERS: [&str; 11] = [
    "cache-control",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "retry-after",
    "x-github-enterprise-version",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-resource",
];

pub struct Exchange<'a> {
    pub connection: &'a Connection,
    pub sandbox: SandboxRef,
    pub access: Access,
    /// `None` for a repository that it may only read.
    pub rules: Option<PushRules>,
}

impl Exchange<'_> {
    pub fn rules(&self) -> Result<&PushRules, Error> {
        let path = &self.access.repository.path;
        (self.rules.as_ref())
            .ok_or_else(|| Error::denied(format!("this sandbox may only read {path}")))
    }

    fn open_flow(&self) -> Flow {
        let basis = Basis::Forge {
            name: self.access.repository.forge.clone(),
            settings: Arc::new(self.access.forge.clone()),
            rules: self.rules.clone(),
        };
        self.connection
            .open_flow_under(&self.access.token_removed(), basis)
    }

    /// Streams `body` to the forge, and the reply back, whatever its status.
    async fn pass(
        &self,
        request: Builder,
        body: impl Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    ) -> Result<Response, Error> {
        let mut request = request.body(body).map_err(malformed)?;
        let revoked = self.open_flow().revoked();
        let server = self.access.dial(&mut request).await?;
        let passing = http::forward(&self.connection.scope, request, server, revoked);
        passing.await.map_err(|error| Error::unavailable(error.why))
    }

    /// Of a failure, the sandbox gets only the gateway's own words, since the forge's page may quote
    /// the request. `deed` is for those.
    fn checked(&self, deed: &str, mut reply: Response) -> Result<Response, Error> {
        if !reply.status().is_success() {
            return Err(self.access.failure(deed, &reply, b""));
        }
        *reply.headers_mut() = only(&REPLY_HEADERS, reply.headers());
        reply.extensions_mut().clear();
        Ok(reply)
    }

    /// Streams both ways, and holds neither body.
    pub async fn stream(
        &self,
        deed: &str,
        request: Builder,
        body: impl Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    ) -> Result<Response, Error> {
        self.checked(deed, self.pass(request, body).await?)
    }

    /// The same for a GET that may lead on to a signed link, which gets only the headers `plain`.
    pub async fn download(
        &self,
        mut request: Builder,
        plain: HeaderMap,
    ) -> Result<Response, Error> {
        for _ in 0..MAX_REDIRECTS {
            let from = request.uri_ref().cloned().unwrap_or_default();
            let reply = self
                .pass(with_headers(request, plain.clone()), Empty::<Bytes>::new())
                .await?;
            let to = reply
                .headers()
                .get(LOCATION)
                .and_then(|it| it.to_str().ok());
            match to.filter(|_| reply.status().is_redirection()) {
                Some(to) => request = hyper::Request::get(resolved(&from, to)),
                None => return self.checked("download from", reply),
            }
        }
        Err(Error::unavailable(
            "the forge's link is redirected too often",
        ))
    }
}

fn resolved(from: &Uri, location: &str) -> String {
    match (location.starts_with('/'), from.scheme(), from.authority()) {
        (true, Some(scheme), Some(authority)) => format!("{scheme}://{authority}{location}"),
        _ => location.into(),
    }
}

pub fn only(names: &[&str], headers: &HeaderMap) -> HeaderMap {
    let kept = headers
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

pub fn with_headers(mut request: Builder, headers: HeaderMap) -> Builder {
    if let Some(own) = request.headers_mut() {
        own.extend(headers);
    }
    request
}

/// The forge gets what was parsed, never the sandbox's own bytes, so both read the same.
pub async fn json_of(request: Request) -> Result<Value, Error> {
    let read = Limited::new(request.into_body(), MAX_JSON).collect().await;
    serde_json::from_slice(&read.map_err(malformed)?.to_bytes()).map_err(malformed)
}

pub fn reply_of(content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut reply = Response::new(Either::Right(body.into().into()));
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

/// A body that keeps one of its sandbox's turns until it has been sent, which bounds their memory.
struct Held {
    body: Bytes,
    _turn: ShareGuard,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

/// A reply of the forge's that was read whole, with `body` in the place of its own.
pub fn rewritten(
    status: StatusCode,
    headers: &HeaderMap,
    body: Bytes,
    turn: ShareGuard,
) -> Response {
    let body = Bytes::from_owner(Held { body, _turn: turn });
    let mut reply = Response::new(Either::Right(body.into()));
    *reply.status_mut() = status;
    *reply.headers_mut() = only(&REPLY_HEADERS, headers);
    reply.headers_mut().remove(CONTENT_LENGTH);
    reply
}
