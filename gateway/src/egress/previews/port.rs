//! Connects to a port inside a sandbox.

use std::time::Duration;

use arq_wire::{Address, Duplex, PROXY_PORT, Request};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use crate::egress::traffic::Traffic;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::SandboxName;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub async fn connect(link: &Link, port: u16) -> Result<Duplex, Error> {
    let host = "localhost".into();
    let request = Request::Connect(Address::Tcp { host, port });
    Ok(Duplex::new(link.request(&request).await?))
}

/// Waits, for at most `wait`, until something that may be previewed listens on `port`.
pub async fn wait_for_port(
    traffic: &Traffic,
    name: &SandboxName,
    port: u16,
    wait: Duration,
) -> Result<(), Error> {
    if port == PROXY_PORT {
        return Err(Error::denied(format!(
            "port {PROXY_PORT} is the sandbox's proxy, which adds your secrets; it cannot be previewed"
        )));
    }
    let probing = async {
        loop {
            let running = traffic.wait_until_running().await;
            if let Ok(mut probe) = connect(&running.link, port).await {
                let _ = probe.shutdown().await;
                return;
            }
            sleep(PROBE_INTERVAL).await;
        }
    };
    timeout(wait, probing).await.map_err(|_| {
        Error::unavailable(format!("nothing listens on port {port} in {name}"))
            .with_hint("start the server, or allow more time with --wait")
    })
}
