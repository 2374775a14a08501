//! Secrets that the gateway adds on the way out.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use arq_tests::{Authority, Client, Gateway, Key, Setup, Web, assert_holds};
use serde_json::{Value, json};

use super::{ACCEPTED, Outside, UPGRADE, ask, assert_echoes, assert_statuses, dial};

const SECRET: &str = "the-operators-secret";

/// Adds a credential for `/v1/messages` to the profile `dev`, with these further settings.
pub(super) fn credential(setup: Setup, name: &str, upstream: &str, more: &[&str]) -> Setup {
    let table = format!("profiles.dev.credentials.{name}");
    let upstream = format!("upstream = '{upstream}'");
    let usual = [&upstream, "header = 'x-token'", "paths = ['/v1/messages']"];
    let lines = usual.iter().chain(more);
    lines.fold(setup, |setup, line| setup.set(&table, line))
}

pub(super) fn request(method: &str, path: &str) -> String {
    format!("{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:3128\r\n\r\n")
}

struct Fixture {
    gateway: Gateway,
    plain: Web,
    _misnamed: Web,
}

static SHARED: LazyLock<Fixture> = LazyLock::new(|| {
    let (outside, plain, stranger) = (Outside::shared(), Web::start(), Authority::default());
    let misnamed = Web::options().at(outside.address, 0);
    let misnamed = misnamed.tls(&outside.authority, &["two.test"]).start();
    let mut setup = outside.setup(&[]).log_level("debug");
    setup.dir.write("secret", format!("{SECRET}\n"));
    setup.dir.write("ca.pem", outside.authority.pem());
    setup.dir.write("stranger.pem", stranger.pem());
    let (file, ca) = ("secret_file = 'secret'", "ca_file = 'ca.pem'");
    let bearer = [
        "header = 'Authorization'",
        "format = 'Bearer {secret}'",
        file,
    ];
    let credentials: [(&str, &str, &[&str]); 6] = [
        ("api", "https://one.test", &[file, ca]),
        ("plain", &format!("http://{}/base", plain.address), &bearer),
        ("unset", "https://one.test", &[ca]),
        ("system", "https://one.test", &[file]),
        (
            "stranger",
            "https://one.test",
            &[file, "ca_file = 'stranger.pem'"],
        ),
        (
            "misnamed",
            &format!("https://one.test:{}", misnamed.port()),
            &[file, ca],
        ),
    ];
    for (name, upstream, more) in credentials {
        setup = credential(setup, name, upstream, more);
    }
    Fixture {
        gateway: setup.start(),
        plain,
        _misnamed: misnamed,
    }
});

fn ssh() -> &'static Client {
    &SHARED.gateway.client
}

/// The request as the mock upstream got it.
#[track_caller]
fn relayed(ssh: &Client, curl: &str) -> Value {
    ssh.run(&format!("curl -sS --fail-with-body {curl}")).json()
}

#[test(any_engine)]
fn command_starts_without_the_secret_of_an_optional_credential() {
    let setup = Outside::shared().setup(&[]);
    let setup = setup.set("profiles.dev", "command = ['echo', 'started']");
    let gateway = credential(setup, "api", "https://one.test", &["optional = true"]).start();
    assert_eq!(gateway.client.tty().shell().run().ok(), "started");
    let request = request("GET", "/api/v1/messages");
    assert_eq!(ask(&gateway.client, &request).0, 401);
}

#[test(any_engine)]
fn scoped_package_is_asked_for_as_npm_spells_it() {
    let got = relayed(ssh(), "127.0.0.1:3128/api/v1/messages/@team%2flib");
    assert_eq!(got["path"], "/v1/messages/@team%2flib");
}

#[test(any_engine)]
fn real_secret_replaces_whatever_credentials_the_sandbox_sends() {
    let own = "Authorization Proxy-Authorization Cookie X-Api-Key api-key X-Token x-token";
    let own: Vec<_> = own
        .split(' ')
        .map(|name| format!("-H {name}:own"))
        .collect();
    let url = "127.0.0.1:3128/api/v1/messages?beta=true";
    let got = relayed(
        ssh(),
        &format!("{} -H x-kept:yes -d hello {url}", own.join(" ")),
    );
    assert_eq!(got["headers"]["x-token"], SECRET);
    assert!(!got.to_string().contains("own"), "{got}");
    assert_eq!(got["headers"]["x-kept"], "yes");
    assert_eq!(got["headers"]["host"], "one.test");
    assert_eq!(got["method"], "POST");
    assert_eq!(got["path"], "/v1/messages?beta=true");
    assert_eq!(got["body"], "hello");
}

#[test(any_engine)]
fn upstream_may_have_a_base_path_and_the_secret_a_format() {
    let got = relayed(ssh(), "127.0.0.1:3128/plain/v1/messages/count");
    assert_eq!(got["path"], "/base/v1/messages/count");
    assert_eq!(got["headers"]["authorization"], format!("Bearer {SECRET}"));
}

