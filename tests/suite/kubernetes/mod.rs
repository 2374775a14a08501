//! The gateway as `config/kubernetes` deploys it, on a real cluster.

mod faults;
mod links;
mod manifests;
mod node;
mod restart;
pub mod rigged;

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread;

use arq_tests::{Client, Deployed, kubectl, unique};
use serde_json::Value;

const TLS: &str = "tls: the gateway is in the Pod's cluster";

static CLUSTER: RwLock<()> = RwLock::new(());

/// Held by a test that needs the cluster as it was set up.
fn undisturbed() -> RwLockReadGuard<'static, ()> {
    CLUSTER.read().unwrap_or_else(PoisonError::into_inner)
}

/// Held by a test that disturbs the cluster.
fn alone() -> RwLockWriteGuard<'static, ()> {
    CLUSTER.write().unwrap_or_else(PoisonError::into_inner)
}

#[track_caller]
fn get(kind: &str, name: &str) -> Value {
    kubectl(["get", kind, name, "--output=json"]).run().json()
}

/// The gateway's objects of some kinds, such as `pods,pvc`.
#[track_caller]
fn made(kinds: &str) -> Vec<Value> {
    let list = kubectl(["get", kinds, "--selector=arq.role", "--output=json"]);
    list.run().json()["items"].as_array().unwrap().clone()
}

/// A sandbox of the deployed gateway, made at its first use and removed on drop.
struct Sandbox {
    name: String,
    ssh: Client,
}

impl Sandbox {
    fn of(profile: &str) -> Self {
        let name = format!("{profile}.t{}-{}", std::process::id(), unique());
        let ssh = Deployed::shared().client.login(&name);
        Self { name, ssh }
    }

    #[track_caller]
    fn objects(&self, kinds: &str) -> Vec<Value> {
        let mut objects = made(kinds);
        objects.retain(|object| object["metadata"]["annotations"]["arq.name"] == *self.name);
        objects
    }

    /// As `KIND: REASON`.
    #[track_caller]
    fn link(&self) -> String {
        self.ssh.run("true").ok();
        let inspected = self.ssh.control(&format!("inspect {} --json", self.name));
        let link = &inspected.json()["link"];
        let text = |field: &str| link[field].as_str().unwrap().to_owned();
        format!("{}: {}", text("kind"), text("reason"))
    }

    #[track_caller]
    fn pod(&self) -> Value {
        let [pod] = self.objects("pods").try_into().expect("not one Pod");
        pod
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            Deployed::shared().show_log();
        }
        self.ssh.control(&format!("rm --force {}", self.name));
    }
}
