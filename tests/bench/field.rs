//! The four servers. Each leads into a container of the test image, with a volume at `/workspace`.

use std::net::TcpListener;

use arq_tests::{
    Client, Cmd, Container, Gateway, Key, Login, Setup, docker, eventually, test_image,
};

pub const SOCKET: usize = 0;
pub const EXEC: usize = 1;
pub const INSIDE: usize = 2;
pub const HOP: usize = 3;

/// Prints `READY`, and then each key.
pub const ECHO: &str = "stty raw -echo; printf READY; exec cat";

pub struct Field {
    /// A client of each server, indexed by the constants above.
    pub clients: [Client; 4],
    /// The same, with the client's default cipher.
    pub untuned: [Client; 4],
    pub gateways: [Gateway; 2],
    /// Runs the sshd called "inside". The hop leads there too.
    pub container: Container,
    /// Runs the sshd that forces `docker exec`.
    pub hop: Container,
    _key: Key,
}

pub fn tuned(client: &Client) -> Client {
    client.with(&["-o", "Ciphers=aes128-gcm@openssh.com"])
}

/// A gateway whose profile `dev` has room for many terminals, and whose `agent` records its one.
fn gateway(link: &str) -> Gateway {
    Setup::sandboxed(test_image())
        .set("engine", &format!("link = '{link}'"))
        .set("profiles.dev", "pids = 4096")
        .set("profiles.agent", &format!("image = '{}'", test_image()))
        .set(
            "profiles.agent",
            &format!("command = ['sh', '-c', '{ECHO}']"),
        )
        .set("profiles.agent", "detachable = true")
        .set("profiles.agent", "record = true")
        .start()
}

impl Field {
    pub fn start() -> Self {
        let key = Key::ed25519();
        let container = Container::start_with(&["--network=host", "--volume=/workspace"]);
        container.exec("chown dev /workspace").run().ok();
        let hop = hop_to(&container);
        let gateways = ["auto", "exec"].map(gateway);
        let untuned = [
            gateways[SOCKET].client.login("dev"),
            gateways[EXEC].client.login("dev"),
            sshd(&container, &key, "Subsystem sftp internal-sftp"),
            sshd(
                &hop,
                &key,
                "Subsystem sftp /usr/lib/openssh/sftp-server\nForceCommand /usr/local/bin/hop",
            ),
        ];
        let clients = untuned.each_ref().map(tuned);
        for client in &clients {
            client.run("true").ok();
        }
        let inspected = clients[SOCKET].control("inspect dev --json").json();
        assert_eq!(inspected["link"]["kind"], "socket", "{inspected}");
        Self {
            clients,
            untuned,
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
    let client = Client::new(address.port(), &host_key, key);
    eventually("sshd listens", || client.try_login() == Login::Admitted);
    client
}
