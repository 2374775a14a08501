//! A Pod that cannot start is one line with the cluster's reason, and leaves nothing.

use arq_tests::{ClusterObject, Setup, assert_holds, eventually, kubectl_in, test_image};
use serde_json::json;

use super::setup;

const SHORT_TIMEOUT: &str = "start_timeout = '8s'";

#[track_caller]
fn assert_refused(setup: Setup, reasons: &[&str]) {
    let gateway = setup.start();
    let line = gateway.client.run("echo ran").arq_failure();
    for reason in reasons {
        assert_holds(&line, reason);
    }
    assert!(gateway.instance().is_empty(), "something is left");
    assert_eq!(gateway.client.control("ls --json").json(), json!([]));
}

#[test(kubernetes)]
fn missing_runtime_class_fails_a_login_and_check() {
    let setup = setup(&[], &["runtime = 'no-such-runtime'"]);
    let report = setup.command("check").run().exits(1).text();
    let names_it = |line: &str| line.contains("FAIL") && line.contains("no-such-runtime");
    assert!(report.lines().any(names_it), "{report}");
    assert_refused(setup, &["RuntimeClass", "no-such-runtime"]);
}

#[test(kubernetes)]
fn pod_that_fits_no_node() {
    // The scheduler gives this reason only once both claims are bound.
    let engine = [
        "start_timeout = '30s'",
        "node_selector = { pool = 'absent' }",
    ];
    let setup = setup(&engine, &[]);
    assert_refused(setup, &["didn't match Pod's node affinity/selector"]);
}

#[test(kubernetes)]
fn claim_that_is_never_bound() {
    let setup = setup(&[SHORT_TIMEOUT, "storage_class = 'no-such-class'"], &[]);
    assert_refused(setup, &["unbound"]);
}

#[test(kubernetes)]
fn image_that_cannot_be_pulled() {
    // The node's own loopback, where no registry listens.
    let image = "127.0.0.1:1/absent:1";
    assert_refused(Setup::of_pods(image), &[image, "connection refused"]);
}

#[test(kubernetes, own_node)]
fn quota_that_has_no_room_for_the_pod_or_for_its_second_claim() {
    for (resource, limit) in [("pods", "0"), ("persistentvolumeclaims", "1")] {
        let namespace = ClusterObject::create(json!({"apiVersion": "v1", "kind": "Namespace"}));
        let kubectl = |line: &str| kubectl_in(&namespace.name, line.split(' ')).run();
        kubectl(&format!("create quota tight --hard={resource}={limit}")).ok();
        eventually("the namespace is ready and its quota counts", || {
            kubectl("get serviceaccount default").code == Some(0)
                && kubectl("get quota tight --output=json").json()["status"]["used"][resource]
                    == "0"
        });
        let setup = Setup::of_pods_in(&namespace.name, test_image());
        assert_refused(setup, &["exceeded quota: tight", resource]);
    }
}
