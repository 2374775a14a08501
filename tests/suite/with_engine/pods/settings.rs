//! How the config reaches Pods and claims.

use arq_tests::{ClusterObject, Gateway, assert_holds, docker, eventually, kubectl, test_image};
use serde_json::{Value, json};

use super::setup;

const MIB: f64 = (1 << 20) as f64;

/// A quantity's value. The API keeps the notation that it was given.
#[track_caller]
fn amount(quantity: &Value) -> f64 {
    let text = quantity.as_str().expect("not a quantity");
    let digits = text.trim_end_matches(char::is_alphabetic);
    let number: f64 = digits.parse().unwrap();
    match &text[digits.len()..] {
        "m" => number / 1e3,
        "" => number,
        "k" => number * 1e3,
        "Ki" => number * 1024.0,
        "Mi" => number * MIB,
        "Gi" => number * MIB * 1024.0,
        unit => panic!("unknown unit {unit}"),
    }
}

#[track_caller]
fn spec(gateway: &Gateway, sandbox: &str) -> Value {
    gateway.instance().describe(sandbox)["spec"].take()
}

/// The CPUs and MiB of a sandbox's `requests` or `limits`.
#[track_caller]
fn resources(gateway: &Gateway, sandbox: &str, kind: &str) -> (f64, f64) {
    let given = &spec(gateway, sandbox)["containers"][0]["resources"][kind];
    (amount(&given["cpu"]), amount(&given["memory"]) / MIB)
}

#[test(kubernetes)]
fn a_pod_has_the_operators_annotations_and_asks_not_to_be_evicted() {
    let gateway = setup(&["pod_annotations = { 'example.com/team' = 'a' }"], &[]).start();
    gateway.client.run("true").ok();
    let annotations = &gateway.instance().describe("dev")["metadata"]["annotations"];
    assert_eq!(annotations["example.com/team"], "a");
    assert_eq!(annotations["karpenter.sh/do-not-disrupt"], "true");
}

#[test(kubernetes)]
fn limits_become_limits_and_a_share_of_them_requests() {
    let profile = [
        "cpus = 0.4",
        "memory = '128m'",
        "max_cpus = 0.8",
        "max_memory = '256m'",
    ];
    let gateway = setup(&["request_percent = 25"], &profile).start();
    let ssh = &gateway.client;
    ssh.run("true").ok();
    assert_eq!(resources(&gateway, "dev", "limits"), (0.4, 128.0));
    assert_eq!(resources(&gateway, "dev", "requests"), (0.1, 32.0));

    // The limits that were given to `new` hold for later Pods too.
    ssh.control("new dev.big --cpus 0.8 --memory 256m").ok();
    ssh.control("stop dev.big").ok();
    let gateway = gateway.restart();
    gateway.client.login("dev.big").run("true").ok();
    assert_eq!(resources(&gateway, "dev.big", "limits"), (0.8, 256.0));
    assert_eq!(resources(&gateway, "dev.big", "requests"), (0.2, 64.0));
}

#[test(kubernetes, own_node)]
fn runtime_is_a_runtime_class() {
    let class = ClusterObject::create(json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc",
    }));
    let gateway = setup(&[], &[&format!("runtime = '{}'", class.name)]).start();
    assert_eq!(gateway.client.run("echo ran").ok(), "ran");
    assert_eq!(spec(&gateway, "dev")["runtimeClassName"], *class.name);
    gateway.setup.command("check").run().ok();
}

