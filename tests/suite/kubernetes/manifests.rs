//! What the shipped manifests give, and what they withhold.

use arq_tests::{Cmd, Deployed, assert_holds, kubectl, namespace};
use serde_json::{Value, json};

use super::{Sandbox, get, undisturbed};

#[test(deployment)]
fn a_session_runs_in_a_pod_that_the_network_policy_selects() {
    let _cluster = undisturbed();
    let sandbox = Sandbox::of("dev");
    let output = sandbox.ssh.exec("cat; id -u; exit 3").feed("in\n");
    assert_eq!(output.exits(3).text(), "in\n1000");

    let policy = &get("networkpolicy", "arq-sandboxes")["spec"];
    let selector = json!({ "matchExpressions": [{ "key": "arq.role", "operator": "Exists" }] });
    let name = "app.kubernetes.io/name";
    let gateway = get("pod", Deployed::POD);
    let links = json!({
        "from": [{ "podSelector": { "matchLabels": { name: gateway["metadata"]["labels"][name] } } }],
        "ports": [{ "protocol": "TCP", "port": 61022 }],
    });
    let only_links = json!({ "podSelector": selector, "policyTypes": ["Ingress", "Egress"], "ingress": [links] });
    assert_eq!(*policy, only_links);
    assert_eq!(sandbox.pod()["metadata"]["labels"]["arq.role"], "sandbox");
    assert_eq!(sandbox.pod()["metadata"]["labels"][name], Value::Null);
    assert_eq!(gateway["metadata"]["labels"]["arq.role"], Value::Null);
}

#[test(deployment)]
fn the_namespace_admits_only_restricted_pods_and_both_kinds_are_such() {
    let _cluster = undisturbed();
    let sandbox = Sandbox::of("dev");
    sandbox.ssh.run("true").ok();
    for pod in [sandbox.pod(), get("pod", Deployed::POD)] {
        let mut copy = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "copy" }, "spec": pod["spec"],
        });
        let admit = |pod: &Value| {
            kubectl(["create", "--dry-run=server", "--filename=-"]).feed(pod.to_string())
        };
        admit(&copy).ok();
        copy["spec"]["containers"][0]["securityContext"]["capabilities"] = Value::Null;
        let refusal = admit(&copy).exits(1).stderr;
        assert_holds(&refusal, "violates PodSecurity \"restricted");
    }
}

#[test(deployment)]
fn a_sandbox_has_no_token_and_no_service_variables() {
    let _cluster = undisturbed();
    let sandbox = Sandbox::of("dev");
    let variables = sandbox.ssh.run("env").ok();
    assert_holds(&variables, "HOME=");
    for prefix in ["KUBERNETES_", "ARQ_GATEWAY_"] {
        assert!(!variables.contains(prefix), "{variables}");
    }
    let token = "/var/run/secrets/kubernetes.io/serviceaccount/token";
    let in_gateway = kubectl(["exec", Deployed::POD, "--", "test", "-e", token]);
    in_gateway.run().ok();
    sandbox.ssh.run(&format!("test -e {token}")).exits(1);
    assert_eq!(sandbox.pod()["spec"]["automountServiceAccountToken"], false);
}

#[test(deployment)]
fn the_service_has_the_gateway_as_its_ready_endpoint() {
    let _cluster = undisturbed();
    let selector = "--selector=kubernetes.io/service-name=arq-gateway";
    let slices = kubectl(["get", "endpointslices", selector, "--output=json"]);
    let slice = &slices.run().json()["items"][0];
    assert_eq!(slice["ports"][0]["port"], 2222, "{slice}");
    let [endpoint] = &slice["endpoints"].as_array().unwrap()[..] else {
        panic!("not one endpoint: {slice}")
    };
    assert_eq!(endpoint["targetRef"]["name"], Deployed::POD);
    assert_eq!(endpoint["conditions"]["ready"], true);
}

#[test(deployment)]
fn check_passes_in_the_gateways_pod() {
    let _cluster = undisturbed();
    let check = kubectl(["exec", Deployed::POD, "--", "arq-gateway", "check"]);
    assert_holds(&check.run().ok(), "Kubernetes");
}

#[test(deployment)]
fn the_service_account_has_no_secrets_and_no_other_namespace() {
    let _cluster = undisturbed();
    let kubeconfig = std::env::var("ARQ_TEST_GATEWAY_KUBECONFIG").unwrap();
    let may = |namespace: &str, action: &str| {
        let ask = Cmd::new("kubectl")
            .args(["--kubeconfig", &kubeconfig, "--cache-dir="])
            .args(["--namespace", namespace, "auth", "can-i"]);
        ask.args(action.split(' ')).run().text()
    };
    let own = namespace();
    for action in ["list pods", "create pods", "create pods --subresource=exec"] {
        assert_eq!(may(&own, action), "yes", "{action}");
        assert_eq!(may("default", action), "no", "{action}");
    }
    for action in [
        "get secrets",
        "list secrets",
        "update configmaps",
        "delete networkpolicies",
        "patch pods",
        "patch namespaces",
        "create rolebindings",
        "list nodes",
    ] {
        assert_eq!(may(&own, action), "no", "{action}");
    }
}
