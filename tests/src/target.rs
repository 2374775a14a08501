//! The servers that the conformance suite runs against, each started once and shared.

use std::env;
use std::net::SocketAddr;
use std::ops::Deref;
use std::sync::LazyLock;

use crate::container::IPV6_LOOPBACK;
use crate::{
    Client, Container, Deployed, Gateway, Key, Login, Setup, docker, eventually, on_kubernetes,
    test_image, unique,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// OpenSSH's own server in the test image: the reference.
    Sshd,
    /// The gateway, with `transport = "direct"`.
    Direct,
    /// The gateway, with `transport = "guest"` and `agent_forwarding = true`.
    Guest,
    /// The gateway, with a hardened sandbox of the test image, `workdir = "~"` and agent forwarding.
    /// `ARQ_TEST_RUNTIME` sets its `runtime`. On Kubernetes it is the deployed gateway.
    Sandbox,
}

/// A server that leads to the same container on every connection. It derefs to its client.
pub struct Target(Server);

enum Server {
    Sshd {
        client: Client,
        _key: Key,
        _container: Container,
    },
    Gateway(Box<Gateway>),
    Deployed(&'static Deployed),
}

impl Target {
    pub fn of(kind: Kind) -> &'static Self {
        static SSHD: LazyLock<Target> = LazyLock::new(Target::sshd);
        static DIRECT: LazyLock<Target> =
            LazyLock::new(|| Target::gateway(Setup::on(Container::shared())));
        static GUEST: LazyLock<Target> = LazyLock::new(|| {
            let setup = Setup::guest_in(Container::shared());
            Target::gateway(setup.set("profiles.dev", "agent_forwarding = true"))
        });
        static SANDBOX: LazyLock<Target> = LazyLock::new(Target::sandbox);
        static DEPLOYED: LazyLock<Target> =
            LazyLock::new(|| Target(Server::Deployed(Deployed::shared())));
        if kind == Kind::Sandbox && on_kubernetes() {
            return &DEPLOYED;
        }
        // Outside the locks, so that each test reports a missing engine, not a poisoned lock.
        Container::shared();
        match kind {
            Kind::Sshd => &SSHD,
            Kind::Direct => &DIRECT,
            Kind::Guest => &GUEST,
            Kind::Sandbox => &SANDBOX,
        }
    }

    fn gateway(setup: Setup) -> Self {
        Self(Server::Gateway(Box::new(setup.start())))
    }

    fn sandbox() -> Self {
        let mut setup = Setup::sandboxed(test_image())
            .set("profiles.dev", "workdir = '~'")
            .set("profiles.dev", "agent_forwarding = true");
        if let Ok(runtime) = env::var("ARQ_TEST_RUNTIME") {
            setup = setup.set("profiles.dev", &format!("runtime = '{runtime}'"));
        }
        Self::gateway(setup)
    }

    fn sshd() -> Self {
        let key = Key::ed25519();
        let container = Container::start_with(&["--publish", "127.0.0.1::22", IPV6_LOOPBACK]);
        let host_key = container
            .exec("/usr/local/sbin/start-sshd")
            .feed(key.public())
            .ok();
        let address: SocketAddr = docker(["port", &container.name, "22"])
            .run()
            .ok()
            .parse()
            .unwrap();
        let client = Client::new(address.port(), &host_key, &key);
        eventually("sshd listens", || client.try_login() == Login::Admitted);
        Self(Server::Sshd {
            client,
            _key: key,
            _container: container,
        })
    }

    /// Prints the end of the server's log, if it is a gateway.
    pub fn show_log(&self) {
        match &self.0 {
            Server::Sshd { .. } => {}
            Server::Gateway(gateway) => gateway.show_log(),
            Server::Deployed(gateway) => gateway.show_log(),
        }
    }
}

impl Deref for Target {
    type Target = Client;

    fn deref(&self) -> &Client {
        match &self.0 {
            Server::Sshd { client, .. } => client,
            Server::Gateway(gateway) => &gateway.client,
            Server::Deployed(gateway) => &gateway.client,
        }
    }
}

/// Ways for tests that share a container to keep apart.
impl Client {
    /// Makes an empty folder in the container.
    #[track_caller]
    pub fn remote_dir(&self) -> String {
        self.run("mktemp -d").ok()
    }

    /// A command line that sleeps for long and that no other test runs.
    pub fn marked_sleep(&self) -> String {
        format!("sleep 600.{}", unique())
    }

    /// Whether a process in the container has exactly this command line.
    #[track_caller]
    pub fn is_running(&self, command_line: &str) -> bool {
        let output = self.run(&format!("pgrep -xf '{command_line}'"));
        assert!(matches!(output.code, Some(0 | 1)), "{output:?}");
        output.code == Some(0)
    }
}