#[test(kubernetes)]
fn placement_and_pull_secrets_reach_the_pod() {
    let engine = [
        "node_selector = { 'kubernetes.io/os' = 'linux' }",
        "tolerations = [{ key = 'pool', operator = 'Equal', value = 'arq', effect = 'NoSchedule' }]",
        "pull_secrets = ['first', 'second']",
    ];
    let gateway = setup(&engine, &[]).start();
    gateway.client.run("true").ok();
    let spec = spec(&gateway, "dev");
    assert_eq!(spec["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert_eq!(
        spec["imagePullSecrets"],
        json!([{"name": "first"}, {"name": "second"}])
    );
    let toleration =
        json!({"key": "pool", "operator": "Equal", "value": "arq", "effect": "NoSchedule"});
    assert!(
        spec["tolerations"]
            .as_array()
            .unwrap()
            .contains(&toleration),
        "{spec}"
    );
}

#[test(kubernetes)]
fn storage_classes_and_size_reach_the_claims() {
    // Classes that do not exist cannot be mistaken for the cluster's default.
    let engine = [
        "storage_class = 'for-one'",
        "shared_storage_class = 'for-many'",
        "storage_size = '64MiB'",
    ];
    let gateway = setup(&engine, &["home = 'shared'"]).start();
    let _waiting = gateway.client.exec("true").spawn();
    let instance = gateway.instance();
    eventually("both claims exist", || instance.volumes(&[]).len() == 2);
    for (role, class, mode) in [
        ("arq.role=workspace", "for-one", "ReadWriteOnce"),
        ("arq.role=shared-home", "for-many", "ReadWriteMany"),
    ] {
        let name = &instance.volumes(&[role])[0];
        let spec = &kubectl(["get", "pvc", name, "--output=json"]).run().json()["spec"];
        assert_eq!(spec["storageClassName"], class);
        assert_eq!(spec["accessModes"], json!([mode]));
        assert_eq!(
            amount(&spec["resources"]["requests"]["storage"]),
            64.0 * MIB
        );
    }
}

#[test(kubernetes)]
fn fork_gets_claims_as_large_as_its_sources() {
    let gateway = setup(&["storage_size = '128MiB'"], &[]).start();
    gateway.client.run("true").ok();
    let gateway = gateway.kill().set("engine", "storage_size = '64MiB'");
    let gateway = gateway.start();
    gateway.client.control("fork dev dev.copy").ok();
    let size = |claim: &String| {
        let claim = kubectl(["get", "pvc", claim, "--output=json"]).run().json();
        amount(&claim["spec"]["resources"]["requests"]["storage"]) / MIB
    };
    let claims = gateway.instance().volumes(&["arq.name=dev.copy"]);
    assert_eq!(claims.iter().map(size).collect::<Vec<_>>(), [128.0; 2]);
}

#[test(kubernetes)]
fn ephemeral_sandbox_is_a_pod_with_bounded_folders_and_no_claim() {
    let gateway = setup(&["storage_size = '64MiB'"], &["lifetime = 'ephemeral'"]).start();
    let session = gateway.client.exec("touch a ~/a && echo held; cat").spawn();
    session.expect("held");
    assert_eq!(gateway.instance().volumes(&[]), [""; 0]);

    let listed = gateway.client.control("ls --json").json();
    let spec = spec(&gateway, listed[0]["name"].as_str().unwrap());
    let find = |list: &Value, key: &str, value: &Value| {
        let found = list
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item[key] == *value);
        found
            .unwrap_or_else(|| panic!("no {value} in {list}"))
            .clone()
    };
    for path in ["/workspace", "/home/dev"] {
        let mount = find(
            &spec["containers"][0]["volumeMounts"],
            "mountPath",
            &path.into(),
        );
        let volume = find(&spec["volumes"], "name", &mount["name"]);
        assert_eq!(amount(&volume["emptyDir"]["sizeLimit"]), 64.0 * MIB);
    }
}

/// `require_env` is judged before there is a Pod to ask, so the image's variables cannot meet it.
#[test(kubernetes)]
fn sessions_have_the_images_variables_but_require_env_does_not_count_them() {
    let command = "command = ['printenv', 'PATH']";
    let gateway = setup(&[], &[command, "require_env = ['PATH']"]).start();
    let open = |gateway: &Gateway| gateway.client.with(&["-tt", "-q"]).shell().run();
    assert_holds(&open(&gateway).arq_failure(), "PATH");
    assert!(gateway.instance().is_empty());

    let gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", "require_env = []"));
    let format = "--format={{range .Config.Env}}{{println .}}{{end}}";
    let variables = docker(["image", "inspect", format, test_image()])
        .run()
        .ok();
    let path = variables
        .lines()
        .find_map(|line| line.strip_prefix("PATH="));
    assert_holds(&open(&gateway).ok(), path.unwrap());
}
