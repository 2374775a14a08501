//! Listening sockets in the container, whose connections wait for the gateway to take them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::DirBuilder;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Address, Event, Listener, Refusal, Reply, Stream};
use rustix::fs::Mode;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::dial::Socket;
use crate::outcome::StreamOutcome;
use crate::proxy::ProxyLease;
use crate::state::Guest;

/// Connections of one listener that the gateway has not taken yet. The rest wait in the kernel.
const MAX_WAITING: usize = 64;

/// The connections that were announced on one link, and that the gateway has not taken yet.
#[derive(Default)]
pub struct Waiting {
    sockets: RefCell<HashMap<u64, (Socket, OwnedSemaphorePermit)>>,
    last: Cell<u64>,
}

impl Waiting {
    fn add(&self, socket: Socket, permit: OwnedSemaphorePermit) -> u64 {
        let id = self.last.get() + 1;
        self.last.set(id);
        self.sockets.borrow_mut().insert(id, (socket, permit));
        id
    }

    pub fn take(&self, id: u64) -> Option<Socket> {
        self.sockets
            .borrow_mut()
            .remove(&id)
            .map(|(socket, _)| socket)
    }

    fn close_all_of(&self, permits: &Arc<Semaphore>) {
        self.sockets
            .borrow_mut()
            .retain(|_, (_, permit)| !Arc::ptr_eq(permit.semaphore(), permits));
    }
}

/// A listening socket. Dropping it removes its file.
enum Bound {
    Proxy(ProxyLease),
    Loopback(TcpListener, Option<TcpListener>),
    /// With the folder that was made for it, if any.
    Unix(UnixListener, String, Option<PathBuf>),
}

impl Bound {
    async fn new(wanted: &Listener, guest: &Guest) -> io::Result<Self> {
        match wanted {
            Listener::Loopback { port } => {
                let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).await?;
                let v6 = TcpListener::bind((Ipv6Addr::LOCALHOST, v4.local_addr()?.port()))
                    .await
                    .ok();
                Ok(Self::Loopback(v4, v6))
            }
            Listener::Unix { path } => Self::unix(path.clone(), None),
            Listener::Proxy => Ok(Self::Proxy(
                guest.proxy.as_ref().ok_or(ErrorKind::Unsupported)?.lease(),
            )),
            Listener::OwnProxy => Ok(Self::Proxy(
                guest
                    .proxy
                    .as_ref()
                    .ok_or(ErrorKind::Unsupported)?
                    .lease_for_own(),
            )),
            Listener::Door { path } => {
                std::fs::create_dir_all(
                    Path::new(path).parent().ok_or(ErrorKind::InvalidFilename)?,
                )?;
                if std::fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
                {
                    std::fs::remove_file(path)?;
                }
                let door = Self::unix(path.clone(), None)?;
                rustix::fs::chmod(path, Mode::from_raw_mode(0o666))?;
                Ok(door)
            }
            Listener::Agent => {
                let own = guest.scratch.join(format!(
                    ".arq-agent-{:08x}",
                    RandomState::new().hash_one(()) as u32
                ));
                DirBuilder::new().mode(0o700).create(&own)?;
                Self::unix(
                    own.join("socket")
                        .to_str()
                        .ok_or(ErrorKind::InvalidFilename)?
                        .to_owned(),
                    Some(own),
                )
            }
        }
    }

    fn unix(path: String, folder: Option<PathBuf>) -> io::Result<Self> {
        // There is one thread, so nothing else sees this mask.
        let usual = rustix::process::umask(Mode::from_raw_mode(0o177));
        let listener = UnixListener::bind(&path);
        rustix::process::umask(usual);
        Ok(Self::Unix(listener?, path, folder))
    }

    fn address(&self) -> io::Result<Address> {
        Ok(match self {
            Self::Proxy(_) => Address::Tcp {
                host: "localhost".into(),
                port: arq_wire::PROXY_PORT,
            },
            Self::Loopback(v4, _) => Address::Tcp {
                host: "localhost".into(),
                port: v4.local_addr()?.port(),
            },
            Self::Unix(_, path, _) => Address::Unix { path: path.clone() },
        })
    }

    /// A connection, and the port that it comes from.
    async fn accept(&self) -> io::Result<(Socket, u16)> {
        let (socket, peer) = match self {
            Self::Unix(listener, ..) => return Ok((Socket::Unix(listener.accept().await?.0), 0)),
            Self::Proxy(proxy) => return Ok((Socket::Tcp(proxy.accept().await?), 0)),
            Self::Loopback(v4, None) => v4.accept().await?,
            Self::Loopback(v4, Some(v6)) => tokio::select! {
                accepted = v4.accept() => accepted?,
                accepted = v6.accept() => accepted?,
            },
        };
        Ok((Socket::Tcp(socket), peer.port()))
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if let Self::Unix(_, path, folder) = self {
            let _ = std::fs::remove_file(path);
            let _ = folder.as_ref().map(std::fs::remove_dir);
        }
    }
}

/// Listens, and announces each connection on `stream`, until the gateway ends its half.
pub async fn run(
    guest: &Guest,
    waiting: &Waiting,
    wanted: &Listener,
    stream: &mut Stream,
) -> Result<StreamOutcome, Refusal> {
    let Stream { sender, receiver } = stream;
    let bound = Bound::new(wanted, guest).await?;
    let address = bound.address()?;
    let permits = Arc::new(Semaphore::new(MAX_WAITING));
    let announcing = async {
        sender.message(&Reply::Listening(address)).await?;
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match bound.accept().await {
                Ok((socket, port)) => {
                    sender
                        .message(&Event::Incoming {
                            id: waiting.add(socket, permit),
                            port,
                        })
                        .await?
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        Ok(())
    };
    let ending = tokio::select! {
        announced = announcing => announced,
        ended = receiver.chunk() => ended.map(drop),
    };
    waiting.close_all_of(&permits);
    Ok(ending.into())
}
