//! What the audit log says of a sandbox's requests, however the sandbox makes them.

use arq_tests::{Gateway, Web, eventually};
use serde_json::json;

use super::credentials::{credential, request};
use super::{EGRESS, Outside, dial, reaches, recorded, timeline};

/// A gateway whose profile allows `allowed.test:80`, and has the credentials `api` and `noise`.
fn start(upstream: &str) -> Gateway {
    let mut setup = Outside::shared().setup(&["allowed.test:80"]);
    setup.dir.write("secret", "secret");
    setup.dir.write("allow.txt", "*.wild.test:80");
    for name in ["api", "noise"] {
        setup = credential(setup, name, upstream, &["secret_file = 'secret'"]);
    }
    setup
        .set(EGRESS, "allow_file = 'allow.txt'")
        .set(EGRESS, "approvals = true")
        .start()
}

#[test(any_engine)]
fn each_decision_names_its_rule() {
    let gateway = start(&format!("http://{}", Outside::shared().address));
    let ssh = &gateway.client;
    ssh.run("curl -sS 127.0.0.1:3128/api/v1/messages/1 127.0.0.1:3128/api/other")
        .ok();
    recorded(
        ssh,
        json!({"credential": "api", "rule": "paths /v1/messages", "status": 200}),
    );
    recorded(
        ssh,
        json!({"credential": "api", "rule": "path", "route": "/api/other"}),
    );
    ssh.control("allow dev one.test:80").ok();
    for (host, rule) in [
        ("allowed.test", "allow allowed.test:80"),
        ("a.wild.test", "allow_file *.wild.test:80"),
        ("one.test", "grant one.test:80"),
        ("denied.test", "not_listed"),
    ] {
        let allowed = reaches(ssh, host);
        recorded(ssh, json!({"host": host, "rule": rule, "allowed": allowed}));
    }
}

#[test(any_engine)]
fn floods_hide_no_host_and_no_credential_and_a_shutdown_loses_no_summary() {
    let mut gateway = start(&format!("http://{}", Outside::shared().address));
    let urls = [
        "http://denied.test:[1-200]/",
        "http://allowed.test/[1-200]",
        "http://127.0.0.1:3128/noise/v1/messages/[1-200]",
        "http://a.wild.test/",
        "http://127.0.0.1:3128/api/v1/messages",
    ];
    let curl = format!("curl -sS '{}' >/dev/null", urls.join("' '"));
    gateway.client.run(&curl).ok();
    gateway.terminate();

    let gateway = gateway.restart();
    let ssh = &gateway.client;
    recorded(ssh, json!({"host": "a.wild.test", "allowed": true}));
    recorded(
        ssh,
        json!({"credential": "api", "method": "GET", "route": "/api/v1/messages", "status": 200}),
    );
    let mut lines = timeline(ssh);
    lines.retain(|line| {
        ["egress", "credential", "skipped"].contains(&line["event"].as_str().unwrap())
    });
    let requests = lines.iter().map(|line| line["count"].as_u64().unwrap_or(1));
    assert_eq!(requests.sum::<u64>(), 602);
    assert!(lines.len() < 500, "{} lines", lines.len());
}

#[test(any_engine)]
fn use_of_a_credential_is_recorded_though_the_sandbox_hangs_up_before_the_answer() {
    let api = Web::start();
    let gateway = start(&format!("http://{}", api.address));
    let ssh = &gateway.client;
    // The mock answers only when it has the whole body, and records the request when that is cut off.
    let unfinished = request("POST", "/api/v1/messages/unfinished").replace(
        "\r\n\r\n",
        "\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n",
    );
    let mut client = dial(ssh, &unfinished);
    client.expect("100 Continue");
    drop(client.take_stdin());
    eventually("the upstream has had it", || !api.requests().is_empty());
    assert_eq!(api.requests()[0]["headers"]["x-token"], "secret");
    recorded(
        ssh,
        json!({"credential": "api", "route": "/api/v1/messages/unfinished"}),
    );
}
