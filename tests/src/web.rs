//! Mock web servers on loopback. `peers/web.py` says how they answer.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr};
use std::process;
use std::time::Duration;

use serde_json::Value;

use crate::{Cmd, Process, Scratch, peer, unique};

/// A loopback address of the caller's own, on which fixed ports such as 443 are free.
pub fn own_loopback() -> Ipv4Addr {
    let run = 1 + process::id() % 254;
    Ipv4Addr::from_bits(127 << 24 | run << 16 | unique() & 0xffff)
}

/// A throwaway certificate authority.
pub struct Authority(Scratch);

impl Default for Authority {
    fn default() -> Self {
        let authority = Self(Scratch::default());
        new_certificate("/CN=Throwaway CA", &authority.0.path("key"))
            .args(["-addext", "keyUsage=critical,keyCertSign"])
            .args(["-out", &authority.path()])
            .run()
            .ok();
        authority
    }
}

impl Authority {
    /// The file with its certificate.
    pub fn path(&self) -> String {
        self.0.path("ca.pem")
    }

    pub fn pem(&self) -> String {
        self.0.read("ca.pem")
    }

    /// A new key and its certificate for these host names, as PEM.
    fn issue(&self, names: &[&str]) -> String {
        let names: Vec<_> = names.iter().map(|name| format!("DNS:{name}")).collect();
        new_certificate("/CN=Mock", "-")
            .args(["-CA", &self.path(), "-CAkey", &self.0.path("key")])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", &format!("subjectAltName={}", names.join(","))])
            .run()
            .ok()
    }
}

fn new_certificate(subject: &str, key_file: &str) -> Cmd {
    Cmd::new("openssl")
        .args("req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '))
        .args(["-subj", subject, "-keyout", key_file])
}

/// A mock that has not started yet: plain HTTP on any port of 127.0.0.1, unless changed.
#[must_use]
pub struct WebOptions {
    address: SocketAddr,
    dir: Scratch,
    flags: Vec<String>,
}

impl WebOptions {
    /// Port 0 is any free port.
    pub fn at(mut self, address: Ipv4Addr, port: u16) -> Self {
        self.address = (address, port).into();
        self
    }

    /// Speaks TLS, with a certificate for `names`.
    pub fn tls(self, authority: &Authority, names: &[&str]) -> Self {
        let file = self.dir.write("tls.pem", authority.issue(names) + "\n");
        self.flag("--tls", &file)
    }

    /// Serves a folder's files.
    pub fn folder(self, path: &str) -> Self {
        self.flag("--folder", path)
    }

    /// Answers 401 unless the request has this header, given as `NAME: VALUE`.
    pub fn demand(self, header: &str) -> Self {
        self.flag("--demand", header)
    }

    fn flag(mut self, name: &str, value: &str) -> Self {
        self.flags.extend([name.into(), value.into()]);
        self
    }

    #[track_caller]
    pub fn start(self) -> Web {
        let mut address = self.address;
        let (mut process, stdout) = peer("web.py")
            .args([address.ip().to_string(), address.port().to_string()])
            .args(["--record", &self.dir.write("record", "")])
            .args(&self.flags)
            .deadline(Duration::from_secs(3600))
            .spawn_unread();
        let Some(Ok(line)) = BufReader::new(stdout).lines().next() else {
            panic!(
                "no mock can listen on {address}; a port below 1024 needs root, or \
                 `sysctl net.ipv4.ip_unprivileged_port_start=0`:\n{}",
                process.wait().stderr
            );
        };
        address.set_port(line.split(' ').nth(1).unwrap().parse().unwrap());
        Web {
            address,
            _process: process,
            dir: self.dir,
        }
    }
}

/// A running mock, stopped with the value.
pub struct Web {
    pub address: SocketAddr,
    _process: Process,
    dir: Scratch,
}

impl Web {
    pub fn options() -> WebOptions {
        WebOptions {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            dir: Scratch::default(),
            flags: vec![],
        }
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::options().start()
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Each request so far: `method`, `path`, `headers` (names in lower case), `body`, and the
    /// client's `port`.
    pub fn requests(&self) -> Vec<Value> {
        self.entries_with("method")
    }

    /// How many connections to a TLS mock have sent it anything.
    pub fn greetings(&self) -> usize {
        self.entries_with("greeting").len()
    }

    fn entries_with(&self, field: &str) -> Vec<Value> {
        let record = self.dir.read("record");
        let entries = record.lines().flat_map(serde_json::from_str::<Value>);
        entries.filter(|entry| !entry[field].is_null()).collect()
    }
}
