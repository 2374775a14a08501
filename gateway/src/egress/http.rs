//! HTTP/1.1 for the proxy, credentials and previews: serving a connection, and passing a request on.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{
    CONNECTION, CONTENT_TYPE, HOST, HeaderMap, HeaderValue, UPGRADE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::service::service_fn;
use hyper::{StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};

use super::scope::Scope;
use crate::model::text;

const MAX_HEADERS: usize = 64 << 10;
/// How long the far side may go on once the way to it has broken.
const RESPONSE_GRACE: Duration = Duration::from_secs(1);
const RELAY_BUFFER: usize = 64 << 10;
/// RFC 9110 section 7.6.1. `Transfer-Encoding` stays, and hyper frames the body by it.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "upgrade",
];

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Either<Incoming, Full<Bytes>>>;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for T {}

/// A request that the gateway answers itself, with one line that says why.
pub struct ProxyError {
    pub status: StatusCode,
    pub why: String,
}

impl ProxyError {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self {
            status,
            why: text::sanitize(&why.to_string()),
        }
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

    fn into_response(self) -> Response {
        let mut response = Response::new(Either::Right(format!("arq: {}\n", self.why).into()));
        *response.status_mut() = self.status;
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

/// `answer` sees every request of the connection. A client that hangs up cancels its request.
pub async fn serve<F>(socket: impl Socket, header_timeout: Duration, answer: impl Fn(Request) -> F)
where
    F: Future<Output = Result<Response, ProxyError>>,
{
    let service = service_fn(|request| {
        let answering = answer(request);
        async { Ok::<_, Infallible>(answering.await.unwrap_or_else(ProxyError::into_response)) }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout)
        .max_buf_size(MAX_HEADERS)
        .auto_date_header(false);
    let _ = server
        .serve_connection(TokioIo::new(socket), service)
        .with_upgrades()
        .await;
}

/// Leaves `Upgrade` only for a WebSocket. Any other protocol could carry requests that nobody checks.
fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let websocket = headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let lists = headers
        .get_all(CONNECTION)
        .iter()
        .filter_map(|list| list.to_str().ok());
    let named: Vec<String> = lists
        .flat_map(|list| list.split(','))
        .map(|name| name.trim().to_owned())
        .collect();
    if headers.contains_key("transfer-encoding") {
        headers.remove("content-length");
    }
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// Readdresses a request to one server. Headers that are set after this cannot be stripped again.
pub fn rewrite_target(
    request: &mut Request,
    authority: &str,
    path_and_query: &str,
) -> Result<(), ProxyError> {
    let bad = || ProxyError::new(StatusCode::BAD_REQUEST, "the request's target is not valid");
    strip_hop_by_hop(request.headers_mut());
    request
        .headers_mut()
        .insert(HOST, authority.try_into().map_err(|_| bad())?);
    *request.uri_mut() = hyper::http::uri::PathAndQuery::try_from(path_and_query)
        .map_err(|_| bad())?
        .into();
    *request.version_mut() = Version::HTTP_11;
    Ok(())
}

/// Sends one request on a new connection, and streams the answer. No redirect is followed.
/// `keep` is dropped when that connection ends.
pub async fn forward(
    scope: &Scope,
    mut request: Request,
    server: impl Socket,
    keep: impl Send + 'static,
) -> Result<Response, ProxyError> {
    let failed = |error: hyper::Error| {
        ProxyError::new(
            StatusCode::BAD_GATEWAY,
            format!("the server's answer broke off: {error}"),
        )
    };
    let may_upgrade = request.headers().contains_key(UPGRADE);
    let downstream = hyper::upgrade::on(&mut request);
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(2 * MAX_HEADERS)
        .handshake(TokioIo::new(server))
        .await
        .map_err(failed)?;
    let (upgrade, upgraded) = tokio::sync::oneshot::channel::<hyper::upgrade::OnUpgrade>();
    scope.spawn(async move {
        let _keep = keep;
        connection.with_upgrades().await.ok()?;
        let upstream = upgraded.await.ok()?;
        let (downstream, upstream) = tokio::try_join!(downstream, upstream).ok()?;
        relay(TokioIo::new(downstream), TokioIo::new(upstream)).await;
        Some(())
    });
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        if !may_upgrade {
            return Err(ProxyError::new(
                StatusCode::BAD_GATEWAY,
                "the server switched protocols unasked",
            ));
        }
        let _ = upgrade.send(hyper::upgrade::on(&mut response));
    }
    strip_hop_by_hop(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Either::Left))
}

/// Copies both ways, with half-close. A side that stops reading may still have its answer to give.
pub async fn relay(downstream: impl Socket, upstream: impl Socket) {
    let ((from_downstream, mut to_downstream), (from_upstream, mut to_upstream)) =
        (split(downstream), split(upstream));
    let outward = async {
        match copy_buf(
            &mut BufReader::with_capacity(RELAY_BUFFER, from_downstream),
            &mut to_upstream,
        )
        .await
        {
            Ok(_) => to_upstream.shutdown().await.or(Ok(())),
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) => {
                tokio::time::sleep(RESPONSE_GRACE).await;
                Err(error)
            }
        }
    };
    let inward = async {
        let copied = copy_buf(
            &mut BufReader::with_capacity(RELAY_BUFFER, from_upstream),
            &mut to_downstream,
        )
        .await;
        // Also after an error, or dropping `near` would discard what was written to it.
        let _ = to_downstream.shutdown().await;
        copied
    };
    let _ = tokio::try_join!(outward, inward);
}
