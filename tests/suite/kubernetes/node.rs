//! The gateway on a node whose network or API server is tampered with.

use std::sync::RwLockWriteGuard;
use std::time::Duration;
use std::{env, thread};

use arq_tests::{ClusterObject, Deployed, Output, assert_holds, docker, eventually, kubectl};
use serde_json::json;

use super::{Sandbox, alone, get, made};

/// The node, for one test alone. It is put right with the value.
struct Node {
    container: String,
    _cluster: RwLockWriteGuard<'static, ()>,
}

impl Node {
    fn take() -> Self {
        let container = env::var("ARQ_TEST_NODE")
            .expect("this test needs a node of its own: run `scripts/test.sh --kubernetes`");
        Self {
            container,
            _cluster: alone(),
        }
    }

    /// Runs a script of `tests/cluster/node`.
    fn run(&self, script: &str, argument: &str) -> Output {
        docker(["exec", &self.container, script, argument]).run()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.run("api-server.sh", "start");
        self.run("network.sh", "reject");
    }
}

#[track_caller]
fn assert_refused_for_the_policy(output: Output) {
    let line = output.arq_failure();
    assert_holds(&line, "NetworkPolicy");
    assert_holds(&line, "allow_unenforced_network_policy");
}

#[test(deployment, own_node)]
fn an_unenforced_policy_is_refused_and_leaves_nothing_until_pods_are_cut_off() {
    let (node, sandbox) = (Node::take(), Sandbox::of("dev"));
    let uids = || -> Vec<_> {
        let objects = made("pods,pvc").into_iter();
        objects.map(|one| one["metadata"]["uid"].clone()).collect()
    };
    let before = uids();
    node.run("network.sh", "open").ok();
    assert_refused_for_the_policy(sandbox.ssh.run("echo ran"));
    eventually("nothing is left of the sandbox", || {
        uids().iter().all(|uid| before.contains(uid))
    });
    assert!(!sandbox.ssh.control("ls").ok().contains(&sandbox.name));

    node.run("network.sh", "drop").ok();
    assert_eq!(sandbox.ssh.run("echo ran").ok(), "ran");
}

#[test(deployment, own_node)]
fn a_policy_that_comes_late_is_waited_for() {
    let (node, sandbox) = (Node::take(), Sandbox::of("dev"));
    node.run("network.sh", "open").ok();
    let mut session = sandbox.ssh.exec("echo ran").spawn();
    eventually("the Pod runs", || {
        let pods = sandbox.objects("pods");
        pods.iter().any(|pod| pod["status"]["phase"] == "Running")
    });
    thread::sleep(Duration::from_secs(3));
    assert_eq!(session.printed(), "");
    node.run("network.sh", "reject").ok();
    assert_eq!(session.wait().ok(), "ran");
}

#[test(deployment, own_node)]
fn a_new_gateway_checks_the_policy_again_and_keeps_the_files() {
    let (node, sandbox) = (Node::take(), Sandbox::of("dev"));
    sandbox.ssh.run("echo kept >/workspace/file").ok();
    node.run("network.sh", "open").ok();
    Deployed::shared().replace_pod();
    assert_refused_for_the_policy(sandbox.ssh.run("echo ran"));
    eventually("the Pod that has a network is gone", || {
        sandbox.objects("pods").is_empty()
    });
    node.run("network.sh", "reject").ok();
    assert_eq!(sandbox.ssh.run("cat /workspace/file").ok(), "kept");
}

#[test(deployment, own_node)]
fn the_operator_can_accept_an_unenforced_policy() {
    let node = Node::take();
    node.run("network.sh", "open").ok();
    let namespace = ClusterObject::create(json!({ "apiVersion": "v1", "kind": "Namespace" }));
    let gateway = Deployed::apply(&namespace.name, "allow_unenforced_network_policy = true");
    let other_pod = get("pod", Deployed::POD);
    let address = other_pod["status"]["podIP"].as_str().unwrap();
    let call = format!("head -c 8 </dev/tcp/{address}/2222");
    assert_eq!(gateway.client.run(&call).ok(), "SSH-2.0-");

    node.run("network.sh", "reject").ok();
    gateway.client.run(&call).exits(1);
}

#[test(deployment, own_node)]
fn the_gateway_outlasts_the_api_server_and_heals() {
    let (node, sandbox) = (Node::take(), Sandbox::of("dev"));
    let process = || {
        let status = &get("pod", Deployed::POD)["status"]["containerStatuses"][0];
        status["containerID"].as_str().unwrap().to_owned()
    };
    let before = process();
    let sleep = sandbox.ssh.marked_sleep();
    let detach = format!("setsid {sleep} </dev/null >/dev/null 2>&1 &");
    sandbox.ssh.run(&detach).ok();

    node.run("api-server.sh", "stop").ok();
    eventually("the gateway misses the API server", || {
        sandbox.ssh.run("true").code == Some(125)
    });
    sandbox.ssh.run("true").arq_failure();

    node.run("api-server.sh", "start").ok();
    eventually("sessions work again", || {
        sandbox.ssh.run("true").code == Some(0)
    });
    assert!(sandbox.ssh.is_running(&sleep));
    assert_eq!(Sandbox::of("dev").ssh.run("echo new").ok(), "new");
    assert_eq!(process(), before);
    let ready = ["wait", "--for=condition=Ready", "pod", Deployed::POD];
    kubectl(ready).run().ok();
}
