//! Decides whether a request may go to a model's API, and gives it its [`Meter`].

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, UPGRADE,
};
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::meter::{ENCODINGS, Meter};
use super::request::{self, Findings};
use crate::audit::SandboxRef;
use crate::config::{Api, Config, Credential};
use crate::egress::http::{self, ProxyError, Request, Response};
use crate::egress::policy::Denial;
use crate::inbox::{Inbox, Matter};
use crate::model::names::UserName;
use crate::runtime::{Share, ShareGuard};
use crate::usage::{Ledger, Limits, Spent};

/// The most of a request that is read. The APIs take no more.
const MAX_BODY: usize = 32 << 20;
/// A larger one is held in a share of its owner's, and read on another thread.
const SMALL_BODY: usize = 128 << 10;
const LARGE_BODIES_PER_USER: usize = 8;

pub struct Metering {
    ledger: Arc<Ledger>,
    inbox: Arc<Inbox>,
    large_bodies: Share<UserName>,
}

/// A request that may be sent.
pub struct Admitted {
    pub request: hyper::Request<Either<Incoming, Full<Bytes>>>,
    pub metered: Option<Metered>,
}

/// What a [`Meter`] is made from, once its request is about to leave.
pub struct Metered {
    start: Box<dyn FnOnce() -> Meter + Send>,
    has_budget: bool,
}

type Refusal = (Denial, ProxyError);

/// What a request does at the API.
#[derive(PartialEq)]
enum Call {
    /// Its reply says what it has used.
    Metered,
    Free,
    Unmeterable,
}

/// A body, which holds its part of a share until it has been sent.
struct Held(Vec<u8>, #[expect(dead_code)] Option<ShareGuard>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn call_of(api: Api, request: &Request, path: &str) -> Call {
    let ends_in = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
    match (api, request.method()) {
        _ if request.headers().contains_key(UPGRADE) => Call::Unmeterable,
        (_, &Method::GET | &Method::HEAD) => Call::Free,
        (Api::Anthropic, &Method::POST) if ends_in(&["/messages"]) => Call::Metered,
        (Api::Anthropic, &Method::POST) if ends_in(&["/messages/count_tokens"]) => Call::Free,
        (Api::Openai, &Method::POST) if ends_in(&["/responses", "/responses/compact"]) => {
            Call::Metered
        }
        (Api::Openai, &Method::POST) if ends_in(&["/responses/input_tokens"]) => Call::Free,
        _ => Call::Unmeterable,
    }
}

impl From<Request> for Admitted {
    fn from(request: Request) -> Self {
        Self {
            request: request.map(Either::Left),
            metered: None,
        }
    }
}

impl Metering {
    pub fn new(ledger: Arc<Ledger>, inbox: Arc<Inbox>) -> Self {
        Self {
            ledger,
            inbox,
            large_bodies: Share::new(LARGE_BODIES_PER_USER),
        }
    }

    /// `path` is the request's path at the upstream.
    pub async fn admit(
        &self,
        config: &Arc<Config>,
        sandbox: SandboxRef,
        credential: &Credential,
        path: &str,
        request: Request,
    ) -> Result<Admitted, Refusal> {
        let Some(api) = credential.api else {
            return Ok(request.into());
        };
        let limits = Limits::of(config, &sandbox);
        let has_budget = limits.has_any();
        let call = call_of(api, &request, path);
        let unmetered = |what: &str| {
            let why = format!("{what} cannot be metered, and there is a budget");
            (Denial::Unmetered, invalid(api, why))
        };
        if has_budget && call == Call::Unmeterable {
            return Err(unmetered("such a request"));
        }
        let must_read = !credential.server_tools || (has_budget && call == Call::Metered);
        let (mut request, findings) = match must_read {
            true => self.read(api, &sandbox.owner, request).await?,
            false => (request.map(Either::Left), Findings::default()),
        };
        if let Some(what) = findings.server_tool.filter(|_| !credential.server_tools) {
            let why = format!(
                "{what} would have the provider fetch or run something, which `server_tools = false` forbids"
            );
            return Err((Denial::ServerTools, invalid(api, why)));
        }
        if call != Call::Metered {
            return Ok(Admitted {
                request,
                metered: None,
            });
        }
        if has_budget && findings.is_background {
            return Err(unmetered("a request for the background"));
        }
        if limits.needs_prices() && config.prices.of(&findings.model).is_none() {
            return Err(unmetered(&format!(
                "the model {:?}, which has no price,",
                findings.model
            )));
        }
        if let Some(spent) = limits.spent(&self.ledger) {
            let message = format!("{}; the operator can raise it", spent.message);
            self.inbox.add(&sandbox, Matter::Budget { message });
            return Err((Denial::Budget, over_budget(api, spent)));
        }
        keep_readable_encodings(request.headers_mut());
        let size = request.body().size_hint().lower();
        let (ledger, config) = (self.ledger.clone(), config.clone());
        let start =
            Box::new(move || Meter::new(ledger, config, sandbox, api, findings.model, size));
        let metered = Some(Metered { start, has_budget });
        Ok(Admitted { request, metered })
    }

