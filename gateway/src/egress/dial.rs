//! Resolves a name once, and connects to the very addresses that were checked.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::egress_state::EgressState;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The head start of each address over the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// Leaves threads for logins, whatever the sandboxes look up.
static LOOK_UPS: Semaphore = Semaphore::const_new(128);

pub async fn resolve(egress_state: &EgressState, host: &str) -> io::Result<Vec<IpAddr>> {
    let resolving = async {
        let permits = (
            egress_state.look_ups.clone().acquire_owned().await,
            LOOK_UPS.acquire().await,
        );
        let host = host.to_owned();
        let found =
            tokio::task::spawn_blocking(move || ((&*host, 0).to_socket_addrs(), drop(permits)).0)
                .await??;
        Ok(found.map(|address| address.ip()).collect())
    };
    timeout(CONNECT_TIMEOUT, resolving).await?
}

pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<TcpStream> {
    let staggered =
        (0..)
            .zip(addresses.iter().take(MAX_ADDRESSES))
            .map(|(permit, &address)| async move {
                if permit > 0 {
                    sleep(STAGGER * permit).await;
                }
                TcpStream::connect(SocketAddr::new(address, port)).await
            });
    let mut attempts: FuturesUnordered<_> = staggered.collect();
    let racing = async {
        let mut last = io::Error::other("the name has no address");
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
                Err(error) => last = error,
            }
        }
        Err(last)
    };
    timeout(CONNECT_TIMEOUT, racing).await?
}
