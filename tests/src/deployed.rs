//! A gateway that runs in the cluster from the shipped manifests, and a route to it.

use std::io::{self, BufRead, BufReader};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, thread};

use crate::kubectl::variable;
use crate::run::source;
use crate::{Client, Cmd, Key, Login, docker, eventually, kubectl_in, namespace};

/// A gateway in the cluster. `cluster/deploy.sh` gives it the profiles `dev` and `kept` (detachable).
pub struct Deployed {
    namespace: String,
    /// Logs in as `dev`, and accepts only the host key that the gateway had at first.
    pub client: Client,
}

impl Deployed {
    pub const POD: &str = "arq-gateway-0";

    /// The gateway that was deployed for the run. On the run's own node it is reached by its Service.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Deployed> = LazyLock::new(|| {
            let port = match env::var("ARQ_TEST_NODE") {
                Ok(node) => {
                    let published = docker(["port", &node, "30022"]).run().ok();
                    published.parse::<SocketAddr>().unwrap().port()
                }
                Err(_) => relay(namespace()),
            };
            Deployed::at(namespace(), port)
        });
        // Outside the lock, so that each test reports a missing cluster.
        namespace();
        &SHARED
    }

    /// Deploys another gateway, with a further line under `[engine]`. The caller removes the namespace.
    #[track_caller]
    pub fn apply(namespace: &str, engine_setting: &str) -> Self {
        let deploy = Cmd::new(source("cluster/deploy.sh"));
        deploy.args([namespace, engine_setting]).run().ok();
        Self::at(namespace.into(), relay(namespace.into()))
    }

    fn at(namespace: String, port: u16) -> Self {
        let print = ["exec", Self::POD, "--", "arq-gateway", "ssh-config"];
        let printed = kubectl_in(&namespace, print).run().ok();
        let host_key = printed
            .lines()
            .find_map(|line| Some(&line[line.find("ssh-ed25519 ")?..]))
            .unwrap_or_else(|| panic!("no host key in:\n{printed}"));
        let client =
            Client::new(port, host_key, &Key::ed25519()).identity(&variable("ARQ_TEST_KEY"));
        let deployed = Self { namespace, client };
        deployed.await_login();
        deployed
    }

    #[track_caller]
    fn await_login(&self) {
        let client = self.client.login("arq").with(&["-o", "ConnectTimeout=5"]);
        eventually("the deployed gateway lets its user in", || {
            client.try_login() == Login::Admitted
        });
    }

    /// Deletes its Pod, and waits until the next one serves.
    #[track_caller]
    pub fn replace_pod(&self) {
        let delete = ["delete", "pod", Self::POD];
        kubectl_in(&self.namespace, delete).run().ok();
        let ready = r#"--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}"#;
        eventually("the gateway's next Pod is ready", || {
            let get = kubectl_in(&self.namespace, ["get", "pod", Self::POD, ready]);
            get.run().text() == "True"
        });
        self.await_login();
    }

    pub fn show_log(&self) {
        let log = kubectl_in(&self.namespace, ["logs", "--tail=20", Self::POD]).run();
        println!("the gateway's log ends:\n{}", log.text());
    }
}

/// Returns a port of loopback that leads to the gateway. `kubectl port-forward` exits when a
/// connection is reset, so each connection gets its own.
fn relay(namespace: String) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let namespace = namespace.clone();
            thread::spawn(move || forward(&namespace, &client));
        }
    });
    port
}

fn forward(namespace: &str, client: &TcpStream) -> io::Result<()> {
    let arguments = ["port-forward", "--address=127.0.0.1", Deployed::POD, ":ssh"];
    let (_kubectl, stdout) = kubectl_in(namespace, arguments)
        .deadline(Duration::from_secs(3600))
        .spawn_unread();
    let mut stdout = BufReader::new(stdout);
    let mut line = String::new();
    stdout.read_line(&mut line)?;
    let address = line
        .split(' ')
        .find_map(|word| word.parse::<SocketAddr>().ok());
    let server = TcpStream::connect(address.ok_or(io::ErrorKind::NotConnected)?)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(client, &server));
        pump(&server, client);
    });
    Ok(())
}
