//! How soon and how fast the gateway that is deployed on a cluster answers.

use std::env;

use arq_tests::{Client, Deployed, Scratch, docker, kubectl, test_image, unique};
use serde_json::{Value, json};

use crate::field::tuned;
use crate::report::{figure, in_turn, quantile, time};
use crate::sandboxes::first_output;
use crate::sessions::{BULK_BYTES, download, keystrokes, upload};

pub fn run() {
    let ssh = tuned(&Deployed::shared().client);
    // The exec stream is what a Pod gets that the gateway cannot reach.
    let [exec, tls] = [("exec", "deny-all"), ("tls", "drop")].map(|(kind, network)| {
        let node = env::var("ARQ_TEST_NODE").unwrap();
        docker(["exec", &node, "network.sh", network]).run().ok();
        let client = ssh.login(&format!("dev.{kind}"));
        client.run("true").ok();
        let inspected = ssh.control(&format!("inspect dev.{kind} --json")).json();
        assert_eq!(inspected["link"]["kind"], kind, "{inspected}");
        client
    });
    sessions(&[tls, exec]);
    starts(&ssh);
}

fn sessions(clients: &[Client; 2]) {
    println!("| Measure | TLS | Exec | TLS is |\n|---|--:|--:|--:|");
    let row = |measure: &str, rounds, sample: &dyn Fn(&Client) -> f64| {
        let [tls, exec] = in_turn(rounds, |link| sample(&clients[link]));
        let (ratio, tls, exec) = (tls / exec, figure(tls), figure(exec));
        println!("| {measure} | {tls} | {exec} | {ratio:.2} of exec |");
    };
    row("`ssh h true`, new connection (ms)", 31, &|ssh| {
        time(|| ssh.run("true").ok())
    });
    row("Keystroke echo (ms)", 3, &|ssh| {
        quantile(&keystrokes(ssh), 0.5)
    });
    row("Download (MB/s)", 5, &download);
    let dir = Scratch::default();
    let file = dir.write("bulk", vec![7; BULK_BYTES]);
    row("Upload (MB/s)", 5, &|ssh| upload(ssh, &file));
}

fn starts(ssh: &Client) {
    let stopped = ssh.login("dev.tls");
    let times: [f64; 4] = in_turn(7, |kind| match kind {
        0 => {
            let name = format!("dev.{}", unique());
            let taken = first_output(&ssh.login(&name));
            ssh.control(&format!("rm --force {name}")).ok();
            taken
        }
        1 => {
            ssh.control("stop dev.tls").ok();
            first_output(&stopped)
        }
        2 => bare_pod(0),
        _ => bare_pod(2),
    });
    println!("\n| Start | Time (ms) | Of a bare Pod's |\n|---|--:|--:|");
    let measures = [
        "New sandbox to first output",
        "Stopped sandbox to first output",
        "Bare Pod with two new claims, until it is ready",
        "The same, with two init containers that do nothing",
    ];
    for (measure, taken) in measures.into_iter().zip(times) {
        println!(
            "| {measure} | {} | {:.2} |",
            figure(taken),
            taken / times[2]
        );
    }
}

/// The milliseconds until a Pod with claims like a sandbox's is ready.
fn bare_pod(init_containers: usize) -> f64 {
    let name = format!("bare-{}", unique());
    let claims = ["workspace", "home"].map(|it| format!("{name}-{it}"));
    let container = |name: String, command: &[&str]| {
        let mounts = claims
            .each_ref()
            .map(|it| json!({ "name": it, "mountPath": format!("/{it}") }));
        json!({
            "name": name, "image": test_image(), "command": command, "volumeMounts": mounts,
            "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        })
    };
    let inits = (0..init_containers).map(|it| container(format!("init-{it}"), &["true"]));
    let volumes = claims
        .each_ref()
        .map(|it| json!({ "name": it, "persistentVolumeClaim": { "claimName": it } }));
    let mut items = Vec::from(claims.each_ref().map(|it| {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": it },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "10Gi" } } },
        })
    }));
    items.push(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name },
        "spec": {
            "initContainers": Value::from_iter(inits),
            "containers": [container("main".into(), &["sleep", "600"])],
            "volumes": volumes,
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": 1,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": 1000, "fsGroup": 1000,
                "seccompProfile": { "type": "RuntimeDefault" },
            },
        },
    }));
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": items }).to_string();
    let taken = time(|| {
        kubectl(["create", "--validate=false", "--filename=-"])
            .feed(&list)
            .ok();
        kubectl(["wait", "--for=condition=Ready", "pod", &name])
            .run()
            .ok()
    });
    kubectl(["delete", "--filename=-"]).feed(&list).ok();
    taken
}
