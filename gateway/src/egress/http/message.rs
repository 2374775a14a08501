//! Requests and responses, and the gateway's own answer to a request that it does not pass on.

use std::fmt::Display;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};

use super::body::{Passed, Tap};
use crate::model::text;

pub const MAX_HEADERS: usize = 64 << 10;

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Either<Passed, Full<Bytes>>>;

/// Has `tap` see the body of a server's response as it passes.
pub fn tap(response: &mut Response, tap: Box<dyn Tap>) {
    if let Either::Left(body) = response.body_mut() {
        body.tap = Some(tap);
    }
}

/// A request that the gateway answers itself, with one line that says why.
pub struct ProxyError {
    pub status: StatusCode,
    pub why: String,
    /// In the place of that line, for a client that shows only its own API's errors.
    answer: Option<Box<Response>>,
}

impl ProxyError {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self {
            status,
            why: text::sanitize(&why.to_string()),
            answer: None,
        }
    }

    pub fn answered_by(mut self, mut response: Response) -> Self {
        *response.status_mut() = self.status;
        self.answer = Some(response.into());
        self
    }

    pub fn forbidden(why: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, why)
    }

    pub fn unreachable(name: impl Display, why: impl Display) -> Self {
        Self::new(
            StatusCode::BAD_GATEWAY,
            format!("cannot reach {name}: {why}"),
        )
    }

    /// A response after which the connection is closed.
    pub fn into_last_response(self) -> Response {
        let mut response = self.into_response();
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
        response
    }

    pub(super) fn into_response(self) -> Response {
        if let Some(answer) = self.answer {
            return *answer;
        }
        let mut response = Response::new(Either::Right(format!("arq: {}\n", self.why).into()));
        *response.status_mut() = self.status;
        // Of a refused CONNECT, clients show at most the status line.
        if self.status == StatusCode::FORBIDDEN
            && let Ok(phrase) = ReasonPhrase::try_from(format!("Forbidden ({:.1000})", self.why))
        {
            response.extensions_mut().insert(phrase);
        }
        response.headers_mut().insert(
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        );
        response
            .headers_mut()
            .insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }
}
