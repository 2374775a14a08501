//! Keeps one sandbox's idle connections to its credentials' upstreams, for its next requests.
//!
//! Each sandbox has its own pool, so no connection serves two users.
//!
//! A server that ignores a request's body reads it as the start of the next request. A sandbox could
//! so put a request line of its own ahead of the next secret. No request line starts with `{`, so
//! a connection is kept only after a body that does, or after none.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::client::conn::http1::SendRequest;
use hyper::header::UPGRADE;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::forward::{self, broke_off};
use super::message::{ProxyError, Response};
use super::relay::Socket;
use super::scope::Scope;

const MAX_IDLE: usize = 4;
/// Shorter than servers commonly wait, so that few close a connection just as it is reused.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

type Body = UnsyncBoxBody<Bytes, BoxError>;

/// A connection is reused only for an equal `K`.
pub struct Pool<K>(Arc<Mutex<Vec<Idle<K>>>>);

impl<K> Default for Pool<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

struct Idle<K> {
    key: K,
    upstream: Upstream,
    _expiry: AbortOnDropHandle<()>,
}

/// Dropping it closes the connection.
struct Upstream {
    sender: SendRequest<Body>,
    driver: AbortOnDropHandle<()>,
}

impl Upstream {
    async fn new(server: impl Socket) -> Result<Self, ProxyError> {
        let (sender, connection) = forward::handshake(server).await?;
        let driver = tokio::spawn(async move {
            let _ = connection.await;
        });
        Ok(Self {
            sender,
            driver: AbortOnDropHandle::new(driver),
        })
    }
}

impl<K: PartialEq + Clone + Send + 'static> Pool<K> {
    /// As [`forward::forward`], on an idle connection if there is one, or else on a new one.
    /// A request is never sent twice.
    pub async fn forward<S: Socket>(
        &self,
        scope: &Scope,
        key: K,
        request: hyper::Request<
            impl hyper::body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
        >,
        connecting: impl Future<Output = Result<S, ProxyError>>,
        revoked: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Response, ProxyError> {
        if request.headers().contains_key(UPGRADE) {
            return forward::forward(scope, request, connecting.await?, revoked).await;
        }
        let first_byte = Arc::new(OnceLock::new());
        let seen = first_byte.clone();
        let mut request = request.map(|body| {
            let watched = body.inspect_frame(move |frame| {
                if let Some(byte) = frame.data_ref().and_then(|data| data.first()) {
                    seen.get_or_init(|| *byte);
                }
            });
            watched.boxed_unsync()
        });
        let mut revoked = Box::pin(revoked);
        let sending = async {
            while let Some(mut upstream) = self.take(&key) {
                match upstream.sender.try_send_request(request).await {
                    Ok(response) => return Ok((upstream, response)),
                    Err(mut error) => match error.take_message() {
                        Some(unsent) => request = unsent,
                        None => return Err(broke_off(error.into_error())),
                    },
                }
            }
            let mut upstream = Upstream::new(connecting.await?).await?;
            let response = upstream.sender.send_request(request).await;
            Ok((upstream, response.map_err(broke_off)?))
        };
        let (mut upstream, response) = tokio::select! {
            biased;
            () = &mut revoked => return scope.cut().await,
            sent = sending => sent?,
        };
        let response = forward::pass_back(response, false)?;
        let idle = Arc::downgrade(&self.0);
        scope.spawn_until(revoked, async move {
            match upstream.sender.ready().await {
                Ok(()) if matches!(first_byte.get(), None | Some(b'{')) => {
                    keep(&idle, key, upstream)
                }
                Ok(()) => {}
                // The connection is to be closed, and may still be bringing the answer's body.
                Err(_) => drop(upstream.driver.await),
            }
        });
        Ok(response)
    }

    fn take(&self, key: &K) -> Option<Upstream> {
        let mut idle = self.0.lock();
        idle.retain(|it| it.upstream.sender.is_ready());
        let newest = idle.iter().rposition(|it| it.key == *key)?;
        Some(idle.remove(newest).upstream)
    }
}

fn keep<K: Send + 'static>(pool: &Weak<Mutex<Vec<Idle<K>>>>, key: K, upstream: Upstream) {
    let Some(pool) = pool.upgrade() else { return };
    // The closed connection's entry goes at the next request, or when a newer one needs its place.
    let driver = upstream.driver.abort_handle();
    let expiry = tokio::spawn(async move {
        tokio::time::sleep(IDLE_TIMEOUT).await;
        driver.abort();
    });
    let mut idle = pool.lock();
    if idle.len() == MAX_IDLE {
        idle.remove(0);
    }
    idle.push(Idle {
        key,
        upstream,
        _expiry: AbortOnDropHandle::new(expiry),
    });
}
