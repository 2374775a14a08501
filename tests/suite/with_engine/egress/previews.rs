//! Web servers in a sandbox, seen from a browser.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use arq_tests::{
    Client, Cmd, Gateway, Key, Process, Setup, Web, assert_holds, remote_port, test_image,
};

use super::{ACCEPTED, UPGRADE, assert_echoes};

fn setup() -> Setup {
    Setup::sandboxed(test_image()).set("", "preview_listen = '127.0.0.1:0'")
}

static SHARED: LazyLock<Gateway> = LazyLock::new(|| setup().start());

/// Where the gateway serves previews.
fn listener(gateway: &Gateway) -> String {
    let mut address = None;
    arq_tests::eventually("previews are served", || {
        let mut events = gateway.events().into_iter();
        let event = events.find(|event| event["message"] == "serving previews");
        address = event.and_then(|event| event["address"].as_str().map(String::from));
        address.is_some()
    });
    address.unwrap()
}

/// Starts `peers/web.py` on the sandbox's loopback, to run until the sandbox stops.
#[track_caller]
fn serve(ssh: &Client, port: u16) {
    let file = format!("/tmp/web-{port}.py");
    let start = format!("cat >{file}; nohup python3 {file} 127.0.0.1 {port} >/dev/null 2>&1 &");
    ssh.exec(&start)
        .feed(include_str!("../../../peers/web.py"))
        .ok();
}

/// Starts a server in the sandbox `dev`, and returns its port and its preview's URL.
#[track_caller]
fn preview(ssh: &Client) -> (u16, String) {
    let port = remote_port();
    serve(ssh, port);
    (port, ssh.control(&format!("preview dev {port}")).ok())
}

#[track_caller]
fn token(url: &str) -> &str {
    url.split(['/', '.']).nth(2).unwrap()
}

/// Asks the gateway's listener for `url`, whatever address that names.
fn browse(gateway: &Gateway, url: &str) -> Cmd {
    let route = format!("::{}", listener(gateway));
    Cmd::new("curl").args(["-q", "-sSN", "--noproxy", "*", "--connect-to", &route, url])
}

#[track_caller]
fn status(gateway: &Gateway, url: &str) -> String {
    let curl = browse(gateway, url).args(["-o", "/dev/null", "-w", "%{http_code}"]);
    curl.run().ok()
}

#[test(any_engine)]
fn url_has_a_token_of_its_own_that_is_kept_out_of_referrers() {
    let (port, url) = preview(&SHARED.client);
    let (token, address) = (token(&url), listener(&SHARED));
    let (_, outer_port) = address.split_once(':').unwrap();
    assert_eq!(url, format!("http://{token}.localhost:{outer_port}/"));
    assert!(
        token.len() >= 32 && token.chars().all(|c| c.is_ascii_hexdigit()),
        "{token}"
    );
    assert_ne!(preview(&SHARED.client).1, url);

    let got = browse(&SHARED, &format!("{url}page?a=b"))
        .args(["-d", "form", "--referer", &format!("{url}form")])
        .args(["-H", &format!("Origin: {}", url.trim_end_matches('/'))])
        .run()
        .json();
    assert_eq!(got["path"], "/page?a=b");
    assert_eq!(got["body"], "form");
    assert_eq!(got["headers"]["host"], format!("localhost:{port}"));
    let inside = format!("http://localhost:{port}");
    assert_eq!(got["headers"]["origin"], inside);
    assert_eq!(got["headers"]["referer"], format!("{inside}/form"));
    let page = browse(&SHARED, &url).arg("-i").run().ok();
    assert_holds(&page.to_lowercase(), "referrer-policy: same-origin");
    assert!(!SHARED.log().contains(token));

    for wrong in [&"0".repeat(token.len()), &token[1..], "www"] {
        assert_eq!(status(&SHARED, &url.replace(token, wrong)), "404");
    }
    assert_eq!(status(&SHARED, &format!("http://{address}/")), "404");
}

#[test(any_engine)]
fn connection_without_a_token_gets_one_answer() {
    let mut socket = TcpStream::connect(listener(&SHARED)).unwrap();
    let requests = "GET / HTTP/1.1\r\nHost: www.localhost\r\n\r\n".repeat(3);
    socket.write_all(requests.as_bytes()).unwrap();
    let mut answers = String::new();
    socket.read_to_string(&mut answers).unwrap();
    assert_eq!(answers.matches("no such preview").count(), 1, "{answers}");
}

#[test(docker)]
fn connection_counts_against_the_previews_owner_until_it_closes() {
    let gateway = setup()
        .set("limits", "max_egress_connections = 256")
        .set("limits", "egress_header_timeout = '10m'")
        .start();
    let (_, url) = preview(&gateway.client);
    let address = listener(&gateway);
    let request = format!("GET / HTTP/1.1\r\nHost: {}.localhost\r\n\r\n", token(&url));
    let open = |_| {
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        let mut status_line = [0; 12];
        socket.read_exact(&mut status_line).unwrap();
        assert_eq!(&status_line, b"HTTP/1.1 200");
        socket
    };
    let mut unread: Vec<_> = (0..256).map(open).collect();
    assert_eq!(status(&gateway, &url), "503");
    unread.pop();
    arq_tests::eventually("the share is free", || status(&gateway, &url) == "200");
}

