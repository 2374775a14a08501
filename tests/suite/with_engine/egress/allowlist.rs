//! Which hosts a sandbox may reach.

use std::fs;

use arq_tests::{Gateway, assert_holds};
use serde_json::json;

use super::{
    EGRESS, Outside, ask, assert_echoes, assert_statuses, connect, converse, get, reaches, shared,
    tunnel,
};

#[test(docker)]
fn sandbox_has_no_interface_but_loopback() {
    let routed = "{ tail -n+2 /proc/net/route | cut -f1; awk '{print $NF}' /proc/net/if_inet6; }";
    let others = shared().run(&format!("{routed} | sed '/^lo$/d'")).ok();
    assert_eq!(others, "");
}

#[test(any_engine)]
fn entries_allow_one_name_or_its_subdomains_on_one_port() {
    let cases = [
        ("allowed.test:443", 200),
        ("allowed.test:80", 200),
        ("allowed.test:22", 403),
        ("sub.allowed.test:443", 403),
        ("a.wild.test:443", 200),
        ("a.b.wild.test:443", 200),
        ("a.wild.test:80", 403),
        ("wild.test:443", 403),
        ("notwild.test:443", 403),
        // A pin alone allows nothing.
        ("denied.test:443", 403),
    ];
    assert_statuses(shared(), &cases.map(|(to, status)| (connect(to), status)));
}

#[test(any_engine)]
fn case_and_a_trailing_dot_do_not_matter() {
    let cases = [
        (connect("ALLOWED.Test:443"), 200),
        (connect("allowed.test.:443"), 200),
        (connect("A.Wild.Test.:443"), 200),
        (get("Allowed.Test.", "/"), 200),
        (connect("DENIED.test.:443"), 403),
    ];
    assert_statuses(shared(), &cases);
}

#[test(any_engine)]
fn refusal_names_the_host_and_how_to_allow_it() {
    for request in [connect("denied.test:443"), get("denied.test", "/")] {
        let (status, body) = ask(shared(), &request);
        assert_eq!(status, 403);
        assert_holds(&body, "ssh arq@arq-runner allow dev denied.test");
        assert_holds(
            &body,
            "can run: ssh arq@arq-runner allow alice/dev denied.test",
        );
    }
}

#[test(any_engine)]
fn allowed_host_that_does_not_answer_is_a_bad_gateway() {
    let closed = "allowed.test:81";
    assert_statuses(shared(), &[(connect(closed), 502), (get(closed, "/"), 502)]);
}

