//! The TCP port on which a Pod's guest takes the gateway's links. See [`arq_wire::tls`].

use std::fs;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::pod::VOLUMES;
use arq_wire::tls::{GATEWAY_KEY, KEYS_VOLUME, Key, PORT, PublicKey, READ_BUFFER, Seed};
use rustix::net::sockopt;
use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SigningKey;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// The guest's [`Seed`], and then the gateway's key as text.
const KEYS: &str = ".arq-keys-v1";
/// Where the guest has [`KEYS_VOLUME`].
const KEYS_FOLDER: &str = "/dev/shm";
/// Callers that have not shown their key yet. Further ones wait in the kernel.
const MAX_STRANGERS: usize = 16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often TCP probes an idle link, which finds a gateway whose node is lost.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub type Caller = TlsStream<BufReader<TcpStream>>;

/// rustls would rather have aws-lc, for its post-quantum key exchange. That would make the
/// guest much larger, for a link that never leaves the cluster.
#[allow(deprecated)]
fn provider() -> CryptoProvider {
    CryptoProvider {
        key_provider: &OnlyEd25519,
        kx_groups: vec![rustls::crypto::ring::kx_group::X25519],
        ..rustls::crypto::ring::default_provider()
    }
}

/// Keeps the code and the tables for other kinds of key out of the guest.
#[derive(Debug)]
struct OnlyEd25519;

impl KeyProvider for OnlyEd25519 {
    fn load_private_key(
        &self,
        key: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        rustls::crypto::ring::sign::any_eddsa_type(&key.secret_der().into())
    }
}

/// The part of `furnish`, if the gateway asks for it: makes the guest's key, and returns the public half.
pub fn leave_keys() -> io::Result<Option<PublicKey>> {
    let Ok(gateway) = std::env::var(GATEWAY_KEY) else {
        return Ok(None);
    };
    let (provider, mut seed) = (provider(), Seed::default());
    (provider.secure_random.fill(&mut seed)).map_err(|_| io::Error::other("no randomness"))?;
    let key = Key::new(provider, &seed).map_err(io::Error::other)?;
    let file = Path::new(VOLUMES).join(KEYS_VOLUME).join(KEYS);
    fs::write(file, [&seed, gateway.as_bytes()].concat())?;
    Ok(Some(key.public))
}

pub struct Port {
    listener: TcpListener,
    tls: TlsAcceptor,
    handshakes: JoinSet<io::Result<Caller>>,
}

impl Port {
    /// Fails where `furnish` has left no keys. Call it before any other process starts, as it takes
    /// them out of the sandbox's reach.
    pub async fn open() -> io::Result<Self> {
        let file = Path::new(KEYS_FOLDER).join(KEYS);
        let keys = fs::read(&file)?;
        fs::remove_file(file)?;
        let (seed, gateway) = keys.split_first_chunk().ok_or(ErrorKind::InvalidData)?;
        let gateway = String::from_utf8_lossy(gateway).parse();
        // The first takes IPv4 too, but a kernel may have no IPv6.
        let listener = match TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)).await {
            Ok(listener) => listener,
            Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?,
        };
        Self::new(listener, seed, gateway.map_err(io::Error::other)?)
    }

    fn new(listener: TcpListener, seed: &Seed, gateway: PublicKey) -> io::Result<Self> {
        let config = Key::new(provider(), seed).and_then(|key| key.server(gateway));
        Ok(Self {
            listener,
            tls: config.map_err(io::Error::other)?.into(),
            handshakes: JoinSet::new(),
        })
    }

    /// Waits for a caller that has the gateway's key. Cancelling it loses nothing.
    pub async fn accept(&mut self) -> Caller {
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if self.handshakes.len() < MAX_STRANGERS => match accepted {
                    Ok((socket, _)) => drop(self.handshakes.spawn(shake_hands(self.tls.clone(), socket))),
                    Err(_) => sleep(Duration::from_millis(50)).await,
                },
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Ok(caller)) = ended {
                        return caller;
                    }
                }
            }
        }
    }
}

async fn shake_hands(tls: TlsAcceptor, socket: TcpStream) -> io::Result<Caller> {
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(&socket, KEEPALIVE)?;
    let socket = BufReader::with_capacity(READ_BUFFER, socket);
    timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await?
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio_rustls::TlsConnector;

    use super::*;

    const GUEST: u8 = 1;
    const GATEWAY: u8 = 2;
    const OTHER: u8 = 3;

    fn key(seed: u8) -> Key {
        Key::new(provider(), &[seed; 32]).unwrap()
    }

    #[tokio::test]
    async fn each_side_talks_only_to_the_key_that_it_knows() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut port = Port::new(listener, &[GUEST; 32], key(GATEWAY).public).unwrap();
        tokio::spawn(async move {
            loop {
                let mut caller = port.accept().await;
                caller.write_u8(7).await.unwrap();
                caller.shutdown().await.unwrap();
            }
        });
        let call = async |own, expected| {
            let tls = TlsConnector::from(key(own).client(key(expected).public).unwrap());
            let socket = TcpStream::connect(address).await?;
            let mut link = tls.connect(address.ip().into(), socket).await?;
            link.read_u8().await
        };
        let _silent = TcpStream::connect(address).await.unwrap();
        assert!(call(OTHER, GUEST).await.is_err());
        assert!(call(GUEST, GUEST).await.is_err());
        assert!(call(GATEWAY, OTHER).await.is_err());
        assert_eq!(call(GATEWAY, GUEST).await.unwrap(), 7);
    }
}
