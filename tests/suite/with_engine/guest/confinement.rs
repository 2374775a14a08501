//! Forwards start in the sandbox, and only where the profile, the key and the certificate agree.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;

use arq_tests::sftp::{self, Request, Sftp, Status};
use arq_tests::{Agent, Client, Gateway, Key, LocalServer, Process, Scratch, Setup, remote_port};

use super::setup;

const TUNNELS: &str = "port-out socket-out port-in socket-in";
const EVERYTHING: &str = "port-out socket-out port-in socket-in agent";

/// Servers at both ends, with which to try each kind of forward.
struct Probe {
    port: u16,
    socket: String,
    near: LocalServer,
    agent: Agent,
    _servers: [Process; 2],
}

impl Probe {
    fn start(ssh: &Client) -> Self {
        let ((tcp, port), socket) = (ssh.serve_tcp(), ssh.remote_dir() + "/socket");
        let _servers = [tcp, ssh.serve(&format!("UNIX-LISTEN:{socket}"))];
        Self {
            port,
            socket,
            near: LocalServer::start(),
            agent: Agent::start(),
            _servers,
        }
    }

    fn listens(&self, ssh: &Client, at: &str) -> bool {
        let spec = format!("{at}:{}", self.near.address);
        let output = ssh
            .with(&["-o", "ExitOnForwardFailure=yes", "-R", &spec])
            .run("true");
        let refused = output.stderr.contains("remote port forwarding failed");
        output.exits(if refused { 255 } else { 0 });
        !refused
    }

    /// The kinds of forward that work, by the names in [`EVERYTHING`].
    fn allowed(&self, ssh: &Client) -> String {
        let keys = self.agent.forwarded_by(ssh).run("ssh-add -L || true").ok();
        let kinds = [
            ("port-out", opens(ssh, &format!("127.0.0.1:{}", self.port))),
            ("socket-out", opens_socket(ssh, &self.socket)),
            ("port-in", self.listens(ssh, "0")),
            (
                "socket-in",
                self.listens(ssh, &format!("{}{}", self.socket, remote_port())),
            ),
            ("agent", keys.contains(&self.agent.key.public())),
        ];
        let allowed = kinds.iter().filter(|(_, works)| *works);
        allowed.map(|(kind, _)| *kind).collect::<Vec<_>>().join(" ")
    }
}

fn opens(ssh: &Client, to: &str) -> bool {
    ssh.tunnel(to).feed("hello").text() == "HELLO"
}

fn opens_socket(ssh: &Client, path: &str) -> bool {
    ssh.scripted(&["ask-socket", path, "hello"]).run().ok() == "HELLO"
}

fn permissive() -> Setup {
    setup().set("profiles.dev", "agent_forwarding = true")
}

fn restrict(gateway: &Gateway, options: &str) {
    gateway.authorize(
        "alice",
        format!("{options} {}\n", gateway.setup.key.public()),
    );
}

#[test(docker)]
fn profile_decides_on_tunnels_and_the_agent() {
    let gateway = setup().start();
    let probe = Probe::start(&gateway.client);
    assert_eq!(probe.allowed(&gateway.client), TUNNELS);
    let gateway = permissive()
        .set("profiles.dev", "forwarding = false")
        .start();
    assert_eq!(probe.allowed(&gateway.client), "agent");
}

#[test(docker)]
fn keys_options_decide_on_tunnels_and_the_agent() {
    let other = Key::ed25519();
    let gateway = permissive().user("bob", &other.public()).start();
    let probe = Probe::start(&gateway.client.key(&other));
    for (options, allowed) in [
        ("no-pty", EVERYTHING),
        ("no-port-forwarding", "agent"),
        ("no-agent-forwarding", TUNNELS),
        ("restrict", ""),
        ("restrict,port-forwarding", TUNNELS),
    ] {
        restrict(&gateway, options);
        assert_eq!(probe.allowed(&gateway.client), allowed, "{options}");
    }
}

