//! Version 1's claims open with their files, and those of a newer format are left untouched.

use arq_tests::{Setup, eventually, kubectl, test_image};
use serde_json::{Value, json};

use super::setup;
use crate::with_engine::formats::assert_asks_for_an_upgrade;

/// A gateway that has not started yet, and the frozen claims of its instance, marked with `format`.
fn frozen(format: &str) -> (Setup, Vec<Value>) {
    let setup = setup(&[], &[])
        .set("profiles.team", &format!("image = '{}'", test_image()))
        .set("profiles.team", "home = 'shared'");
    let text = include_str!("../../../fixtures/v1/claims.json");
    let text = text.replace("frozen-v1", &setup.instance().name);
    let mut claims: Vec<Value> = serde_json::from_str(&text).unwrap();
    for claim in &mut claims {
        for place in ["labels", "annotations"] {
            claim["metadata"][place]["arq.format"] = format.into();
        }
    }
    create(json!({"apiVersion": "v1", "kind": "List", "items": claims}));
    (setup, claims)
}

#[track_caller]
fn create(manifest: Value) {
    let create = kubectl(["create", "--filename=-"]);
    create.feed(manifest.to_string()).ok();
}

/// Gives each claim a file `volume` with its own name, in the folder where version 1 keeps files.
fn fill(instance: &str, claims: &[Value]) {
    let names = || {
        claims
            .iter()
            .map(|it| it["metadata"]["name"].as_str().unwrap())
    };
    let volumes = names().map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}));
    let mounts = names().map(|it| json!({"name": it, "mountPath": format!("/claims/{it}")}));
    let script = "cd /claims; for it in *; do mkdir $it/files; echo $it >$it/files/volume; done";
    let pod = format!("{instance}-writer");
    create(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod, "labels": {"arq.instance": instance}},
        "spec": {
            "restartPolicy": "Never",
            "volumes": volumes.collect::<Vec<_>>(),
            "containers": [{
                "name": "writer",
                "image": test_image(),
                "command": ["sh", "-ec", script],
                "volumeMounts": mounts.collect::<Vec<_>>(),
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 1000,
                "runAsGroup": 1000,
                "fsGroup": 1000,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    }));
    eventually("the claims are filled", || {
        let phase = kubectl(["get", "pod", &pod, "--output=jsonpath={.status.phase}"]);
        phase.run().ok() == "Succeeded"
    });
    kubectl(["delete", "pod", &pod]).run().ok();
}

#[test(kubernetes)]
fn sandboxes_come_up_with_their_files() {
    let (setup, claims) = frozen("1");
    fill(&setup.instance().name, &claims);
    let gateway = setup.start();
    let ssh = &gateway.client;
    let instance = gateway.instance();
    for (sandbox, home) in [("dev.kept", "home"), ("team.a", "shared-home")] {
        let volumes = [
            instance.volumes(&["arq.role=workspace", &format!("arq.name={sandbox}")]),
            instance.volumes(&[&format!("arq.role={home}")]),
        ];
        let read = ssh.login(sandbox).run("cat /workspace/volume ~/volume");
        assert_eq!(read.ok(), volumes.concat().join("\n"));
    }
    let kept = ssh.control("inspect dev.kept --json").json();
    assert_eq!(
        json!([kept["id"], kept["cpus"], kept["memory"]]),
        json!(["00881d5c22eb", 1.5, 768 << 20])
    );

    // A claim is removed by its name, so one whose name had changed since version 1 would stay.
    for command in ["rm --force dev.kept", "rm --force team.a", "rm --home team"] {
        ssh.control(command).ok();
    }
    assert!(instance.is_empty());
}

#[test(kubernetes)]
fn sandboxes_with_newer_labels_are_refused_untouched() {
    let (setup, claims) = frozen("2");
    let selector = format!("--selector=arq.instance={}", setup.instance().name);
    let on_cluster = || {
        let get = kubectl(["get", "pods,pvc", &selector, "--output=json"]);
        let mut list = get.run().json();
        let objects = list["items"].as_array_mut().unwrap().iter_mut();
        let own = objects.map(|object| {
            let metadata = &mut object["metadata"];
            // The cluster adds annotations of its own as it binds a claim.
            let annotations = metadata["annotations"].as_object_mut().unwrap();
            annotations.retain(|key, _| key.starts_with("arq."));
            ["uid", "deletionTimestamp", "labels", "annotations"].map(|key| metadata[key].clone())
        });
        own.collect::<Vec<_>>()
    };
    let before = on_cluster();
    assert_eq!(before.len(), claims.len());
    let gateway = setup.start();
    assert_asks_for_an_upgrade(&gateway.client);
    assert_eq!(on_cluster(), before);
}
