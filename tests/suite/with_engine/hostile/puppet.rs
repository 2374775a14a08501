//! A scripted guest, which speaks HTTP/2 frames by hand, so that it can break any rule.
//!
//! On an exec, the real guest's file is replaced by a relay to a socket that the test holds. On a
//! socket, the real guest is frozen, and the test calls the gateway with its token.

use std::fs::{Permissions, set_permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use arq_tests::{Container, Gateway, Scratch, Setup, docker, eventually, test_image};
use serde_json::Value;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const PING: u8 = 6;
pub const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK.
pub const STATUS_OK: &[u8] = &[0x88];

/// The profile `dev` leads to the puppet, and `honest` to a real guest elsewhere.
pub struct Stage {
    pub gateway: Gateway,
    link: Link,
}

enum Link {
    Exec {
        container: Container,
        listener: UnixListener,
        _folder: Scratch,
    },
    Socket {
        container: String,
        folder: String,
    },
}

fn start(setup: Setup) -> Gateway {
    setup
        .set("profiles.dev", "agent_forwarding = true")
        .profile("honest", &Container::shared().name)
        .set("profiles.honest", "transport = 'guest'")
        .set("limits", "guest_timeout = '5s'")
        .start()
}

impl Stage {
    /// One on each kind of link, each made when it is needed.
    pub fn each() -> impl Iterator<Item = Self> {
        [Self::on_exec, Self::on_socket]
            .into_iter()
            .map(|make| make())
    }

    pub fn on_exec() -> Self {
        let folder = Scratch::default();
        let listener = UnixListener::bind(folder.path("puppet")).unwrap();
        listener.set_nonblocking(true).unwrap();
        set_permissions(folder.path("puppet"), Permissions::from_mode(0o777)).unwrap();
        let mount = format!("{}:/puppet", folder.path("puppet"));
        let container = Container::start_with(&["--network", "none", "--volume", &mount]);
        let gateway = start(Setup::on(&container).set("profiles.dev", "transport = 'guest'"));
        gateway.setup.command("check").run().ok();
        let swap = r#"cd /tmp/.arq-* && for guest in guest-*; do
            mv $guest real; printf '#!/bin/sh\nexec socat - UNIX:/puppet\n' >$guest; chmod 755 $guest; done"#;
        container.exec(swap).run().ok();
        let link = Link::Exec {
            container,
            listener,
            _folder: folder,
        };
        Self { gateway, link }
    }

    pub fn on_socket() -> Self {
        let setup = Setup::on_docker(test_image()).set("engine", "link = 'auto'");
        let gateway = setup.start();
        gateway.client.run("true").ok();
        let id = gateway.client.control("inspect dev --json").json()["id"].take();
        let folder = format!("state/links/{}", id.as_str().unwrap());
        let folder = gateway.setup.dir.path(&folder);
        let container = gateway.instance().container("dev");
        let setup = gateway.kill();
        docker(["kill", "--signal", "STOP", &container]).run().ok();
        Self {
            gateway: start(setup),
            link: Link::Socket { container, folder },
        }
    }

    fn try_to_meet(&self) -> io::Result<UnixStream> {
        match &self.link {
            Link::Exec { listener, .. } => Ok(listener.accept()?.0),
            Link::Socket { folder, .. } => {
                let mut socket = UnixStream::connect(format!("{folder}/shared/socket"))?;
                socket.write_all(&std::fs::read(format!("{folder}/token-v1"))?)?;
                Ok(socket)
            }
        }
    }

    /// Waits for the gateway to link, and sends `greeting`.
    pub fn greet(&self, greeting: &[u8]) -> Puppet {
        let mut socket = None;
        eventually("the gateway links", || {
            socket = self.try_to_meet().ok();
            socket.is_some()
        });
        let mut socket = socket.unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        socket
            .set_write_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        socket.write_all(greeting).unwrap();
        Puppet(socket)
    }

    pub fn link(&self) -> Puppet {
        let mut puppet = self.greet(b"arq-link\0\0\0\x01");
        puppet.0.read_exact(&mut [0; 12 + 24]).unwrap();
        puppet.frame(SETTINGS, 0, 0, &[]).unwrap();
        puppet
    }

    /// The gateway is small still, serves other containers, and serves this one once it is honest.
    pub fn assert_unharmed(self) {
        assert_eq!(
            self.gateway.client.login("honest").run("echo other").ok(),
            "other"
        );
        let cure = match &self.link {
            Link::Exec { container, .. } => container.exec("cd /tmp/.arq-* && mv real guest-*"),
            Link::Socket { container, .. } => docker(["kill", "--signal", "CONT", container]),
        };
        cure.run().ok();
        assert_eq!(self.gateway.client.run("echo again").ok(), "again");
        let peak = self.gateway.peak_data_mib();
        assert!(peak < 24, "{peak} MiB");
    }
}

pub struct Puppet(pub UnixStream);

impl Puppet {
    pub fn frame(&mut self, kind: u8, flags: u8, stream: u32, body: &[u8]) -> io::Result<()> {
        let length = (body.len() as u32).to_be_bytes();
        self.0
            .write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), body].concat())
    }

    pub fn message(&mut self, stream: u32, json: &str) -> io::Result<()> {
        self.frame(
            DATA,
            0,
            stream,
            &[&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat(),
        )
    }

    /// The next request and its stream, on which the puppet may then send.
    pub fn request(&mut self) -> io::Result<(u32, Value)> {
        loop {
            let mut header = [0; 9];
            self.0.read_exact(&mut header)?;
            let mut body =
                vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
            self.0.read_exact(&mut body)?;
            let stream = u32::from_be_bytes(header[5..].try_into().unwrap());
            match (header[3], header[4]) {
                (SETTINGS | PING, 0) => {
                    self.frame(header[3], 1, 0, if header[3] == PING { &body } else { &[] })?
                }
                (DATA, _) if body.len() > 4 => {
                    self.frame(HEADERS, END_HEADERS, stream, STATUS_OK)?;
                    return Ok((stream, serde_json::from_slice(&body[4..]).unwrap()));
                }
                _ => {}
            }
        }
    }

    /// Grants requests to listen and refuses others, until one is wanted. Returns that one's stream.
    pub fn await_request(&mut self, is_wanted: impl Fn(&Value) -> bool) -> u32 {
        loop {
            let (stream, request) = self.request().unwrap();
            let reply = match &request["listen"] {
                _ if is_wanted(&request) => return stream,
                Value::Null => r#"{"refused":"unsupported"}"#,
                kind if kind == "agent" => r#"{"listening":{"unix":{"path":"/agent"}}}"#,
                kind if kind == "proxy" => {
                    r#"{"listening":{"tcp":{"host":"localhost","port":3128}}}"#
                }
                _ => r#"{"listening":{"tcp":{"host":"localhost","port":4000}}}"#,
            };
            self.message(stream, reply).unwrap();
        }
    }

    /// Pretends to start the next process, and returns its stream.
    pub fn start(&mut self) -> u32 {
        let stream = self.await_request(|it| it["start"].is_object());
        self.message(stream, r#"{"started":{"process":1}}"#)
            .unwrap();
        stream
    }
}