#[test(docker)]
fn certificates_extensions_decide_on_tunnels_and_the_agent() {
    let ca = Key::ed25519();
    let gateway = permissive().trust(&ca).start();
    let probe = Probe::start(&gateway.client);
    for (extension, allowed) in [
        ("permit-pty", ""),
        ("permit-port-forwarding", TUNNELS),
        ("permit-agent-forwarding", "agent"),
    ] {
        let key = ca.issue(&["-n", "alice", "-O", "clear", "-O", extension]);
        assert_eq!(
            probe.allowed(&gateway.client.key(&key)),
            allowed,
            "{extension}"
        );
    }
}

#[test(docker)]
fn permitopen_admits_only_what_it_names() {
    let other = Key::ed25519();
    let gateway = setup().user("bob", &other.public()).start();
    let (ssh, bob) = (&gateway.client, gateway.client.key(&other));
    let (probe, (_server, second)) = (Probe::start(&bob), bob.serve_tcp());
    let first = probe.port;

    restrict(&gateway, &format!("permitopen=\"127.0.0.1:{first}\""));
    assert!(opens(ssh, &format!("127.0.0.1:{first}")));
    assert!(!opens(ssh, &format!("127.0.0.1:{second}")));
    assert!(!opens(ssh, &format!("localhost:{first}")));
    assert!(!opens_socket(ssh, &probe.socket));

    restrict(&gateway, "permitopen=\"localhost:*\"");
    assert!(opens(ssh, &format!("localhost:{second}")));
    assert!(!opens(ssh, &format!("127.0.0.1:{second}")));
}

#[test(docker)]
fn permitlisten_admits_only_what_it_names() {
    let other = Key::ed25519();
    let gateway = setup().user("bob", &other.public()).start();
    let probe = Probe::start(&gateway.client.key(&other));
    let [bare, named, unlisted] = [(); 3].map(|()| remote_port());
    restrict(
        &gateway,
        &format!("permitlisten=\"{bare}\",permitlisten=\"localhost:{named}\""),
    );
    for (at, allowed) in [
        (format!("0.0.0.0:{named}"), false),
        (unlisted.to_string(), false),
        ("0".into(), false),
        (bare.to_string(), true),
        (named.to_string(), true),
    ] {
        assert_eq!(probe.listens(&gateway.client, &at), allowed, "{at}");
    }
}

#[test(docker)]
fn forced_command_replaces_sftp() {
    let gateway = setup().start();
    restrict(&gateway, "command=\"echo forced\"");
    assert_eq!(gateway.client.with(&["-s"]).run("sftp").ok(), "forced");
}

#[test(docker)]
fn forwards_never_reach_the_gateways_network() {
    let gateway = setup().start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    for host in ["127.0.0.1", "localhost"] {
        gateway
            .client
            .tunnel(&format!("{host}:{}", address.port()))
            .run()
            .exits(255);
    }
    // The port is taken on the gateway's side, so this could not succeed there.
    let (server, shared) = (LocalServer::start(), gateway.client.share());
    shared
        .forward("-R", &format!("{address}:{}", server.address))
        .ok();
    assert!(opens(&gateway.client, &address.to_string()));
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test(docker)]
fn forwards_and_sftp_never_reach_the_gateways_files() {
    let (gateway, dir) = (setup().start(), Scratch::default());
    let (existing, new) = (dir.path("existing"), dir.path("new"));
    let listener = UnixListener::bind(&existing).unwrap();
    listener.set_nonblocking(true).unwrap();
    assert!(!opens_socket(&gateway.client, &existing));
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    let (server, shared) = (LocalServer::start(), gateway.client.share());
    shared
        .forward("-R", &format!("{new}:{}", server.address))
        .exits(255);
    assert!(!Path::new(&new).exists());

    let stat = Request::on(sftp::STAT, &existing);
    assert_eq!(
        Sftp::start(&gateway.client).status(stat),
        Status::NoSuchFile
    );
}
