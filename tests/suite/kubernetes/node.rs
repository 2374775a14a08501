//! The gateway on a node whose network or API server is tampered with.

use std::sync::RwLockWriteGuard;
use std::time::Duration;
use std::{env, thread};

use arq_tests::{
    ClusterObject, Deployed, Output, assert_holds, docker, eventually, kubectl, kubectl_in,
};
use serde_json::{Value, json};

use super::{Sandbox, TLS, alone, get, made};

/// The node, for one test alone. Dropping it restores the API server and the network.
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

    /// Replaces a Pod's guest with one that always claims to be cut off.
    fn forge_probe(&self, pod: &Value) {
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let guest =
            format!("/var/lib/kubelet/pods/{uid}/volumes/kubernetes.io~empty-dir/kit/guest");
        let replace = format!("rm {guest} && cat >{guest} && chmod 755 {guest}");
        let exec = docker(["exec", "-i", &self.container, "sh", "-c", &replace]);
        exec.feed("#!/bin/sh\necho 'cut off'\n").ok();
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
    let node = Node::take();
    // It does not help that the node has just passed.
    let earlier = Sandbox::of("dev");
    earlier.ssh.run("true").ok();
    let sandbox = Sandbox::of("dev");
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
    let node = Node::take();
    let sandbox = Sandbox::of("dev");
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
fn a_new_gateway_takes_no_pods_word_for_the_policy_and_keeps_the_files() {
    let node = Node::take();
    let sandbox = Sandbox::of("dev");
    sandbox.ssh.run("echo kept >/workspace/file").ok();
    node.forge_probe(&sandbox.pod());
    assert_eq!(sandbox.ssh.run("/.arq/guest probe x").ok(), "cut off");

    node.run("network.sh", "open").ok();
    Deployed::shared().replace_pod();
    eventually("the Pod that has a network is gone, with no login", || {
        sandbox.objects("pods").is_empty()
    });
    assert_refused_for_the_policy(sandbox.ssh.run("echo ran"));
    eventually("no canary is left", || {
        let canaries = kubectl(["get", "pods", "--selector=arq.canary", "--output=name"]);
        canaries.run().ok().is_empty()
    });
    node.run("network.sh", "reject").ok();
    assert_eq!(sandbox.ssh.run("cat /workspace/file").ok(), "kept");
}

#[test(deployment, own_node)]
fn a_pod_that_leaves_no_room_for_a_canary_is_stopped_and_makes_room_for_the_others() {
    let _node = Node::take();
    let namespace = ClusterObject::create(json!({ "apiVersion": "v1", "kind": "Namespace" }));
    let gateway = Deployed::apply(&namespace.name, "start_timeout = '25s'");
    let kubectl = |line: &str| kubectl_in(&namespace.name, line.split(' ')).run();
    let sandboxes = ["dev.a", "dev.b"].map(|name| gateway.client.login(name));
    for ssh in &sandboxes {
        ssh.run("touch kept /tmp/this-start").ok();
    }
    // The gateway's Pod and those two.
    kubectl("create quota tight --hard=pods=3").ok();
    eventually("the quota counts", || {
        kubectl("get quota tight --output=json").json()["status"]["used"]["pods"] == "3"
    });

    gateway.replace_pod();
    eventually("one Pod is left", || {
        let pods = kubectl("get pods --selector=arq.id --output=name").ok();
        pods.lines().count() == 1
    });
    eventually("a canary has come and gone", || {
        let events = kubectl("get events --field-selector=reason=Started --output=name").ok();
        events.contains("canary")
            && kubectl("get pods --selector=arq.canary --output=name")
                .ok()
                .is_empty()
    });
    kubectl("delete quota tight").ok();
    let mut survived =
        sandboxes.map(|ssh| ssh.run("ls kept && ls /tmp").ok().contains("this-start"));
    survived.sort();
    assert_eq!(survived, [false, true]);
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
    let node = Node::take();
    let sandbox = Sandbox::of("dev");
    let process = || {
        let status = &get("pod", Deployed::POD)["status"]["containerStatuses"][0];
        status["containerID"].as_str().unwrap().to_owned()
    };
    let before = process();
    let sleep = sandbox.ssh.marked_sleep();
    let detach = format!("setsid {sleep} </dev/null >/dev/null 2>&1 &");
    sandbox.ssh.run(&detach).ok();

    let mut session = sandbox.ssh.exec("cat").spawn();
    session.send("before\n");
    session.expect("before");
    let unmade = Sandbox::of("dev");

    node.run("api-server.sh", "stop").ok();
    eventually("the gateway misses the API server", || {
        unmade.ssh.control("ls").code != Some(0)
    });
    unmade.ssh.run("true").arq_failure();
    session.send("meanwhile\n");
    session.expect("meanwhile");

    node.run("api-server.sh", "start").ok();
    eventually("sessions work again", || {
        sandbox.ssh.run("true").code == Some(0)
    });
    assert!(sandbox.ssh.is_running(&sleep));
    eventually("the gateway lists again", || {
        unmade.ssh.control("ls").code == Some(0)
    });
    assert_eq!(unmade.ssh.run("echo new").ok(), "new");
    assert_eq!(process(), before);
    let ready = ["wait", "--for=condition=Ready", "pod", Deployed::POD];
    kubectl(ready).run().ok();
}

#[test(deployment, own_node)]
fn a_policy_that_shuts_the_gateway_out_costs_only_speed() {
    let node = Node::take();
    node.run("network.sh", "deny-all").ok();
    let early = Sandbox::of("dev");
    assert_holds(&early.link(), "exec: the gateway cannot reach port 61022");
    node.run("network.sh", "reject").ok();
    assert_eq!(Sandbox::of("dev").link(), TLS);
}