#[test(any_engine)]
fn secret_is_not_in_the_sandbox_on_the_engine_or_in_the_log() {
    ssh()
        .run("curl -fsS -o /dev/null 127.0.0.1:3128/api/v1/messages")
        .ok();
    let inside =
        ssh().run("env; cat /proc/*/environ /proc/*/cmdline; grep -rI . ~ /tmp /workspace");
    let on_engine = SHARED.gateway.instance().describe("dev").to_string();
    let described = ssh().control("inspect dev --json").ok();
    for text in [inside.text(), on_engine, described, SHARED.gateway.log()] {
        assert!(!text.is_empty() && !text.contains(SECRET), "{text}");
    }
}

#[test(any_engine)]
fn requests_cannot_escape_the_listed_paths() {
    let paths = [
        "/escape",
        "/v1/escape",
        "/v1/messages-escape",
        "/v1/messages/../escape",
        "/v1/messages/./escape",
        "/v1/messages/%2e%2E/escape",
        "/v1/messages/.%2e/escape",
        "/v1/messages/..%2fescape",
        "/v1/messages/a%2Fescape",
        "/v1/messages/..%5cescape",
        "/v1/messages/..\\escape",
        "/escape?/v1/messages",
    ];
    let mut cases = paths
        .map(|path| (request("GET", &format!("/api{path}")), 403))
        .to_vec();
    cases.extend([
        // Its answer would hold the secret.
        (request("TRACE", "/api/v1/messages/escape"), 403),
        (request("GET", "/unknown/v1/messages/escape"), 404),
        (request("GET", "/unset/v1/messages/escape"), 401),
        // A credential does not put its upstream on the allowlist.
        (super::connect("one.test:443"), 403),
    ]);
    assert_statuses(ssh(), &cases);
    assert!(!Outside::shared().saw("escape"));
}

#[test(any_engine)]
fn exact_paths_and_methods_narrow_a_credential() {
    let api = Web::start();
    let setup = Outside::shared().setup(&[]);
    setup.dir.write("secret", SECRET);
    let narrow = [
        "secret_file = 'secret'",
        "paths = []",
        "exact_paths = ['/v1/messages']",
        "methods = ['POST']",
    ];
    let gateway = credential(setup, "api", &format!("http://{}", api.address), &narrow).start();
    let ssh = &gateway.client;
    let url = "127.0.0.1:3128/api/v1/messages";
    let got = relayed(
        ssh,
        &format!("-d hello -H X-HTTP-Method:DELETE {url}?beta=true"),
    );
    assert_eq!(got["headers"]["x-token"], SECRET);
    assert_eq!(got["headers"]["x-http-method"], Value::Null);
    for (arguments, allowed) in [
        (format!("-d hello {url}/batches"), "/v1/messages"),
        (format!("-d hello {url}/"), "/v1/messages"),
        (format!("-X DELETE {url}"), "POST"),
        (url.to_owned(), "POST"),
    ] {
        let answer = ssh
            .run(&format!("curl -sS -w '%{{http_code}}' {arguments}"))
            .ok();
        assert_eq!(
            answer,
            format!("arq: the credential api allows only {allowed}\n403")
        );
    }
    assert_eq!(api.requests().len(), 1);
}

#[test(any_engine)]
fn upstream_needs_a_certificate_for_its_name_from_a_trusted_root() {
    let cases = ["system", "stranger", "misnamed"].map(|name| {
        (
            request("GET", &format!("/{name}/v1/messages/unverified")),
            502,
        )
    });
    assert_statuses(ssh(), &cases);
    assert!(!Outside::shared().saw("unverified"));
}

#[test(any_engine)]
fn plain_http_upstream_must_be_on_loopback() {
    let setup = Setup::sandboxed("absent");
    let setup = credential(setup, "api", "http://one.test", &[]);
    let output = setup.command("serve").run();
    assert_ne!(output.code, Some(0));
    assert_holds(&output.stderr, "upstream");
}

#[test(any_engine)]
fn redirects_are_passed_on_and_not_followed() {
    let to = format!("http://{}/base/v1/messages/followed", SHARED.plain.address);
    let path = format!("/plain/v1/messages/redirect?to={to}");
    assert_eq!(ask(ssh(), &request("GET", &path)).0, 302);
    let requests = SHARED.plain.requests();
    assert!(
        requests
            .iter()
            .all(|got| got["path"] != "/base/v1/messages/followed")
    );
}

#[test(any_engine)]
fn events_arrive_as_they_are_sent() {
    let url = "127.0.0.1:3128/api/v1/messages";
    let mut stream = ssh().exec(&format!("curl -fsSN {url}/events")).spawn();
    stream.expect("data: first");
    ssh().run(&format!("curl -fsS {url}/release")).ok();
    assert_holds(&stream.wait().ok(), "data: last");
}

#[test(any_engine)]
fn websockets_open_with_the_secret() {
    let path = "/v1/messages/socket";
    let upgrade = format!("GET /api{path} HTTP/1.1\r\nHost: 127.0.0.1:3128\r\n{UPGRADE}");
    let mut socket = dial(ssh(), &upgrade);
    socket.expect(ACCEPTED);
    assert_echoes(&mut socket);
    let requests = Outside::shared().https.requests();
    let got = requests.iter().find(|got| got["path"] == path).unwrap();
    assert_eq!(got["headers"]["x-token"], SECRET);
}

