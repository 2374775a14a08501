//! The four servers, which all lead into one container.

use std::net::TcpListener;

use arq_tests::{Client, Cmd, Container, Gateway, Key, Login, Setup, docker, eventually};

pub const GUEST: usize = 0;
pub const DIRECT: usize = 1;
pub const INSIDE: usize = 2;
pub const HOP: usize = 3;

pub struct Field {
    /// A client of each server, indexed by the constants above.
    pub clients: [Client; 4],
    pub gateways: [Gateway; 2],
    /// The container where sessions land. It also runs the sshd called "inside".
    pub container: Container,
    /// Runs the sshd that forces `docker exec`.
    pub hop: Container,
    _key: Key,
}

pub fn tuned(client: &Client) -> Client {
    client.with(&["-o", "Ciphers=aes128-gcm@openssh.com"])
}

impl Field {
    pub fn start() -> Self {
        let key = Key::ed25519();
        let container = Container::start_with(&["--network=host"]);
        let hop = hop_to(&container);
        let gateways = [Setup::guest_in(&container), Setup::on(&container)].map(Setup::start);
        let clients = [
            tuned(&gateways[GUEST].client),
            tuned(&gateways[DIRECT].client),
            sshd(&container, &key, "Subsystem sftp internal-sftp"),
            sshd(
                &hop,
                &key,
                "Subsystem sftp /usr/lib/openssh/sftp-server\nForceCommand /usr/local/bin/hop",
            ),
        ];
        for client in &clients {
            client.run("true").ok();
        }
        Self {
            clients,
            gateways,
            container,
            hop,
            _key: key,
        }
    }
}

/// A container with this machine's `docker` command and the engine's socket.
fn hop_to(target: &Container) -> Container {
    let host = docker(["context", "inspect", "-f", "{{.Endpoints.docker.Host}}"]);
    let socket = host.run().ok().replace("unix://", "");
    let program = Cmd::new("sh").args(["-c", "command -v docker"]).run().ok();
    let hop = Container::start_with(&[
        "--network=host",
        &format!("--volume={socket}:/run/docker.sock"),
        &format!("--volume={program}:/usr/local/bin/docker:ro"),
    ]);
    let script = format!(
        "#!/bin/sh\nif [ -t 0 ]; then t=-t; fi\n\
         exec docker exec -i $t {} bash -c \"$SSH_ORIGINAL_COMMAND\"\n",
        target.name
    );
    hop.exec(
        "cat >/usr/local/bin/hop && chmod 755 /usr/local/bin/hop && \
         groupadd -o -g $(stat -c %g /run/docker.sock) engine && usermod -aG engine dev",
    )
    .feed(script)
    .ok();
    hop
}

fn sshd(container: &Container, key: &Key, settings: &str) -> Client {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
    let address = free.unwrap();
    let config = format!(
        "ListenAddress {address}\nHostKey /etc/ssh/host_key\nAuthorizedKeysFile /etc/ssh/keys\n\
         AuthenticationMethods publickey\nPrintMotd no\nPrintLastLog no\n{settings}\n"
    );
    container.exec("cat >/etc/ssh/keys").feed(key.public()).ok();
    let host_key = container
        .exec(
            "cat >/etc/ssh/sshd_config && mkdir -p /run/sshd && \
             ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key && \
             /usr/sbin/sshd && cat /etc/ssh/host_key.pub",
        )
        .feed(config)
        .ok();
    let client = tuned(&Client::new(address.port(), &host_key, key));
    eventually("sshd listens", || client.try_login() == Login::Admitted);
    client
}
