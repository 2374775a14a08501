//! Git's smart HTTP (gitprotocol-http(5)), as far as it only reads.

use bytes::Bytes;
use http_body_util::Empty;
use hyper::Method;
use hyper::header::{CONTENT_TYPE, USER_AGENT};

use super::access::Access;
use super::exchange::{Exchange, only, with_headers};
use crate::config::ForgeKind;
use crate::egress::http::{Request, Response};
use crate::model::error::{Error, ErrorKind};
use crate::model::repository::Repository;

const FETCH_REFS: &str = "/info/refs?service=git-upload-pack";
const PUSH_REFS: &str = "/info/refs?service=git-receive-pack";
const HEADERS: [&str; 6] = [
    "accept",
    "accept-encoding",
    "content-encoding",
    "content-type",
    "git-protocol",
    "user-agent",
];

/// `rest` is the path and query beneath the repository.
pub async fn answer(
    exchange: &Exchange<'_>,
    rest: &str,
    request: Request,
) -> Result<Response, Error> {
    let method = request.method().clone();
    let upward = exchange.access.git_request(method.clone(), rest);
    let upward = with_headers(upward, only(&HEADERS, request.headers()));
    match (method, rest) {
        (Method::GET, FETCH_REFS) => exchange.stream("read", upward, Empty::<Bytes>::new()).await,
        (Method::POST, "/git-upload-pack") => {
            exchange.stream("read", upward, request.into_body()).await
        }
        (Method::GET, PUSH_REFS) => {
            exchange.rules()?;
            exchange
                .stream("push to", upward, Empty::<Bytes>::new())
                .await
        }
        _ => Err(Error::denied(
            "only git's own requests and those of Git LFS reach the forge",
        )),
    }
}

impl Access {
    /// The repository as its forge serves it, or why it cannot be cloned.
    pub async fn checked(&mut self) -> Result<Repository, Error> {
        match self.check().await {
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.forge.kind == ForgeKind::Git =>
            {
                self.repository.lacks_suffix = true;
                self.check().await.map_err(|_| error)?;
            }
            checked => checked?,
        }
        Ok(self.repository.clone())
    }

    async fn check(&self) -> Result<(), Error> {
        // Some servers speak git only to a client that calls itself so.
        let request = (self.git_request(Method::GET, FETCH_REFS))
            .header("git-protocol", "version=2")
            .header(USER_AGENT, "git/2 (arq-gateway)");
        let (reply, _connection) = self.send(request, Bytes::new()).await?;
        if !reply.status().is_success() {
            return Err(self.failure("read", &reply, b""));
        }
        let content_type = reply.headers().get(CONTENT_TYPE);
        if !content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/x-git-")) {
            let url = self.forge.page_url(&self.repository);
            return Err(Error::not_found(format!(
                "{url} is a web page, and not a git repository"
            )));
        }
        Ok(())
    }
}
