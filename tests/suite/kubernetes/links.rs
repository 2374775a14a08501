//! Who can be at the other end of a link that goes straight to a Pod.

use arq_tests::assert_holds;

use super::{Sandbox, TLS, undisturbed};

/// Greets a guest's port as a gateway would, in the clear and then in TLS with no key, and prints
/// whether either was greeted back.
const STRANGER: &str = r#"
import socket, ssl, sys
def is_greeted(wrap):
    try:
        with wrap(socket.create_connection((sys.argv[1], 61022), 20)) as caller:
            caller.sendall(b"arq-link\0\0\0\1")
            return b"arq-link" in caller.recv(100)
    except (ssl.SSLError, ConnectionResetError):
        return False
print([is_greeted(wrap) for wrap in (lambda plain: plain, ssl._create_unverified_context().wrap_socket)])
"#;

#[test(deployment)]
fn a_pod_that_serves_before_its_status_says_so_is_listed_as_running() {
    let _cluster = undisturbed();
    // The first shows that the node enforces the policy.
    for sandbox in ["dev"; 2].map(Sandbox::of) {
        sandbox.ssh.run("true").ok();
        let inspected = sandbox
            .ssh
            .control(&format!("inspect {} --json", sandbox.name));
        assert_eq!(inspected.json()["state"], "running");
        let furnish = &sandbox.pod()["status"]["initContainerStatuses"][1];
        assert_holds(
            furnish["state"]["terminated"]["message"].as_str().unwrap(),
            "\ncut off",
        );
    }
}

#[test(deployment)]
fn a_pods_port_admits_neither_its_own_programs_nor_a_neighbour() {
    let _cluster = undisturbed();
    let [own, neighbour] = ["dev"; 2].map(Sandbox::of);
    assert_eq!([own.link(), neighbour.link()], [TLS; 2]);
    let pods = [own.pod(), neighbour.pod()];
    let call = format!("python3 - {}", pods[0]["status"]["podIP"].as_str().unwrap());
    let mut callers = vec![&own];
    // A real policy keeps the neighbour from the port.
    callers.extend(std::env::var_os("ARQ_TEST_NODE").map(|_| &neighbour));
    for caller in callers {
        assert_eq!(caller.ssh.exec(&call).feed(STRANGER).ok(), "[False, False]");
    }

    // Each sandbox has a pair of keys of its own, and the guest's is out of its programs' reach.
    let keys = pods.each_ref().map(|pod| {
        let guest = &pod["status"]["initContainerStatuses"][1]["state"]["terminated"]["message"];
        let gateway = &pod["spec"]["initContainers"][1]["env"][1]["value"];
        [guest, gateway].map(|key| key.as_str().unwrap())
    });
    assert!(keys[0][0] != keys[1][0] && keys[0][1] != keys[1][1]);
    assert_eq!(own.ssh.run("ls -A /dev/shm").ok(), "");
    assert_holds(&own.ssh.run("cat /proc/1/mem").exits(1).stderr, "denied");
}