    /// Takes in the whole body, so that nothing of it leaves before it has been judged.
    async fn read(
        &self,
        api: Api,
        owner: &UserName,
        request: Request,
    ) -> Result<(hyper::Request<Either<Incoming, Full<Bytes>>>, Findings), Refusal> {
        let unread = |why: &str| {
            (
                Denial::Unreadable,
                invalid(api, format!("the request must be read first, and {why}")),
            )
        };
        let too_large = || unread("is larger than 32 MiB");
        if request.headers().contains_key(UPGRADE) {
            return Err(unread("a WebSocket cannot be"));
        }
        if request.body().is_end_stream() {
            return Ok((request.map(Either::Left), Findings::default()));
        }
        if request
            .headers()
            .get_all(CONTENT_ENCODING)
            .iter()
            .any(|it| it != "identity")
        {
            return Err(unread("so cannot be compressed"));
        }
        let (head, mut body) = request.into_parts();
        let size = body.size_hint();
        if size.lower() > MAX_BODY as u64 {
            return Err(too_large());
        }
        let is_small = size.upper().is_some_and(|size| size <= SMALL_BODY as u64);
        let share = match is_small {
            true => None,
            false => Some(self.large_bodies.acquire(owner).await),
        };
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| unread("it broke off"))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
            if bytes.len() > MAX_BODY {
                return Err(too_large());
            }
        }
        let bytes = Bytes::from_owner(Held(bytes, share));
        let json = bytes.clone();
        let findings = match is_small {
            true => request::read(api, &json).ok(),
            false => {
                let reading = tokio::task::spawn_blocking(move || request::read(api, &json).ok());
                reading.await.ok().flatten()
            }
        };
        let findings = findings.ok_or_else(|| unread("is not JSON"))?;
        Ok((
            hyper::Request::from_parts(head, Either::Right(bytes.into())),
            findings,
        ))
    }
}

impl Metered {
    /// Counts what `sending` uses, even if this is dropped before its reply.
    pub async fn around(
        self,
        sending: impl Future<Output = Result<Response, ProxyError>>,
    ) -> Result<Response, ProxyError> {
        let mut meter = (self.start)();
        match sending.await {
            Ok(mut response) if response.status().is_success() => {
                if !meter.expect(&response) && self.has_budget {
                    let why =
                        "the reply is in an encoding that cannot be metered, and there is a budget";
                    return Err(ProxyError::new(StatusCode::BAD_GATEWAY, why));
                }
                http::tap(&mut response, Box::new(meter));
                Ok(response)
            }
            refused => {
                meter.void();
                refused
            }
        }
    }
}

/// With no such header, a server may choose any encoding.
fn keep_readable_encodings(headers: &mut HeaderMap) {
    let lists = headers
        .get_all(ACCEPT_ENCODING)
        .iter()
        .filter_map(|it| it.to_str().ok());
    let entries = lists.flat_map(|list| list.split(',')).map(str::trim);
    let readable = entries.filter(|it| ENCODINGS.contains(&it.split(';').next().unwrap_or(it)));
    let kept = HeaderValue::try_from(Vec::from_iter(readable).join(", ")).ok();
    let kept = kept.filter(|it| !it.is_empty());
    headers.insert(
        ACCEPT_ENCODING,
        kept.unwrap_or(HeaderValue::from_static("identity")),
    );
}

/// An error in the API's own shape, which its agent shows and does not retry.
fn api_error(api: Api, status: StatusCode, why: &str, mut error: Value) -> ProxyError {
    let refusal = ProxyError::new(status, why);
    error["message"] = format!("arq: {}", refusal.why).into();
    let body = match api {
        Api::Anthropic => json!({ "type": "error", "error": error }),
        Api::Openai => json!({ "error": error }),
    };
    let mut response = Response::new(Either::Right(body.to_string().into()));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
    refusal.answered_by(response)
}

/// To the agents, a 403 means that the key is wrong.
fn invalid(api: Api, why: String) -> ProxyError {
    api_error(
        api,
        StatusCode::BAD_REQUEST,
        &why,
        json!({ "type": "invalid_request_error" }),
    )
}

fn over_budget(api: Api, spent: Spent) -> ProxyError {
    let error = match api {
        Api::Anthropic => json!({ "type": "billing_error" }),
        Api::Openai => {
            json!({ "type": "usage_limit_reached", "resets_at": spent.resets_at.map(|it| it.as_second()) })
        }
    };
    api_error(api, StatusCode::TOO_MANY_REQUESTS, &spent.message, error)
}
