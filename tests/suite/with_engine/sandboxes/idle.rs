//! `idle_stop` and `max_runtime`.

use arq_tests::{Gateway, eventually, on_kubernetes};

use super::{hold, is_running, listed, setup};

fn wait_until_stopped(gateway: &Gateway, name: &str) {
    eventually(&format!("{name} is stopped"), || !is_running(gateway, name));
}

#[test(any_engine)]
fn idle_stop_spares_open_channels_and_busy_programs_until_they_end() {
    let mut setup = setup(&["idle_stop = '2s'", "cpus = 0.25"]);
    if on_kubernetes() {
        // A busy node gives a Pod no more than it requests, and 1% of this limit counts as idle.
        setup = setup
            .set("engine", "request_percent = 100")
            .set("profiles.dev", "memory = '128m'");
    }
    let gateway = setup.start();
    let ssh = &gateway.client;
    let channel = hold(&ssh.login("dev.held"));
    let busy = ssh.login("dev.busy");
    busy.run("nohup sh -c 'until test -e done; do :; done' >/dev/null 2>&1 &")
        .ok();
    // Twice, so that the others have been judged at least once since their time was up.
    for _ in 0..2 {
        ssh.login("dev.idle")
            .run("echo x >>kept; nohup sleep 600 >/dev/null 2>&1 &")
            .ok();
        wait_until_stopped(&gateway, "dev.idle");
    }
    assert!(is_running(&gateway, "dev.held"));
    assert!(is_running(&gateway, "dev.busy"));
    assert_eq!(ssh.login("dev.idle").run("cat kept").ok(), "x\nx");

    drop(channel);
    busy.run("touch done").ok();
    wait_until_stopped(&gateway, "dev.held");
    wait_until_stopped(&gateway, "dev.busy");
}

#[test(any_engine)]
fn idle_stop_applies_to_a_sandbox_from_before_a_restart() {
    let gateway = setup(&["idle_stop = '2s'"]).start();
    let _channel = hold(&gateway.client);
    wait_until_stopped(&gateway.restart(), "dev");
}

#[test(any_engine)]
fn max_runtime_stops_a_sandbox_in_use_and_keeps_its_files() {
    // On a busy engine, seconds of it go to starting.
    let gateway = setup(&["max_runtime = '20s'", "cpus = 0.25"]).start();
    let ssh = &gateway.client;
    let output = ssh.run("touch kept; echo working; while :; do :; done");
    assert_eq!(output.text(), "working");
    assert_ne!(output.code, Some(0));
    wait_until_stopped(&gateway, "dev");
    eventually("ls agrees", || listed(ssh, "dev")["state"] == "stopped");
    assert_eq!(ssh.run("ls").ok(), "kept");
}

#[test(any_engine)]
fn nothing_wakes_an_idle_guest() {
    let setup = setup(&[]).set("limits", "guest_timeout = '6s'");
    let gateway = setup.start();
    gateway.client.run("true").ok();
    // Longer than the pause between pings.
    let watch =
        "a=$(grep ctxt /proc/1/status); sleep 3; test \"$a\" = \"$(grep ctxt /proc/1/status)\"";
    let container = gateway.instance().container("dev");
    eventually("the guest sleeps", || {
        let watch = gateway.instance().exec(&container, &["sh", "-c", watch]);
        watch.run().code == Some(0)
    });
}
