//! The Pods and claims that the gateway asks for, free of I/O.

use arq_wire::GUEST_PATH;
use arq_wire::pod::{
    FILES, IDENTITY_REPORT, Identity, RUNTIME_DIR, SERVICE_VARIABLES, SOURCES, VOLUMES,
};
use serde_json::{Value, json};

use super::Kubernetes;
use crate::engine::labels::{ID, Labels, Naming, ROLE, SPEC_HASH, label, role};
use crate::engine::{ContainerSpec, SandboxMeta, WORKSPACE};
use crate::model::digest;

/// The name of the container that sessions run in.
pub const SANDBOX: &str = "sandbox";
/// The name of the container that checks the user's identity and fills new volumes.
pub const FURNISH: &str = "furnish";

/// A little longer than the guest gives its programs.
const STOP_SECONDS: u32 = 5;
/// The rest are annotations only, as a label's value cannot hold every name.
const LABELS: [&str; 4] = ["arq.instance", "arq.format", ID, ROLE];

pub const OWNER_HASH: &str = "arq.owner-hash";

/// A workspace and a home, by their claims. What has none lasts only as long as the Pod.
#[derive(Default)]
pub struct Claims {
    pub workspace: Option<String>,
    pub home: Option<String>,
}

pub struct PodParams<'a> {
    pub name: String,
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    pub claims: Claims,
    /// With this the Pod is a helper, which copies and ends.
    pub source: Option<Source>,
}

pub struct Source {
    pub claims: Claims,
    /// The id of a sandbox whose Pod has them mounted, which ties them to its node.
    pub beside: Option<String>,
}

fn metadata(name: &str, all: Labels) -> Value {
    let mut labels = all.clone();
    labels.retain(|key, _| LABELS.contains(&key.as_str()));
    labels.insert(OWNER_HASH.into(), digest::short([label(&all, "arq.owner")]));
    json!({ "name": name, "labels": labels, "annotations": all })
}

fn mount(volume: &str, path: &str) -> Value {
    json!({ "name": volume, "mountPath": path })
}

fn files(volume: &str, path: &str) -> Value {
    json!({ "name": volume, "mountPath": path, "subPath": FILES })
}

fn read_only(mut mount: Value) -> Value {
    mount["readOnly"] = true.into();
    mount
}

/// The nodes on which this build's guest can run.
fn own_platform() -> Option<Value> {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        _ => return None,
    };
    let rules = [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", arch)]
        .map(|(key, value)| json!({ "key": key, "operator": "In", "values": [value] }));
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": rules }] });
    Some(json!({ "requiredDuringSchedulingIgnoredDuringExecution": terms }))
}

/// The kubelet expands `$(NAME)` in commands and variables.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn container(name: &str, image: &str, command: &[&str], mounts: Vec<Value>) -> Value {
    json!({
        "name": name,
        "image": image,
        "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
        "workingDir": "/",
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
            "readOnlyRootFilesystem": true,
        },
    })
}

fn sandbox_container(spec: &ContainerSpec, home: &str) -> Value {
    let mut mounts = vec![
        read_only(mount("kit", RUNTIME_DIR)),
        files("workspace", WORKSPACE),
        files("tmp", "/tmp"),
    ];
    mounts.extend((home != WORKSPACE).then(|| files("home", home)));
    mounts.extend(["passwd", "group"].map(|file| {
        read_only(json!({ "name": "kit", "mountPath": format!("/etc/{file}"), "subPath": file }))
    }));
    let variables = SERVICE_VARIABLES
        .map(|name| (name, ""))
        .into_iter()
        .chain([("HOME", home)]);
    let mut container = container(SANDBOX, &spec.image, &[GUEST_PATH, "init"], mounts);
    container["env"] = variables
        .map(|(name, value)| json!({ "name": name, "value": literal(value) }))
        .collect();
    container["securityContext"]["readOnlyRootFilesystem"] = spec.read_only.into();
    container
}

