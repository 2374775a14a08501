//! The two ends of a forward. Each server answers a stream, once it has ended, in upper case.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::{Client, Cmd, Key, Output, Process, Scratch, SharedConnection, unique};

/// A port in a container that no other test uses, below those that the kernel hands out.
pub fn remote_port() -> u16 {
    10_000 + (unique() % 20_000) as u16
}

/// A server on the host's loopback, stopped with the value.
pub struct LocalServer {
    pub address: SocketAddr,
    stopped: Arc<AtomicBool>,
}

impl LocalServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let stopped = Arc::new(AtomicBool::new(false));
        let stop = stopped.clone();
        thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for mut stream in streams.take_while(|_| !stop.load(Ordering::SeqCst)) {
                thread::spawn(move || {
                    let mut request = Vec::new();
                    stream.read_to_end(&mut request)?;
                    stream.write_all(&request.to_ascii_uppercase())
                });
            }
        });
        Self { address, stopped }
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

/// An `ssh-agent` that holds one throwaway key.
pub struct Agent {
    pub key: Key,
    dir: Scratch,
    _process: Process,
}

impl Agent {
    pub fn start() -> Self {
        let key = Key::ed25519();
        let dir = Scratch::default();
        let socket = dir.path("agent");
        let process = Cmd::new("ssh-agent").args(["-D", "-a", &socket]).spawn();
        process.expect("SSH_AUTH_SOCK");
        let add = Cmd::new("ssh-add").arg(key.path());
        add.env("SSH_AUTH_SOCK", &socket).run().ok();
        Self {
            key,
            dir,
            _process: process,
        }
    }

    /// A copy of `ssh` that forwards this agent.
    pub fn forwarded_by(&self, ssh: &Client) -> Client {
        ssh.with(&[
            "-A",
            "-o",
            &format!("IdentityAgent={}", self.dir.path("agent")),
        ])
    }
}

impl Client {
    /// Starts a server in the container, at a listening address of socat's.
    #[track_caller]
    pub fn serve(&self, address: &str) -> Process {
        let socat = format!("socat -d -d -t30 {address},fork,backlog=64 'EXEC:tr a-z A-Z'");
        let server = self.tty().exec(&socat).spawn();
        server.expect("listening on");
        server
    }

    /// Starts a server on the container's IPv4 loopback, and returns its port too.
    #[track_caller]
    pub fn serve_tcp(&self) -> (Process, u16) {
        let port = remote_port();
        (
            self.serve(&format!("TCP4-LISTEN:{port},bind=127.0.0.1")),
            port,
        )
    }

    /// Connects stdin and stdout, from inside the container, to an address of socat's.
    pub fn dial(&self, address: &str) -> Cmd {
        self.exec(&format!("socat -t30 - {address}"))
    }

    /// `ssh -W`, to `HOST:PORT`.
    pub fn tunnel(&self, to: &str) -> Cmd {
        self.with(&["-W", to]).shell()
    }

    /// The addresses at which the container listens on `port`, as `/proc/net` spells them.
    #[track_caller]
    pub fn listeners(&self, port: u16) -> Vec<String> {
        let table = self.run("cat /proc/net/tcp*").ok();
        let suffix = format!(":{port:04X}");
        let address = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, "0A", ..] => local.strip_suffix(&suffix).map(String::from),
            _ => None,
        };
        table.lines().filter_map(address).collect()
    }
}

impl SharedConnection {
    /// Asks for a forward, as `("-R", "0:HOST:PORT")`, and waits for the answer.
    pub fn forward(&self, flag: &str, spec: &str) -> Output {
        self.client
            .with(&["-O", "forward", flag, spec])
            .shell()
            .run()
    }

    pub fn cancel(&self, flag: &str, spec: &str) -> Output {
        self.client
            .with(&["-O", "cancel", flag, spec])
            .shell()
            .run()
    }
}
