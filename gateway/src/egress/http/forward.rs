//! Passes one request on to a server, and its answer back.

use http_body_util::Either;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, Connection, SendRequest};
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, UPGRADE};
use hyper::http::uri::PathAndQuery;
use hyper::{Request, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tower::BoxError;

use super::message::{MAX_HEADERS, ProxyError, Response};
use super::relay::{Socket, relay};
use super::scope::Scope;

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

/// Readdresses a request to `path` on one server, and keeps its query. Set any header after this,
/// or the client could have it stripped by naming it in `Connection`.
pub fn rewrite_target<B>(
    request: &mut Request<B>,
    authority: &str,
    path: &str,
) -> Result<(), ProxyError> {
    let bad = || ProxyError::new(StatusCode::BAD_REQUEST, "the request's target is not valid");
    strip_hop_by_hop(request.headers_mut());
    request
        .headers_mut()
        .insert(HOST, authority.try_into().map_err(|_| bad())?);
    let path_and_query = match request.uri().query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    *request.uri_mut() = PathAndQuery::try_from(path_and_query)
        .map_err(|_| bad())?
        .into();
    *request.version_mut() = Version::HTTP_11;
    Ok(())
}

/// Sends one request on a new connection, and streams the answer. No redirect is followed.
/// `revoked` is dropped when that connection ends. If it ends first, the whole scope is cut.
pub async fn forward(
    scope: &Scope,
    mut request: Request<impl Body<Data: Send, Error: Into<BoxError>> + Send + 'static>,
    server: impl Socket,
    revoked: impl Future<Output = ()> + Send + 'static,
) -> Result<Response, ProxyError> {
    let may_upgrade = request.headers().contains_key(UPGRADE);
    let downstream = hyper::upgrade::on(&mut request);
    let (mut sender, connection) = handshake(server).await?;
    let (upgrade, upgraded) = tokio::sync::oneshot::channel::<hyper::upgrade::OnUpgrade>();
    scope.spawn_until(revoked, async move {
        connection.with_upgrades().await.ok()?;
        let upstream = upgraded.await.ok()?;
        let (downstream, upstream) = tokio::try_join!(downstream, upstream).ok()?;
        relay(TokioIo::new(downstream), TokioIo::new(upstream)).await;
        Some(())
    });
    let mut response = sender.send_request(request).await.map_err(broke_off)?;
    if may_upgrade && response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let _ = upgrade.send(hyper::upgrade::on(&mut response));
    }
    pass_back(response, may_upgrade)
}

pub(super) async fn handshake<S: Socket, B: Body<Data: Send, Error: Into<BoxError>> + 'static>(
    server: S,
) -> Result<(SendRequest<B>, Connection<TokioIo<S>, B>), ProxyError> {
    Builder::new()
        .max_buf_size(2 * MAX_HEADERS)
        .handshake(TokioIo::new(server))
        .await
        .map_err(broke_off)
}

pub(super) fn broke_off(error: hyper::Error) -> ProxyError {
    ProxyError::new(
        StatusCode::BAD_GATEWAY,
        format!("the server's answer broke off: {error}"),
    )
}

/// A server's answer, as its client gets it.
pub(super) fn pass_back(
    mut response: hyper::Response<Incoming>,
    may_upgrade: bool,
) -> Result<Response, ProxyError> {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS && !may_upgrade {
        return Err(ProxyError::new(
            StatusCode::BAD_GATEWAY,
            "the server switched protocols unasked",
        ));
    }
    strip_hop_by_hop(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(|body| Either::Left(body.into())))
}