#[test(any_engine)]
fn preview_waits_for_a_listener_inside_the_sandbox() {
    let (ssh, on_host) = (&SHARED.client, Web::start());
    ssh.run("true").ok();
    let port = remote_port();
    let mut waiting = ssh
        .login("arq")
        .exec(&format!("preview dev {port}"))
        .spawn();
    let absent = format!("preview dev {} --wait 1s", on_host.port());
    assert_holds(
        &ssh.control(&absent).arq_failure(),
        &on_host.port().to_string(),
    );
    serve(ssh, port);
    assert_eq!(status(&SHARED, &waiting.wait().ok()), "200");
}

#[test(any_engine)]
fn proxys_port_cannot_be_previewed() {
    SHARED.client.run("true").ok();
    assert_holds(
        &SHARED.client.control("preview dev 3128").arq_failure(),
        "3128",
    );
}

#[test(any_engine)]
fn streams_and_websockets_pass() {
    let (_, url) = preview(&SHARED.client);
    let mut stream = browse(&SHARED, &format!("{url}events")).spawn();
    stream.expect("data: first");
    assert_eq!(status(&SHARED, &format!("{url}release")), "200");
    assert_holds(&stream.wait().ok(), "data: last");
    assert_echoes(&mut websocket(&SHARED, &url));
}

/// Opens a WebSocket as a laptop would, by a forward of the login `arq`.
#[track_caller]
fn websocket(gateway: &Gateway, url: &str) -> Process {
    let mut socket = gateway
        .client
        .login("arq")
        .tunnel(&listener(gateway))
        .spawn();
    let host = url.split('/').nth(2).unwrap();
    socket.send(format!("GET /socket HTTP/1.1\r\nHost: {host}\r\n{UPGRADE}"));
    socket.expect(ACCEPTED);
    socket
}

#[test(any_engine)]
fn control_login_forwards_to_the_preview_listener_and_nothing_else() {
    let (ssh, other) = (&SHARED.client, Web::start());
    let (port, url) = preview(ssh);
    let hint = ssh.control(&format!("preview dev {port}")).exits(0).stderr;
    assert_holds(&hint, "ssh ");
    assert_holds(&hint, "-L");
    assert_holds(&hint, "arq@");
    websocket(&SHARED, &url);

    let elsewhere = listener(&SHARED).replace("127.0.0.1", &arq_tests::own_loopback().to_string());
    let inside = format!("127.0.0.1:{port}");
    for target in [
        other.address.to_string(),
        SHARED.address.to_string(),
        inside,
        elsewhere,
    ] {
        let forward = ssh.login("arq").tunnel(&target);
        assert_eq!(forward.feed("GET / HTTP/1.0\r\n\r\n").exits(255).text(), "");
    }
    assert!(other.requests().is_empty());
}

#[test(any_engine)]
fn close_ends_one_token_for_good() {
    let ssh = &SHARED.client;
    let ((port, url), (_, kept)) = (preview(ssh), preview(ssh));
    ssh.control(&format!("preview dev {port} --close")).ok();
    assert_eq!(status(&SHARED, &url), "404");
    assert_eq!(status(&SHARED, &kept), "200");
    assert_ne!(ssh.control(&format!("preview dev {port}")).ok(), url);
}

#[test(any_engine)]
fn token_is_its_owners_and_outlasts_the_gateway_but_not_the_sandbox() {
    let bob = Key::ed25519();
    let gateway = setup()
        .set("", "preview_url = 'https://{token}.preview.test/'")
        .user("bob", &bob.public())
        .start();
    let (port, url) = preview(&gateway.client);
    assert_eq!(url, format!("https://{}.preview.test/", token(&url)));
    let theirs = format!("preview alice/dev {port}");
    gateway.client.key(&bob).control(&theirs).arq_failure();
    // As a TLS proxy would pass it on.
    let url = url.replace("https:", "http:");
    assert_eq!(status(&gateway, &url), "200");

    let gateway = gateway.restart();
    let ssh = &gateway.client;
    assert_eq!(status(&gateway, &url), "200");
    ssh.control("stop dev --force").ok();
    assert_eq!(status(&gateway, &url), "503");
    ssh.control("rm dev --force").ok();
    preview(ssh);
    assert_eq!(status(&gateway, &url), "404");
}

#[test(any_engine)]
fn turning_forwarding_off_ends_a_preview() {
    let gateway = setup().start();
    let (_, url) = preview(&gateway.client);
    let mut open = websocket(&gateway, &url);
    let gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", "forwarding = false"));
    open.wait();
    assert_eq!(status(&gateway, &url), "403");
}
