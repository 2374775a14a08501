//! What a sandbox is like with no settings, and what the settings that loosen it change.

use std::sync::LazyLock;

use arq_tests::{Client, Gateway, Setup, assert_holds, busybox_image, test_image};

use super::{assert_read_only, cpus, on_engine, setup};

/// A gateway whose profile has only an image, and whose sandbox `dev` is running.
fn plain() -> &'static Gateway {
    static PLAIN: LazyLock<Gateway> = LazyLock::new(|| setup(&[]).start());
    test_image();
    PLAIN.client.run("true").ok();
    &PLAIN
}

#[track_caller]
fn status(ssh: &Client, process: &str, field: &str) -> String {
    ssh.run(&format!("sed -n 's/^{field}:\t//p' /proc/{process}/status"))
        .ok()
}

#[test(docker)]
fn only_network_is_loopback() {
    let ssh = &plain().client;
    assert_eq!(ssh.run("ls /sys/class/net").ok(), "lo");
    assert_eq!(ssh.run("tail -n +2 /proc/net/route").ok(), "");
    assert_eq!(
        on_engine(plain(), "dev")["HostConfig"]["NetworkMode"],
        "none"
    );
}

#[test(docker)]
fn user_is_1000_and_starts_in_the_workspace() {
    let who = plain().client.run("id -u; id -G; id -un; echo $HOME; pwd");
    assert_eq!(who.ok(), "1000\n1000\ndev\n/home/dev\n/workspace");
}

#[test(docker)]
fn no_process_has_privileges_or_can_gain_them() {
    // An exec link has one process more.
    let gateway = setup(&[]).set("engine", "link = 'exec'").start();
    let ssh = &gateway.client;
    let link = ssh.run("pgrep -f 'guest [c]onnect'").ok();
    for process in ["self", "1", &link] {
        for set in ["CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            assert_eq!(
                status(ssh, process, set),
                "0".repeat(16),
                "{set} of {process}"
            );
        }
        assert_eq!(status(ssh, process, "NoNewPrivs"), "1");
        assert_eq!(status(ssh, process, "Uid"), "1000\t1000\t1000\t1000");
    }
}

#[test(docker)]
fn no_process_can_make_a_user_namespace_and_threads_still_start() {
    let ssh = &plain().client;
    let refused = ssh.run("unshare --user --map-root-user true").exits(1);
    assert_holds(&refused.stderr, "Operation not permitted");
    let thread = "python3 -c 'import threading; threading.Thread(target=print, args=[7]).start()'";
    assert_eq!(ssh.run(thread).ok(), "7");
}

#[test(docker)]
fn root_file_system_is_read_only() {
    // Its mode would let anyone write.
    assert_read_only(&plain().client, "/var/tmp/file");
}

#[test(docker)]
fn guest_is_pid_1_from_a_read_only_mount() {
    let ssh = &plain().client;
    assert_eq!(ssh.run("ps -o args= 1").ok(), "/.arq/guest init");
    assert_holds(&ssh.run("findmnt -no OPTIONS -T /.arq/guest").ok(), "ro,");
    assert_read_only(ssh, "/.arq/new");
}

#[test(docker)]
fn orphans_are_reaped() {
    let ssh = &plain().client;
    let orphan = ssh.run("sleep 0.2 >/dev/null 2>&1 & echo $!").ok();
    ssh.run(&format!("while test -e /proc/{orphan}; do sleep 0.1; done"))
        .ok();
}

#[test(docker)]
fn signals_from_inside_do_not_end_the_sandbox() {
    let gateway = setup(&[]).start();
    let ssh = &gateway.client;
    ssh.run("touch /tmp/same-start; for s in KILL STOP HUP INT; do kill -$s 1; done")
        .ok();
    ssh.run("test -e /tmp/same-start").ok();
}

