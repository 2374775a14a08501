//! Links that go straight to a Pod's address, and not through the API server. See [`arq_wire::tls`].
//!
//! Wherever such a link cannot be had, the answer is the [`Route`] that says why an exec is used.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use arq_wire::tls::{Key, PORT, PublicKey, READ_BUFFER, Seed};
use aws_lc_rs::hmac;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::client::KEEPALIVE;
use super::manifests::INIT_VOLUMES;
use super::status;
use crate::config::{EngineSettings, LinkChoice};
use crate::engine::{Carrier, Route};
use crate::model::error::Error;
use crate::model::names::SandboxId;

/// How long a running guest has to answer on its port.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long each try at a new Pod's port takes at most, and the pause after it.
const KNOCK_TIMEOUT: Duration = Duration::from_millis(250);
const KNOCK_INTERVAL: Duration = Duration::from_millis(25);
/// How long a new Pod that runs may keep its port shut before the network is blamed.
const NEW_POD_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a node that could not be reached is not tried for Pods that run there.
const RETRY_AFTER: Duration = Duration::from_secs(600);

const OUTSIDE: Route = Route::exec("the gateway is outside the cluster");
const NO_KEY: Route = Route::exec("its Pod was made without a key; stop it to have one");
const BLOCKED: Route =
    Route::exec("the gateway cannot reach port 61022 of its node's Pods; apply the NetworkPolicy");

pub struct Direct {
    /// Makes the gateway's key for each sandbox, if it is to link directly at all.
    keys: Result<hmac::Key, Route>,
    /// The nodes on which the latest new Pod could not be reached, and when that was.
    blocked: Mutex<HashMap<Option<String>, Instant>>,
}

/// A guest's port, and the key that it must show there.
struct Door {
    address: SocketAddr,
    key: PublicKey,
}

impl Door {
    fn of(pod: &Pod) -> Option<Self> {
        let ip = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
        Some(Self {
            address: SocketAddr::new(ip, PORT),
            key: status::message_of(pod, INIT_VOLUMES)?
                .lines()
                .next()?
                .parse()
                .ok()?,
        })
    }
}

fn node(pod: &Pod) -> Option<String> {
    status::node(pod).map(String::from)
}

impl Direct {
    /// `secret` must be the same after a restart, or running Pods do not know the gateway again.
    pub fn new(settings: &EngineSettings, secret: Option<&[u8]>) -> Self {
        let keys = match secret.filter(|_| settings.link == LinkChoice::Auto) {
            None => Err(Route::EXEC_BY_CHOICE),
            Some(_) if settings.kubeconfig.is_some() => Err(OUTSIDE),
            Some(secret) => Ok(hmac::Key::new(hmac::HMAC_SHA256, secret)),
        };
        Self {
            keys,
            blocked: Mutex::default(),
        }
    }

    pub fn expected_route(&self) -> Route {
        self.keys.as_ref().err().cloned().unwrap_or(Route::TLS)
    }

    fn key(keys: &hmac::Key, sandbox: &SandboxId) -> Result<Key, rustls::Error> {
        let tag = hmac::sign(keys, format!("arq-link-v1 {sandbox}").as_bytes());
        let mut seed = Seed::default();
        seed.copy_from_slice(tag.as_ref());
        Key::new(rustls::crypto::aws_lc_rs::default_provider(), &seed)
    }

    /// What a new Pod of `sandbox` is to know the gateway by.
    pub fn public_key(&self, sandbox: &SandboxId) -> Result<Option<PublicKey>, Error> {
        let key = self.keys.as_ref().ok().map(|it| Self::key(it, sandbox));
        let key = key.transpose().map_err(Error::internal)?;
        Ok(key.map(|it| it.public))
    }

    /// Returns once a new Pod's guest listens, which is up to a second before its status says so.
    pub async fn wait_for_guest(&self, pod: &Pod) {
        let Some(door) = Door::of(pod) else {
            return std::future::pending().await;
        };
        while !matches!(
            timeout(KNOCK_TIMEOUT, TcpStream::connect(door.address)).await,
            Ok(Ok(_))
        ) {
            sleep(KNOCK_INTERVAL).await;
        }
        self.blocked.lock().remove(&node(pod));
    }

    /// Learns from a new Pod that runs whether its node can be reached, so that no login waits to find
    /// out. One with services is not believed: they could jam its port, to slow its neighbours' links.
    pub async fn survey(&self, pod: &Pod) {
        if status::has_one_container(pod)
            && Door::of(pod).is_some()
            && timeout(NEW_POD_TIMEOUT, self.wait_for_guest(pod))
                .await
                .is_err()
            && self
                .blocked
                .lock()
                .insert(node(pod), Instant::now())
                .is_none()
        {
            tracing::warn!(node = node(pod), "links are slower: {BLOCKED}");
        }
    }

    pub async fn connect(&self, sandbox: &SandboxId, pod: &Pod) -> Result<Carrier, Route> {
        let keys = self.keys.as_ref().map_err(Clone::clone)?;
        let door = Door::of(pod).ok_or(NO_KEY)?;
        if (self.blocked.lock().get(&node(pod))).is_some_and(|it| it.elapsed() < RETRY_AFTER) {
            return Err(BLOCKED);
        }
        let connecting = async {
            let config = Self::key(keys, sandbox).and_then(|key| key.client(door.key));
            let tls = TlsConnector::from(config.map_err(io::Error::other)?);
            let socket = TcpStream::connect(door.address).await?;
            socket.set_nodelay(true)?;
            let keepalive = TcpKeepalive::new()
                .with_time(KEEPALIVE)
                .with_interval(KEEPALIVE);
            SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
            let socket = BufReader::with_capacity(READ_BUFFER, socket);
            let mut link = tls.connect(door.address.ip().into(), socket).await?;
            // In TLS 1.3 only the guest's first words show that it has taken our key.
            if link.fill_buf().await?.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Ok(Carrier::Socket(Box::new(link)))
        };
        let connected = timeout(CONNECT_TIMEOUT, connecting).await;
        let connected = connected.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        connected
            .map_err(|error: io::Error| Route::exec_because(format!("its port failed ({error})")))
    }
}
