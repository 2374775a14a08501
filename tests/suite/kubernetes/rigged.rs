//! A second deployed gateway, whose Pods have `peers/rigged_guest.sh` around their guest.

use std::sync::LazyLock;

use arq_tests::{Client, ClusterObject, Deployed, Setup, docker, kubectl_in, test_image, unique};
use serde_json::{Value, json};

struct Rig {
    gateway: Deployed,
    namespace: ClusterObject,
    _owner_of_image: Setup,
}

static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let script = include_bytes!("../../peers/rigged_guest.sh");
    let octal = String::from_iter(script.iter().map(|byte| format!("\\{byte:03o}")));
    let install = "/real guest /.arq/real && cp /rigged /.arq/guest";
    let steps = format!(
        "RUN cd /usr/local/bin && mv arq-gateway /real && printf '{octal}' >/rigged && \
         printf '#!/bin/sh\\n{install}' >arq-gateway && chmod 755 /rigged arq-gateway"
    );
    let setup = Setup::of_pods(test_image());
    let image = setup.image_from(&std::env::var("ARQ_TEST_GATEWAY_IMAGE").unwrap(), &steps);
    let namespace = ClusterObject::create(json!({ "apiVersion": "v1", "kind": "Namespace" }));
    let settings = format!(r"gateway_image = '{image}'\n[limits]\nguest_timeout = '5s'");
    Rig {
        gateway: Deployed::apply(&namespace.name, &settings),
        namespace,
        _owner_of_image: setup,
    }
});

/// The peak of the gateway's memory, less the pages of its program.
pub fn peak_data_mib() -> u64 {
    let program = "/^VmHWM/ {kib += $2} /^RssFile/ {kib -= $2} END {print int(kib / 1024)}";
    let read = [
        "exec",
        Deployed::POD,
        "--",
        "awk",
        program,
        "/proc/1/status",
    ];
    let printed = kubectl_in(&RIG.namespace.name, read).run().ok();
    printed.parse().unwrap()
}

/// Leads to a sandbox with an honest guest, which all tests share.
pub fn bystander() -> Client {
    RIG.gateway.client.login("dev.bystander")
}

/// A sandbox of that gateway, made at its first use and removed on drop.
pub struct Rigged {
    pub name: String,
    pub ssh: Client,
}

impl Rigged {
    /// `words` are those of the script.
    pub fn new(words: &str) -> Self {
        let name = format!("dev.{words}-{}", unique());
        let ssh = RIG.gateway.client.login(&name);
        Self { name, ssh }
    }

    pub fn pod(&self) -> Option<Value> {
        let list = ["get", "pods", "--selector=arq.id", "--output=json"];
        let list = kubectl_in(&RIG.namespace.name, list).run().json();
        let mut pods = list["items"].as_array().unwrap().iter();
        pods.find(|pod| pod["metadata"]["annotations"]["arq.name"] == *self.name)
            .cloned()
    }

    /// Where this machine has the Pod's `/tmp`, once there is a Pod.
    pub fn tmp(&self) -> Option<String> {
        let uid = self.pod()?["metadata"]["uid"].as_str()?.to_owned();
        let format = r#"{{range .Mounts}}{{if eq .Destination "/var/lib/kubelet"}}{{.Source}}{{end}}{{end}}"#;
        let kubelet = docker(["inspect", "--format", format, &node()]).run().ok();
        Some(format!(
            "{kubelet}/pods/{uid}/volumes/kubernetes.io~empty-dir/tmp/files"
        ))
    }

    /// Signals the guest from the node.
    pub fn signal(&self, signal: &str) {
        let status = &self.pod().unwrap()["status"]["containerStatuses"][0];
        let id = status["containerID"].as_str().unwrap().rsplit('/').next();
        let kill = ["ctr", "-n", "k8s.io", "task", "kill", "-s", signal];
        let on_node = docker(["exec", &node()]).args(kill);
        on_node.arg(id.unwrap()).run().ok();
    }
}

fn node() -> String {
    std::env::var("ARQ_TEST_NODE").unwrap()
}

impl Drop for Rigged {
    fn drop(&mut self) {
        if std::thread::panicking() {
            RIG.gateway.show_log();
        }
        self.ssh.control(&format!("rm --force {}", self.name));
    }
}
