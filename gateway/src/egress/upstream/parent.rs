//! Reaches a server through the company's proxy, which `[egress] upstream_proxy` names.

use std::io;

use bytes::Bytes;
use http_body_util::Empty;
use hyper::header::{HOST, HeaderMap, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::dial::{self, CONNECT_TIMEOUT};
use super::dns::{Asker, Resolver};
use crate::config::Config;
use crate::egress::http::Socket;

/// The proxy that one request goes through.
pub struct ParentProxy(Intercept);

impl ParentProxy {
    /// `None` if a request of this scheme goes to `host` directly.
    pub fn for_host(config: &Config, scheme: &str, host: &str) -> Option<Self> {
        let proxy = config.egress.upstream_proxy.as_ref()?;
        proxy.for_host(scheme, host).map(Self)
    }

    /// Connects to the proxy itself. The operator named it, so it may be private.
    pub async fn connect(&self, resolver: &Resolver, asker: &Asker) -> io::Result<TcpStream> {
        let url = self.0.uri();
        if url.scheme_str() != Some("http") {
            return Err(io::Error::other("the upstream proxy must be http://"));
        }
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let connecting = async {
            let found = resolver.resolve(asker, host).await?;
            dial::connect(&found, url.port_u16().unwrap_or(80)).await
        };
        match connecting.await {
            Ok((socket, _)) => Ok(socket),
            Err(error) => Err(io::Error::other(format!(
                "the upstream proxy does not answer ({error})"
            ))),
        }
    }

    /// Adds the gateway's password for the proxy, if it has one.
    pub fn authenticate(&self, headers: &mut HeaderMap) {
        if let Some(password) = self.0.basic_auth() {
            headers.insert(PROXY_AUTHORIZATION, password.clone());
        }
    }

    /// Has the proxy at the other end of `socket` open a tunnel to `HOST:PORT`.
    pub async fn tunnel(&self, socket: TcpStream, authority: &str) -> io::Result<Box<dyn Socket>> {
        let mut request = Request::connect(authority)
            .header(HOST, authority)
            .body(Empty::<Bytes>::new())
            .map_err(io::Error::other)?;
        self.authenticate(request.headers_mut());
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket))
            .await
            .map_err(io::Error::other)?;
        let asking = async move {
            let response = sender.send_request(request).await;
            let response = response.map_err(io::Error::other)?;
            if !response.status().is_success() {
                return Err(Self::refusal(response.status()));
            }
            hyper::upgrade::on(response).await.map_err(io::Error::other)
        };
        // It ends at the upgrade. If it fails, so does `asking`.
        let driving = async { Ok(connection.with_upgrades().await) };
        let opening = async { tokio::try_join!(asking, driving) };
        let (tunnel, _) = timeout(CONNECT_TIMEOUT, opening).await??;
        Ok(Box::new(TokioIo::new(tunnel)))
    }

    pub fn refusal(status: StatusCode) -> io::Error {
        io::Error::other(match status {
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                "the upstream proxy wants another user or password; tell the operator".to_owned()
            }
            _ => format!("the upstream proxy answered {status}"),
        })
    }
}