#[test(docker)]
fn workspace_home_and_tmp_are_the_users_and_run_programs() {
    for dir in ["/workspace", "~", "/tmp"] {
        let script =
            format!("cd {dir} && cp /bin/echo program && ./program ran && stat -c %u:%g .");
        assert_eq!(plain().client.run(&script).ok(), "ran\n1000:1000", "{dir}");
    }
}

#[test(docker)]
fn default_limits_are_2_cpus_2_gib_no_swap_and_1024_processes() {
    let limits = &on_engine(plain(), "dev")["HostConfig"];
    assert_eq!(cpus(limits), 2.0);
    assert_eq!(limits["Memory"], 2_u64 << 30);
    assert_eq!(limits["MemorySwap"], 2_u64 << 30);
    assert_eq!(limits["PidsLimit"], 1024);
}

#[test(docker)]
fn user_that_the_image_lacks_gets_a_passwd_entry_and_a_home() {
    let gateway = setup(&["run_as = '4321:4322'"]).start();
    let script = "set -e; id -u; id -g; test \"$(getent passwd 4321 | cut -d: -f6)\" = $HOME; \
                  touch ~/a /workspace/a /tmp/a; stat -c %u:%g ~ /workspace; \
                  ssh -G localhost >/dev/null 2>&1; getent passwd root | cut -d: -f3";
    assert_eq!(
        gateway.client.run(script).ok(),
        "4321\n4322\n4321:4322\n4321:4322\n0"
    );
}

#[test(docker)]
fn image_with_only_busybox_works() {
    let gateway = Setup::sandboxed(busybox_image()).start();
    let who = gateway.client.run("touch a ~/a && id -un && echo $SHELL");
    assert_eq!(who.ok(), "dev\n/bin/sh");
}

#[test(docker)]
fn root_has_no_capabilities_on_a_read_only_root() {
    let gateway = setup(&["run_as = 'root'"]).start();
    assert_eq!(gateway.client.run("id -u").ok(), "0");
    assert_eq!(status(&gateway.client, "self", "CapBnd"), "0".repeat(16));
    assert_read_only(&gateway.client, "/etc/new");
    assert_read_only(&gateway.client, "/.arq/new");
}

#[test(docker)]
fn root_on_a_writable_root_has_only_what_package_managers_need() {
    let gateway = setup(&["run_as = '0:0'", "read_only = false"]).start();
    let ssh = &gateway.client;
    ssh.run("touch /etc/new && chown 5:5 /etc/new").ok();
    // CHOWN, DAC_OVERRIDE, FOWNER, SETGID and SETUID.
    assert_eq!(status(ssh, "self", "CapBnd"), "00000000000000cb");
    assert_read_only(ssh, "/.arq/new");
}

#[test(docker)]
fn missing_runtime_is_an_error_and_leaves_nothing() {
    let gateway = setup(&["runtime = 'no-such-runtime'"]).start();
    assert_holds(
        &gateway.client.run("echo ran").arq_failure(),
        "no-such-runtime",
    );
    assert!(gateway.instance().is_empty());
    let check = gateway.setup.command("check").run().exits(1);
    assert_holds(&check.text(), "no-such-runtime");
}

#[test(docker)]
fn named_runtime_is_used_or_refused() {
    if arq_tests::is_podman() {
        let gateway = setup(&["runtime = 'runsc'"]).start();
        let refusal = gateway.client.run("true").arq_failure();
        return assert_holds(&refusal, "cannot give a container the runtime runsc");
    }
    // Every engine has this other name for runc.
    let gateway = setup(&["runtime = 'io.containerd.runc.v2'"]).start();
    gateway.client.run("true").ok();
    assert_eq!(
        on_engine(&gateway, "dev")["HostConfig"]["Runtime"],
        "io.containerd.runc.v2"
    );
}

#[test(docker)]
fn host_network_is_a_config_error() {
    let output = setup(&["network = 'host'"]).command("serve").run().exits(1);
    assert_holds(&output.stderr, "network");
}
