//! `/metrics` and `/healthz`.

use arq_tests::{Cmd, Gateway, Setup, assert_holds, eventually, test_image};

const LISTEN: &str = "metrics_listen = '127.0.0.1:0'";

/// The body, and then the status.
fn get(gateway: &Gateway, path: &str) -> String {
    let events = gateway.events();
    let serving = events
        .iter()
        .find(|event| event["message"] == "serving metrics")
        .unwrap();
    let url = format!("http://{}{path}", serving["address"].as_str().unwrap());
    Cmd::new("curl")
        .args(["-sS", "--noproxy", "*", "-w", "%{http_code}", &url])
        .run()
        .ok()
}

#[test(docker)]
fn metrics_follow_the_load_and_name_nobody() {
    let gateway = Setup::sandboxed(test_image()).set("", LISTEN).start();
    let session = gateway
        .client
        .login("dev.private")
        .exec("echo up; cat")
        .spawn();
    session.expect("up");
    let report = get(&gateway, "/metrics");
    for line in [
        "connections 1",
        "logins_in_progress 0",
        "sandboxes_running 1",
        "events_total{event=\"session\"} 1",
        "audit_failures_total 0",
        "login_seconds_count 1",
        "sandbox_start_seconds_count 1",
        "egress_connect_seconds_count 0",
        "agents{state=\"blocked\"} 0",
        "tokens_total{kind=\"output\"} 0",
        "sandboxes_over_disk 0",
    ] {
        assert_holds(&report, &format!("\narq_{line}\n"));
    }
    assert!(
        !report.contains("alice") && !report.contains("private"),
        "{report}"
    );
    // A busy engine can miss the few seconds that it has to answer.
    eventually("the engine counts as up", || {
        let report = get(&gateway, "/metrics");
        report.contains("\narq_engine_up 1\n")
            && report.contains("\narq_disk_free_bytes{disk=\"state\"} ")
            && get(&gateway, "/healthz") == "ok\n200"
    });
    drop(session);
    eventually("the connection is gone", || {
        get(&gateway, "/metrics").contains("\narq_connections 0\n")
    });
}

#[test(docker)]
fn health_fails_without_an_engine() {
    let gateway = Setup::standalone().set("", LISTEN).start();
    assert_eq!(
        get(&gateway, "/healthz"),
        "the container engine does not answer\n503"
    );
    assert_holds(&get(&gateway, "/metrics"), "\narq_engine_up 0\n");
}
