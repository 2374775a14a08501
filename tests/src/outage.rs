//! A way to either engine that a test can cut, for one gateway.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::kubectl::gateway_kubeconfig;
use crate::{EngineProxy, Scratch, on_kubernetes};

/// A proxy for Docker or for the API server, whichever the run uses. It begins up.
pub struct Outage(Proxy);

enum Proxy {
    Docker(EngineProxy),
    Kubernetes(ApiProxy),
}

impl Outage {
    pub fn prepare() -> Self {
        let mut outage = Self(match on_kubernetes() {
            true => Proxy::Kubernetes(ApiProxy::start()),
            false => Proxy::Docker(EngineProxy::default()),
        });
        outage.end();
        outage
    }

    /// The line for the config's `[engine]` table.
    pub fn setting(&self) -> String {
        match &self.0 {
            Proxy::Docker(proxy) => proxy.setting(),
            Proxy::Kubernetes(proxy) => format!("kubeconfig = '{}'", proxy.dir.path("kubeconfig")),
        }
    }

    /// Where the gateway believes that the engine is.
    pub fn address(&self) -> String {
        match &self.0 {
            Proxy::Docker(proxy) => proxy.socket(),
            Proxy::Kubernetes(proxy) => proxy.address.to_string(),
        }
    }

    /// Cuts every connection, and lets no new one through.
    pub fn begin(&mut self) {
        match &mut self.0 {
            Proxy::Docker(proxy) => proxy.down(),
            Proxy::Kubernetes(proxy) => proxy.down(),
        }
    }

    pub fn end(&mut self) {
        match &mut self.0 {
            Proxy::Docker(proxy) => proxy.up(),
            Proxy::Kubernetes(proxy) => proxy.up(),
        }
    }
}

/// Passes TCP on to the API server. While down it hangs up on callers, and so keeps its port.
struct ApiProxy {
    dir: Scratch,
    address: SocketAddr,
    /// The open streams, or `None` while it is down.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl ApiProxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let dir = Scratch::default();
        let address = listener.local_addr().unwrap();
        let mut config = gateway_kubeconfig().clone();
        let cluster = &mut config["clusters"][0]["cluster"];
        let url = cluster["server"].as_str().unwrap();
        let server = url.trim_start_matches("https://").trim_end_matches('/');
        let (host, port) = server.rsplit_once(':').unwrap_or((server, "443"));
        let host = host.trim_matches(['[', ']']).to_owned();
        let port: u16 = port.parse().unwrap();
        cluster["server"] = format!("https://{address}").into();
        if cluster["tls-server-name"].is_null() {
            cluster["tls-server-name"] = host.as_str().into();
        }
        dir.write("kubeconfig", config.to_string());

        let open = Arc::new(Mutex::new(None::<Vec<TcpStream>>));
        let shared = Arc::downgrade(&open);
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let Some(open) = shared.upgrade() else { break };
                if let Some(open) = &mut *open.lock().unwrap() {
                    let server = TcpStream::connect((host.as_str(), port)).unwrap();
                    relay(&client, &server);
                    relay(&server, &client);
                    open.extend([client, server]);
                }
            }
        });
        Self { dir, address, open }
    }

    fn up(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }

    fn down(&self) {
        for stream in self.open.lock().unwrap().take().unwrap_or_default() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.down();
        self.open = Arc::default();
        // Only a connection wakes the thread from `accept`.
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}
