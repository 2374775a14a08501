//! The cluster that the run was given, if any, reached only by the kubeconfigs that were named.

use std::env;
use std::sync::LazyLock;

use serde_json::Value;

use crate::Cmd;
use crate::run::{RUN, unique};

/// Whether sandboxes are Pods in this run.
pub fn on_kubernetes() -> bool {
    env::var_os("ARQ_TEST_KUBECONFIG").is_some()
}

pub(crate) fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| {
        panic!("this test needs a cluster, and {name} is unset: run `scripts/test.sh --kubernetes`")
    })
}

/// The namespace that has the shipped manifests.
pub fn namespace() -> String {
    variable("ARQ_TEST_NAMESPACE")
}

/// `kubectl` as the cluster's admin, in [`namespace`].
pub fn kubectl<'a>(args: impl IntoIterator<Item = &'a str>) -> Cmd {
    kubectl_in(&namespace(), args)
}

pub fn kubectl_in<'a>(namespace: &str, args: impl IntoIterator<Item = &'a str>) -> Cmd {
    with_kubeconfig("ARQ_TEST_KUBECONFIG")
        .args(["--namespace", namespace])
        .args(args)
}

fn with_kubeconfig(name: &str) -> Cmd {
    Cmd::new("kubectl")
        .args(["--kubeconfig", &variable(name), "--cache-dir"])
        .arg(RUN.dir.join("kubectl"))
}

/// The kubeconfig that a variable names, with one context and no reference to another file.
pub(crate) fn kubeconfig(name: &str) -> Value {
    let view = ["config", "view", "--flatten", "--minify", "--output=json"];
    with_kubeconfig(name).args(view).run().json()
}

/// The kubeconfig of the shipped service account.
pub(crate) fn gateway_kubeconfig() -> &'static Value {
    static CONFIG: LazyLock<Value> = LazyLock::new(|| kubeconfig("ARQ_TEST_GATEWAY_KUBECONFIG"));
    &CONFIG
}

/// An object of the whole cluster, such as a namespace, deleted with the value.
pub struct ClusterObject {
    pub name: String,
    kind: String,
}

impl ClusterObject {
    /// Makes it from a manifest that lacks its metadata.
    #[track_caller]
    pub fn create(mut manifest: Value) -> Self {
        let name = format!("arq-test-{}-{}", RUN.id, unique());
        manifest["metadata"]["name"] = name.as_str().into();
        manifest["metadata"]["labels"]["arq-test-run"] = RUN.id.as_str().into();
        let create = kubectl(["create", "--filename=-"]);
        create.feed(manifest.to_string()).ok();
        let kind = manifest["kind"].as_str().unwrap().to_owned();
        Self { name, kind }
    }
}

impl Drop for ClusterObject {
    fn drop(&mut self) {
        kubectl(["delete", &self.kind, &self.name, "--wait=false"]).run();
    }
}
