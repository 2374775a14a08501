//! What outlives the gateway's Pod.

use arq_tests::{Deployed, Terminal, kubectl};

use super::{Sandbox, TLS, alone, get};

/// The client knows only the first host key, so each login shows that it has stayed.
#[test(deployment)]
fn the_host_key_and_a_main_terminal_outlive_the_gateways_pod() {
    let _cluster = alone();
    let sandbox = Sandbox::of("kept");
    let attach = || Terminal::run(sandbox.ssh.tty().shell(), 24, 80);
    let first = attach();
    first.process.expect("$ ");
    first.press("kept=$((6 * 7)); echo set-$kept\r");
    first.process.expect("set-42");

    // As when the volume is restored from a backup: kubelet then applies fsGroup to all of it.
    let open_up = ["chmod", "-R", "g+rw", "/var/lib/arq/state"];
    let in_gateway = kubectl(["exec", Deployed::POD, "--"]);
    in_gateway.args(open_up).run().ok();
    let uid = || get("pod", Deployed::POD)["metadata"]["uid"].clone();
    let before = uid();
    Deployed::shared().replace_pod();
    assert_ne!(uid(), before);

    let second = attach();
    second.process.expect("set-42");
    second.press("echo second-$kept\r");
    second.process.expect("second-42");
    assert_eq!(sandbox.link(), TLS);
}
