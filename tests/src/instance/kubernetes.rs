//! An instance's Pods and claims, through `kubectl`.

use serde_json::Value;

use super::Objects;
use crate::Cmd;
use crate::kubectl::kubectl_in;

pub(super) struct Kubernetes {
    pub selector: String,
    pub namespace: String,
}

impl Kubernetes {
    fn kubectl<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Cmd {
        kubectl_in(&self.namespace, args)
    }

    /// The metadata of the objects of a kind that have these annotations.
    fn list(&self, kind: &str, labels: &[&str]) -> impl Iterator<Item = Value> {
        let get = self.kubectl(["get", kind, "--output=json", "--selector", &self.selector]);
        let Value::Array(items) = get.run().json()["items"].take() else {
            panic!("no list of {kind}")
        };
        let all = items.into_iter().map(|mut item| item["metadata"].take());
        all.filter(|metadata| {
            labels.iter().all(|label| {
                let (key, value) = label.split_once('=').expect("a label is KEY=VALUE");
                metadata["annotations"][key] == value
            })
        })
    }
}

fn name(metadata: Value) -> String {
    metadata["name"].as_str().unwrap().to_owned()
}

impl Objects for Kubernetes {
    fn containers(&self, labels: &[&str]) -> Vec<String> {
        self.list("pods", labels).map(name).collect()
    }

    /// A deleted claim lingers until the cluster has seen that no Pod uses it, and is not counted.
    fn volumes(&self, labels: &[&str]) -> Vec<String> {
        let claims = self.list("persistentvolumeclaims", labels);
        let kept = claims.filter(|metadata| metadata["deletionTimestamp"].is_null());
        kept.map(name).collect()
    }

    fn images(&self) -> Vec<String> {
        panic!("a gateway builds no images on Kubernetes")
    }

    fn volume_roles(&self) -> &'static [&'static str] {
        &["workspace", "home"]
    }

    fn describe(&self, pod: &str) -> Value {
        let get = self.kubectl(["get", "pod", pod, "--output=json"]);
        get.run().json()
    }

    fn labels(&self, pod: &str) -> Value {
        self.describe(pod)["metadata"]["annotations"].take()
    }

    fn runs(&self, pod: &str) -> bool {
        let phase = "--output=jsonpath={.status.phase}";
        let get = self.kubectl(["get", "pod", pod, "--ignore-not-found", phase]);
        get.run().ok() == "Running"
    }

    fn exec(&self, pod: &str) -> Cmd {
        self.kubectl(["exec", pod, "--container=sandbox", "--"])
    }

    /// The API cannot signal a container.
    fn kill(&self, pod: &str) {
        self.remove(pod);
    }

    fn remove(&self, pod: &str) {
        self.kubectl(["delete", "pod", pod, "--now"]).run().ok();
    }

    fn keeps_stopped(&self) -> bool {
        false
    }

    fn clear(&self) {
        self.kubectl(["delete", "pods,persistentvolumeclaims"])
            .args(["--now", "--wait=false", "--selector", &self.selector])
            .run();
    }
}