#[test(any_engine)]
fn each_request_of_a_kept_alive_connection_is_checked() {
    let allowed = get("allowed.test", "/kept?a=b");
    let denied = get("denied.test", "/smuggled");
    let answers = converse(shared(), json!([[allowed, allowed, denied]]));
    let statuses: Vec<_> = answers.iter().map(|(status, _)| *status).collect();
    assert_eq!(statuses, [200, 200, 403]);
    assert_holds(&answers[1].1, r#""path": "/kept?a=b""#);
    assert!(!Outside::shared().saw("smuggled"));
}

#[test(any_engine)]
fn plain_http_needs_an_allowed_port_and_a_host_header_that_agrees() {
    let fronted =
        |host| format!("GET http://allowed.test/fronted HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let cases = [
        (get("a.wild.test", "/fronted"), 403),
        (fronted("denied.test"), 403),
        (fronted("allowed.test:81"), 403),
    ];
    assert_statuses(shared(), &cases);
    assert!(!Outside::shared().saw("fronted"));
}

#[test(any_engine)]
fn on_port_443_the_tls_name_must_be_the_name_that_was_asked_for() {
    let outside = Outside::start();
    let gateway = outside.setup(&["allowed.test", "one.test"]).start();
    let script = r#"
import socket, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname = False
context.verify_mode = ssl.CERT_NONE
for name in sys.argv[1:]:
    proxy = socket.create_connection(("127.0.0.1", 3128))
    proxy.sendall(b"CONNECT allowed.test:443 HTTP/1.1\r\nHost: allowed.test:443\r\n\r\n")
    assert b" 200" in proxy.recv(4096)
    try:
        if name == "not-tls":
            proxy.sendall(b"GET / HTTP/1.1\r\nHost: allowed.test\r\n\r\n")
            print("open" if proxy.recv(1) else "closed")
        else:
            context.wrap_socket(proxy, server_hostname=name or None)
            print("open")
    except OSError:
        print("closed")
"#;
    let greet = |names| {
        gateway
            .client
            .exec(&format!("python3 - {names}"))
            .feed(script)
            .ok()
    };
    assert_eq!(
        greet("denied.test one.test '' not-tls"),
        ["closed"; 4].join("\n")
    );
    assert_eq!(greet("allowed.test ALLOWED.test"), "open\nopen");
    assert_eq!(outside.https.greetings(), 2);
}

#[test(any_engine)]
fn https_without_connect_reaches_a_verified_server_under_the_same_rules() {
    let outside = Outside::shared();
    let misnamed = arq_tests::Web::options().at(outside.address, 0);
    let misnamed = misnamed.tls(&outside.authority, &["two.test"]).start();
    let other = format!("one.test:{}", misnamed.port());
    let setup = outside.setup(&["under_score.test", &other]);
    let gateway =
        Gateway::serve_with_variables(setup, &[("SSL_CERT_FILE", &outside.authority.path())]);
    let request = |host: &str, named: &str| {
        format!("GET https://{host}/unconnected HTTP/1.1\r\nHost: {named}\r\n\r\n")
    };
    let refused = [
        (request("denied.test", "denied.test"), 403),
        (request("under_score.test", "denied.test"), 403),
        (request(&other, &other), 502),
    ];
    assert_statuses(&gateway.client, &refused);
    assert!(!outside.saw("unconnected") && misnamed.requests().is_empty());
    let allowed = request("under_score.test", "under_score.test");
    assert_holds(&ask(&gateway.client, &allowed).1, "/unconnected");
}

#[test(any_engine)]
fn allow_file_applies_at_once_and_reads_as_people_type_it() {
    let setup = Outside::shared().setup(&["allowed.test:80"]);
    setup.dir.write("allow.txt", "");
    let gateway = setup.set(EGRESS, "allow_file = 'allow.txt'").start();
    let (ssh, dir) = (&gateway.client, &gateway.setup.dir);
    assert!(!reaches(ssh, "one.test"));

    dir.write(
        "allow.txt",
        "\u{feff}one.test:80\r\n\r\n# wild.test:80\r\nhttp://denied.test:80/page\r\n\
         two words\r\n \tTWO.Test:80  # the mirror\r\n*.wild.test",
    );
    let cases = [
        (connect("one.test:80"), 200),
        (connect("two.test:80"), 200),
        (connect("a.wild.test:443"), 200),
        (connect("wild.test:80"), 403),
        (connect("denied.test:80"), 403),
    ];
    assert_statuses(ssh, &cases);
    gateway.expect_warning("allow.txt:4: that is a URL; write only its host, as denied.test:80");
    gateway.expect_warning("two words");

    dir.write("allow.txt", "one.test:80\n");
    assert!(reaches(ssh, "one.test") && !reaches(ssh, "two.test"));
    dir.write("allow.txt", "two.test:80\n");
    assert!(reaches(ssh, "two.test") && !reaches(ssh, "one.test"));

    dir.remove("allow.txt");
    assert!(!reaches(ssh, "two.test"));
    // Even root cannot read a folder.
    fs::create_dir(dir.path("allow.txt")).unwrap();
    assert!(!reaches(ssh, "two.test") && reaches(ssh, "allowed.test"));
}

#[test(any_engine)]
fn reload_cuts_the_tunnels_that_are_no_longer_allowed_and_the_default_is_to_deny() {
    let gateway = Outside::shared()
        .setup(&["one.test:80", "two.test:80"])
        .start();
    let ssh = gateway.client.clone();
    let (mut one, mut two) = (tunnel(&ssh, "one.test"), tunnel(&ssh, "two.test"));
    let gateway = gateway.reconfigure(|setup| setup.set(EGRESS, "allow = ['two.test:80']"));
    one.wait();
    assert!(!reaches(&ssh, "one.test"));
    assert_echoes(&mut two);

    let pin = format!("hosts = {{ 'two.test' = '{}' }}", Outside::shared().address);
    let _gateway = gateway.reconfigure(|setup| setup.without(EGRESS).set(EGRESS, &pin));
    two.wait();
    assert!(!reaches(&ssh, "two.test"));
}
