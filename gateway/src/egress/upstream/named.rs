//! Connects to a server that the operator has named, which may therefore be private.

use std::io;
use std::net::IpAddr;

use super::dial::connect;
use super::dns::{Asker, Resolver};
use super::parent::ParentProxy;
use crate::config::{Config, Upstream};
use crate::egress::http::Socket;

/// Without TLS it must be on loopback.
pub async fn connect_to_named(
    resolver: &Resolver,
    asker: &Asker,
    config: &Config,
    upstream: &Upstream,
    pinned: Option<IpAddr>,
) -> io::Result<Box<dyn Socket>> {
    let parent = ParentProxy::for_host(config, "https", &upstream.host);
    if let Some(parent) = parent.filter(|_| pinned.is_none() && upstream.tls) {
        let socket = parent.connect(resolver, asker).await?;
        return parent.tunnel(socket, &upstream.host_and_port()).await;
    }
    let mut found = match pinned.or_else(|| upstream.host.parse().ok()) {
        Some(address) => vec![address],
        None => resolver.resolve(asker, &upstream.host).await?,
    };
    found.retain(|address| upstream.tls || address.is_loopback());
    let (server, _) = connect(&found, upstream.port).await?;
    Ok(Box::new(server))
}
