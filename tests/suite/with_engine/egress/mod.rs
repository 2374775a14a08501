//! The ways in and out of a sandbox that has no network.
//!
//! Every name here is pinned to a mock, or answered by one, so that even a gateway that has lost a
//! rule sends nothing off this machine.

mod allowlist;
mod approvals;
mod credentials;
mod doors;
mod limits;
mod lookups;
mod metering;
mod previews;
mod record;
mod resolver;
mod revocation;
mod tools;
mod upstream_proxy;
mod webhooks;

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use arq_tests::{Authority, Client, Gateway, Process, Setup, Web, own_loopback, test_image};
use serde_json::{Value, json};

const EGRESS: &str = "profiles.dev.egress";

/// The names of the mocks.
const NAMES: [&str; 10] = [
    "under_score.test",
    "allowed.test",
    "sub.allowed.test",
    "wild.test",
    "a.wild.test",
    "a.b.wild.test",
    "notwild.test",
    "one.test",
    "two.test",
    "denied.test",
];

/// The outside world: one address, with HTTP on port 80 and HTTPS on port 443.
struct Outside {
    address: Ipv4Addr,
    authority: Authority,
    http: Web,
    https: Web,
}

impl Outside {
    fn start() -> Self {
        let (address, authority) = (own_loopback(), Authority::default());
        let https = Web::options().at(address, 443).tls(&authority, &NAMES);
        Self {
            address,
            http: Web::options().at(address, 80).start(),
            https: https.start(),
            authority,
        }
    }

    fn shared() -> &'static Self {
        static SHARED: LazyLock<Outside> = LazyLock::new(Outside::start);
        &SHARED
    }

    /// A gateway whose profile `dev` has every name pinned here, and allows these entries.
    fn setup(&self, allow: &[&str]) -> Setup {
        self.profile(Setup::sandboxed(test_image()), "dev", allow)
    }

    fn profile(&self, setup: Setup, name: &str, allow: &[&str]) -> Setup {
        let pins = NAMES.map(|name| format!("'{name}' = '{}'", self.address));
        let (profile, egress) = (
            format!("profiles.{name}"),
            format!("profiles.{name}.egress"),
        );
        setup
            .set(&profile, &format!("image = '{}'", test_image()))
            .set(&egress, &format!("hosts = {{ {} }}", pins.join(", ")))
            .set(&egress, &format!("allow = {allow:?}"))
    }

    /// Whether either mock has had a request whose path holds `mark`.
    fn saw(&self, mark: &str) -> bool {
        let requests = [self.http.requests(), self.https.requests()].concat();
        let mut paths = requests.iter().flat_map(|request| request["path"].as_str());
        paths.any(|path| path.contains(mark))
    }
}

/// A sandbox for the tests that change nothing. It has the mocks' authority in `/tmp/ca.pem`.
fn shared() -> &'static Client {
    static SHARED: LazyLock<Gateway> = LazyLock::new(|| {
        let outside = Outside::shared();
        let allow = [
            "allowed.test",
            "allowed.test:80",
            "allowed.test:81",
            "*.wild.test",
        ];
        let gateway = outside.setup(&allow).start();
        let copy = gateway.client.exec("cat >/tmp/ca.pem");
        copy.feed(outside.authority.pem()).ok();
        gateway
    });
    &SHARED.client
}

fn connect(target: &str) -> String {
    format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n")
}

/// A request to a proxy for `http://HOST/PATH`.
fn get(host: &str, path: &str) -> String {
    format!("GET http://{host}{path} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

/// Sends each list of requests on a connection of its own, and returns every status and body.
#[track_caller]
fn converse(ssh: &Client, connections: Value) -> Vec<(u16, String)> {
    let script = include_str!("../../../peers/raw_http.py");
    let python = ssh.exec(&format!("python3 -c '{script}'"));
    serde_json::from_value(python.feed(connections.to_string()).json()).unwrap()
}

#[track_caller]
fn ask(ssh: &Client, request: &str) -> (u16, String) {
    converse(ssh, json!([[request]])).remove(0)
}

/// Sends each request on a connection of its own, and compares the statuses.
#[track_caller]
fn assert_statuses(ssh: &Client, cases: &[(String, u16)]) {
    let connections = cases.iter().map(|(request, _)| json!([request]));
    let answers = converse(ssh, connections.collect());
    for ((request, expected), (status, body)) in cases.iter().zip(answers) {
        assert_eq!(status, *expected, "{request:.200}{body}");
    }
}

/// Whether the sandbox gets a page from port 80 of `host`. Anything but that or a refusal fails.
#[track_caller]
fn reaches(ssh: &Client, host: &str) -> bool {
    let curl = format!("curl -sS -o /dev/null -w '%{{http_code}}' http://{host}/");
    let status = ssh.run(&curl).ok();
    assert!(status == "200" || status == "403", "{host}: {status}");
    status == "200"
}

/// Sends `text` to the proxy. The process ends when either side hangs up.
#[track_caller]
fn dial(ssh: &Client, text: &str) -> Process {
    let mut socat = ssh.exec("socat -d -d -t0.1 - TCP:127.0.0.1:3128").spawn();
    socat.expect_stderr("starting data transfer");
    socat.send(text);
    socat
}

/// Waits for a line in the timeline of the sandbox `dev` that has all of `fields`, and returns it.
#[track_caller]
fn recorded(ssh: &Client, fields: Value) -> Value {
    let wanted = fields.as_object().unwrap();
    let mut found = None;
    arq_tests::eventually(&format!("the timeline has {fields}"), || {
        let has_fields = |line: &Value| wanted.iter().all(|(key, value)| line[key] == *value);
        found = timeline(ssh).into_iter().find(has_fields);
        found.is_some()
    });
    found.unwrap()
}

#[track_caller]
fn timeline(ssh: &Client) -> Vec<Value> {
    let log = ssh.control("log dev --json").ok();
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The headers that ask for a WebSocket, and the end of the request.
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
const ACCEPTED: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";

/// A tunnel to port 80 of `host`, whose far end echoes.
#[track_caller]
fn tunnel(ssh: &Client, host: &str) -> Process {
    let mut tunnel = dial(ssh, &connect(&format!("{host}:80")));
    tunnel.expect(" 200");
    tunnel.send(format!("GET /socket HTTP/1.1\r\nHost: {host}\r\n{UPGRADE}"));
    tunnel.expect(ACCEPTED);
    tunnel
}

#[track_caller]
fn assert_echoes(stream: &mut Process) {
    let text = format!("echo {}.", arq_tests::unique());
    stream.send(&text);
    stream.expect(&text);
}
