//! Connects to the first of several addresses that answers (RFC 8305, "Happy Eyeballs").

use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::runtime::Step;

/// For each of the look-up, the connection and the TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The head start of each address over the next.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: u32 = 8;

/// The connection, and the address that answered.
pub async fn connect(addresses: &[IpAddr], port: u16) -> io::Result<(TcpStream, IpAddr)> {
    let mut attempts = FuturesUnordered::new();
    for (rank, &address) in (0..MAX_ADDRESSES).zip(addresses) {
        attempts.push(async move {
            if rank > 0 {
                sleep(STAGGER * rank).await;
            }
            let socket = TcpStream::connect((address, port)).await?;
            socket.set_nodelay(true)?;
            Ok((socket, address))
        });
    }
    let racing = async {
        let mut last_error = io::Error::other("the name has no address");
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(connected) => return Ok(connected),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    };
    let began = Instant::now();
    let connected = timeout(CONNECT_TIMEOUT, racing).await?;
    connected.inspect(|_| Step::EgressConnect.took_since(began))
}
