//! Connections from the container's own network and files.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::time::Duration;

use arq_wire::{Address, Reply, Stream};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UnixStream};

use crate::children::{Children, own_command};
use crate::outcome::StreamOutcome;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ANSWER: u64 = 4096;

pub enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Socket {
    pub async fn relay(self, stream: &mut Stream) -> StreamOutcome {
        if stream.sender.message(&Reply::Done).await.is_err() {
            return StreamOutcome::Reset;
        }
        match self {
            Self::Unix(socket) => stream.relay(socket).await.into(),
            Self::Tcp(mut socket) => {
                let _ = socket.set_nodelay(true);
                let relayed = stream.relay(&mut socket).await;
                if relayed.is_err() {
                    // The peer gets a reset too, and cannot take what it has for the whole.
                    let _ = socket.set_zero_linger();
                }
                relayed.into()
            }
        }
    }
}

pub async fn connect(children: &Children, address: &Address) -> io::Result<Socket> {
    let connecting = async {
        match address {
            Address::Unix { path } => UnixStream::connect(path).await.map(Socket::Unix),
            Address::Tcp { host, port } => {
                let mut first_error = None;
                for ip in resolve(children, host).await? {
                    match TcpStream::connect((ip, *port)).await {
                        Ok(socket) => return Ok(Socket::Tcp(socket)),
                        Err(error) => first_error = first_error.or(Some(error)),
                    }
                }
                Err(first_error.unwrap_or_else(|| io::Error::other("the name is not known")))
            }
        }
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connecting)
        .await
        .unwrap_or(Err(ErrorKind::TimedOut.into()))
}

async fn resolve(children: &Children, host: &str) -> io::Result<Vec<IpAddr>> {
    if host.eq_ignore_ascii_case("localhost") {
        return Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
    }
    if let Ok(ip) = host.parse() {
        return Ok(vec![ip]);
    }
    let (_, answer) = children.spawn_reading(own_command(&["resolve", host]))?;
    let mut lines = String::new();
    answer.take(MAX_ANSWER).read_to_string(&mut lines).await?;
    Ok(lines.lines().filter_map(|line| line.parse().ok()).collect())
}

/// `arq-guest resolve HOST`. It blocks, so the daemon runs it as a child.
pub fn print_addresses(host: &str) -> io::Result<()> {
    for address in (host, 0).to_socket_addrs()? {
        println!("{}", address.ip());
    }
    Ok(())
}