#[test(any_engine)]
fn users_own_secret_is_private_to_them_and_applies_at_once() {
    let (outside, key) = (Outside::shared(), Key::ed25519());
    let setup = outside.setup(&[]).user("bob", &key.public());
    setup.dir.write("secret", SECRET);
    let upstream = format!("http://{}", outside.address);
    let gateway = credential(setup, "api", &upstream, &["secret_file = 'secret'"]).start();
    let (alice, bob) = (&gateway.client, gateway.client.key(&key));
    let used = |ssh| relayed(ssh, "127.0.0.1:3128/api/v1/messages")["headers"]["x-token"].take();
    let set = |name, secret| {
        alice
            .login("arq")
            .exec(&format!("secret set {name}"))
            .feed(secret)
    };
    assert_eq!(used(alice), SECRET);

    for typed in ["alices-first\n", "alices-second\r\n", "alices-third"] {
        assert!(!set("api", typed).ok().contains("alices"));
        assert_eq!(used(alice), typed.trim_end());
    }
    for (name, secret) in [
        ("unknown", "x"),
        ("../api", "x"),
        ("api", ""),
        ("api", "a\r\nb: c"),
    ] {
        set(name, secret).arq_failure();
    }
    assert_eq!(used(alice), "alices-third");
    assert_eq!(used(&bob), SECRET);
    let file = gateway.setup.dir.path("state/secrets/alice/api");
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
    let listed = |ssh: &Client| ssh.control("secret ls --json").json();
    assert_eq!(listed(alice), json!([{"name": "api", "set": true}]));
    assert_eq!(listed(&bob), json!([{"name": "api", "set": false}]));
    assert!(!(alice.control("secret ls").ok() + &gateway.log()).contains("alices"));

    alice.control("secret rm api").ok();
    assert!(!fs::exists(&file).unwrap());
    assert_eq!(used(alice), SECRET);
    gateway.setup.dir.write("secret", "rotated\n");
    assert_eq!(used(alice), "rotated");
}

#[test(any_engine)]
fn command_without_its_secret_fails_before_anything_is_created() {
    let setup = Outside::shared().setup(&[]);
    let setup = setup.set("profiles.dev", "command = ['echo', 'started']");
    let gateway = credential(setup, "api", "https://one.test", &[]).start();
    let ssh = &gateway.client;
    let refused = ssh.tty().shell().run().exits(125);
    assert_holds(&(refused.text() + &refused.stderr), "secret set api");
    assert!(gateway.instance().is_empty());

    ssh.login("arq").exec("secret set api").feed("mine").ok();
    assert_holds(&ssh.tty().shell().run().ok(), "started");
}

#[test(docker)]
fn main_terminal_without_its_secret_makes_nothing_while_the_engines_first_answer_is_late() {
    let mut engine = arq_tests::EngineProxy::default();
    engine.up();
    let first_listing = engine.delay(&["GET", "/volumes"], 0);
    let setup = Setup::sandboxed(arq_tests::test_image())
        .set("engine", &engine.setting())
        .set("profiles.dev", "command = ['echo', 'started']")
        .set("profiles.dev", "detachable = true");
    let gateway = credential(setup, "api", "https://one.test", &[]).start();
    let call = first_listing.wait();
    let mut login = gateway.client.tty().shell().spawn();
    std::thread::sleep(std::time::Duration::from_secs(2));
    call.resume();
    let refused = login.wait().exits(125);
    assert_holds(&(refused.text() + &refused.stderr), "secret set api");
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn a_connection_is_reused_only_by_one_sandbox_for_one_credential() {
    let web = Web::start();
    let setup = Outside::shared().setup(&[]);
    setup.dir.write("secret", SECRET);
    let (upstream, file) = (
        format!("http://{}", web.address),
        ["secret_file = 'secret'"],
    );
    let setup = credential(setup, "one", &upstream, &file);
    let gateway = credential(setup, "two", &upstream, &file).start();
    let port_of = |sandbox: &str, name: &str, options: &str| {
        let curl = format!("{options} 127.0.0.1:3128/{name}/v1/messages");
        relayed(&gateway.client.login(sandbox), &curl);
        web.requests().last().unwrap()["port"].clone()
    };
    gateway.client.control("new dev.other").ok();
    let first = port_of("dev", "one", "");
    assert_eq!(port_of("dev", "one", "-d '{}'"), first);
    assert_ne!(port_of("dev", "two", ""), first);
    assert_ne!(port_of("dev.other", "one", ""), first);

    // A server that ignored this body would take it for the start of the next request.
    assert_eq!(port_of("dev", "one", "-d 'GET /other HTTP/1.1'"), first);
    let second = port_of("dev", "one", "");
    assert_ne!(second, first);
    gateway.setup.dir.write("secret", "another");
    assert_ne!(port_of("dev", "one", ""), second);
}
