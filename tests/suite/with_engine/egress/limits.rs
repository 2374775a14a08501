//! What one sandbox may take of the gateway, and what happens while there is no gateway.

use std::thread;
use std::time::{Duration, Instant};

use arq_tests::{Gateway, Process, Web, assert_holds, eventually};

use super::credentials::{credential, request};
use super::{Outside, assert_echoes, assert_statuses, dial, get, reaches, shared, tunnel};

#[test(any_engine)]
fn connections_beyond_a_sandboxs_limit_wait_and_hold_up_no_other_sandbox() {
    let outside = Outside::shared();
    let setup = outside.setup(&["allowed.test:80"]);
    let gateway = setup.set("limits", "max_egress_connections = 2").start();
    let ssh = &gateway.client;
    let (mut first, mut second) = (tunnel(ssh, "allowed.test"), tunnel(ssh, "allowed.test"));
    let third = dial(ssh, &get("allowed.test", "/queued"));
    assert!(reaches(&ssh.login("dev.other"), "allowed.test"));
    assert_echoes(&mut second);
    assert!(!outside.saw("queued"));
    drop(first.take_stdin());
    third.expect("/queued");
}

#[test(any_engine)]
fn idle_connections_give_way_to_one_that_waits() {
    let gateway = Outside::shared()
        .setup(&["allowed.test:80"])
        .set("limits", "max_egress_connections = 2")
        .set("limits", "egress_header_timeout = '1h'")
        .start();
    let ssh = &gateway.client;
    let mut in_use = tunnel(ssh, "allowed.test");
    for sent in [get("allowed.test", "/kept-alive"), String::new()] {
        let mut idle = dial(ssh, &sent);
        if !sent.is_empty() {
            idle.expect("/kept-alive");
        }
        assert!(reaches(ssh, "allowed.test"));
        idle.wait();
    }
    assert_echoes(&mut in_use);
}

#[test(any_engine)]
fn headers_are_capped_at_64_kib() {
    let padded = |kib: usize| {
        let line = format!("X-Padding: {}\r\n", "x".repeat(4083));
        let padding = line.repeat(kib / 4);
        format!("GET http://allowed.test/ HTTP/1.1\r\nHost: allowed.test\r\n{padding}\r\n")
    };
    assert_statuses(shared(), &[(padded(56), 200), (padded(72), 431)]);
}

#[test(any_engine)]
fn slow_headers_are_cut_but_a_silent_answer_is_not() {
    let (outside, api) = (Outside::shared(), Web::start());
    let setup = outside.setup(&["allowed.test", "allowed.test:80"]);
    setup.dir.write("secret", "secret");
    let upstream = format!("http://{}", api.address);
    let gateway = credential(setup, "api", &upstream, &["secret_file = 'secret'"])
        .set("limits", "egress_header_timeout = '6s'")
        .start();
    let ssh = &gateway.client;
    let stream = dial(ssh, &request("GET", "/api/v1/messages/events"));
    stream.expect("data: first");
    let mut quiet = tunnel(ssh, "allowed.test");

    let began = Instant::now();
    // The last never sends its TLS greeting.
    let unfinished = [
        "",
        "GET http://allowed.test/ HT",
        &super::connect("allowed.test:443"),
    ];
    for mut connection in unfinished.map(|text| dial(ssh, text)) {
        connection.wait();
    }
    assert!(began.elapsed() < Duration::from_secs(25));
    assert_echoes(&mut quiet);
    assert_statuses(ssh, &[(request("GET", "/api/v1/messages/release"), 200)]);
    stream.expect("data: last");
}

#[test(any_engine)]
fn idle_timeout_cuts_silent_tunnels_and_answers_but_not_those_in_use() {
    let api = Web::start();
    let setup = Outside::shared().setup(&["allowed.test:80"]);
    setup.dir.write("secret", "secret");
    let upstream = format!("http://{}", api.address);
    let gateway = credential(setup, "api", &upstream, &["secret_file = 'secret'"])
        .set("limits", "egress_idle_timeout = '3s'")
        .start();
    let ssh = &gateway.client;
    let mut busy = tunnel(ssh, "allowed.test");
    thread::scope(|scope| {
        let silent = scope.spawn(|| {
            let mut stream = dial(ssh, &request("GET", "/api/v1/messages/events"));
            tunnel(ssh, "allowed.test").wait();
            assert_holds(&stream.wait().text(), "data: first");
        });
        eventually("the silent ones are cut", || {
            assert_echoes(&mut busy);
            silent.is_finished()
        });
    });
    assert_echoes(&mut busy);
}

/// Starts a request in the sandbox with no login, and waits until it has been sent.
fn unattended_request(gateway: &Gateway) -> Process {
    let container = gateway.instance().container("dev");
    let curl = gateway
        .instance()
        .exec(&container, &["curl", "-sv", "-x", "127.0.0.1:3128"])
        .args([
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "http://allowed.test/",
        ])
        .spawn();
    curl.expect_stderr("> GET");
    curl
}

#[test(any_engine)]
fn request_made_with_no_gateway_is_served_by_the_next_with_no_login() {
    let mut gateway = Outside::shared().setup(&["allowed.test:80"]).start();
    assert!(reaches(&gateway.client, "allowed.test"));
    gateway.terminate();
    let mut held = unattended_request(&gateway);
    let _gateway = gateway.restart();
    assert_eq!(held.wait().ok(), "200");
}

#[test(any_engine)]
fn request_that_waits_30_seconds_for_a_gateway_gets_503() {
    let mut gateway = Outside::shared().setup(&["allowed.test:80"]).start();
    gateway.client.run("true").ok();
    gateway.terminate();
    let began = Instant::now();
    assert_eq!(unattended_request(&gateway).wait().ok(), "503");
    assert!((29..50).contains(&began.elapsed().as_secs()));
}

#[test(any_engine)]
fn open_tunnel_keeps_a_sandbox_from_idle_stop() {
    let setup = Outside::shared().setup(&["allowed.test:80"]);
    let gateway = setup.set("profiles.dev", "idle_stop = '2s'").start();
    let ssh = &gateway.client;
    let stopped = |name| {
        let details = ssh.control(&format!("inspect {name} --json")).json();
        details["state"] == "stopped"
    };
    let socat = "socat -u PROXY:127.0.0.1:allowed.test:80,proxyport=3128 /dev/null";
    let pid = ssh
        .run(&format!("nohup {socat} >/dev/null 2>&1 & echo $!"))
        .ok();
    // Twice, so that `dev` has been judged at least once since its time was up.
    for _ in 0..2 {
        ssh.login("dev.idle").run("true").ok();
        eventually("the idle one is stopped", || stopped("dev.idle"));
    }
    assert!(!stopped("dev"));
    ssh.run(&format!("kill {pid}")).ok();
    eventually("the other is stopped too", || stopped("dev"));
}