impl Kubernetes {
    pub(super) fn claim_manifest(&self, name: &str, sandbox: &SandboxMeta, role: &str) -> Value {
        let (class, mode) = match role {
            role::SHARED_HOME => (&self.settings.shared_storage_class, "ReadWriteMany"),
            _ => (&self.settings.storage_class, "ReadWriteOnce"),
        };
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata(name, self.labels(sandbox, role)),
            "spec": {
                "accessModes": [mode],
                "storageClassName": class,
                "resources": { "requests": { "storage": self.settings.storage_size.0.to_string() } },
            },
        })
    }

    fn volume(&self, name: &str, claim: Option<&String>) -> Value {
        match claim {
            Some(claim) => json!({ "name": name, "persistentVolumeClaim": { "claimName": claim } }),
            None => {
                json!({ "name": name, "emptyDir": { "sizeLimit": self.settings.storage_size.0.to_string() } })
            }
        }
    }

    fn resources(&self, spec: &ContainerSpec) -> Value {
        let share = |percent: u32| {
            let cpu = (u64::from(spec.cpus.thousandths()) * u64::from(percent)).div_ceil(100);
            let memory = u128::from(spec.memory.0) * u128::from(percent) / 100;
            json!({ "cpu": format!("{cpu}m"), "memory": memory.to_string() })
        };
        json!({ "limits": share(100), "requests": share(self.settings.request_percent) })
    }

    /// A Pod that is never made, with only what admission needs to judge `runtime`.
    pub(super) fn dry_run_manifest(&self, runtime: &str, gateway_image: &str) -> Value {
        let mut container = container(SANDBOX, gateway_image, &["arq-gateway"], Vec::new());
        container["resources"] = json!({ "limits": { "cpu": "100m", "memory": "128Mi" } });
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": format!("arq-{}-rehearsal", self.instance) },
            "spec": {
                "containers": [container],
                "runtimeClassName": runtime,
                "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
            },
        })
    }

    /// A Pod that has the image report its identity. It mounts no claim, whatever `plan` names.
    pub(super) fn identity_probe_manifest(
        &self,
        params: &PodParams<'_>,
        gateway_image: &str,
    ) -> Value {
        let probe = PodParams {
            name: params.name.clone(),
            claims: Claims::default(),
            source: Some(Source {
                claims: Claims::default(),
                beside: None,
            }),
            ..*params
        };
        // No account is given `/` as its home, so the guest always corrects this.
        let impossible = Identity {
            uid: 1000,
            gid: 1000,
            home: "/".into(),
        };
        let mut pod = self.pod_manifest(&probe, &impossible, gateway_image);
        pod["spec"]["containers"][0]["terminationMessagePath"] = IDENTITY_REPORT.into();
        pod
    }

    pub(super) fn pod_manifest(
        &self,
        params: &PodParams<'_>,
        user: &Identity,
        gateway_image: &str,
    ) -> Value {
        let PodParams {
            sandbox,
            spec,
            claims,
            ..
        } = params;
        // Files in /tmp count as memory, so they may take only half of it.
        let tmp = json!({ "medium": "Memory", "sizeLimit": (spec.memory.0 / 2).to_string() });
        let mut volumes = vec![
            json!({ "name": "kit", "emptyDir": {} }),
            json!({ "name": "tmp", "emptyDir": tmp }),
            self.volume("workspace", claims.workspace.as_ref()),
            self.volume("home", claims.home.as_ref()),
        ];
        let mut mounts = vec![mount("kit", RUNTIME_DIR)];
        mounts.extend(
            ["workspace", "home", "tmp"].map(|name| mount(name, &format!("{VOLUMES}/{name}"))),
        );
        if let Some(Source { claims, .. }) = &params.source {
            for (name, claim) in [("workspace", &claims.workspace), ("home", &claims.home)] {
                if claim.is_some() {
                    let volume = format!("source-{name}");
                    volumes.push(self.volume(&volume, claim.as_ref()));
                    mounts.push(read_only(mount(&volume, &format!("{SOURCES}/{name}"))));
                }
            }
        }
        let (run_as, expected) = (spec.run_as.as_deref().unwrap_or_default(), user.to_string());
        let mut containers = vec![
            container(
                "guest",
                gateway_image,
                &["arq-gateway", "guest", GUEST_PATH]
                    .into_iter()
                    .chain(self.own_guest)
                    .collect::<Vec<_>>(),
                vec![mount("kit", RUNTIME_DIR)],
            ),
            container(
                FURNISH,
                &spec.image,
                &[GUEST_PATH, "furnish", run_as, &expected],
                mounts,
            ),
        ];
        containers.extend(
            params
                .source
                .is_none()
                .then(|| sandbox_container(spec, &user.home)),
        );
        for container in &mut containers {
            container["resources"] = self.resources(spec);
        }
        let last = containers.pop();

        let mut labels = self.labels(
            sandbox,
            if params.source.is_some() {
                role::HELPER
            } else {
                role::SANDBOX
            },
        );
        labels.insert(SPEC_HASH.into(), spec.digest());
        let beside = params
            .source
            .as_ref()
            .and_then(|source| source.beside.as_ref());
        let beside = beside.map(|id| {
            json!({ "requiredDuringSchedulingIgnoredDuringExecution": [{
                "labelSelector": { "matchLabels": { ID: id, ROLE: role::SANDBOX } },
                "topologyKey": "kubernetes.io/hostname",
            }] })
        });
        let affinity =
            json!({ "podAffinity": beside, "nodeAffinity": self.own_guest.and(own_platform()) });
        let pull_secrets = self
            .settings
            .pull_secrets
            .iter()
            .map(|name| json!({ "name": name }));
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata(&params.name, labels),
            "spec": {
                "initContainers": containers,
                "containers": [last],
                "volumes": volumes,
                "hostname": sandbox.name.to_string().replace('.', "-").trim_end_matches('-'),
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": STOP_SECONDS,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                // So that a look-up fails at once, and names nothing of the cluster's.
                "dnsPolicy": "None",
                "dnsConfig": { "nameservers": ["127.0.0.1"] },
                "runtimeClassName": spec.runtime,
                "nodeSelector": self.settings.node_selector,
                "tolerations": self.settings.tolerations,
                "imagePullSecrets": pull_secrets.collect::<Vec<_>>(),
                "affinity": affinity,
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": user.uid,
                    "runAsGroup": user.gid,
                    "fsGroup": user.gid,
                    // The default would open every private file to the group, at each start.
                    "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": { "type": "RuntimeDefault" },
                },
            },
        })
    }
}
