//! Control commands under a restricted key, a right that is taken away, and a crash.

use arq_tests::{EngineProxy, Key, assert_holds};

use super::setup;

const MAIN_TERMINAL: [&str; 2] = [
    "detachable = true",
    "command = ['sh', '-c', 'echo ready; exec cat']",
];

#[test(any_engine)]
fn a_key_without_a_terminal_or_forwarding_gets_neither_from_a_command() {
    let limited = Key::ed25519();
    let gateway = setup(&MAIN_TERMINAL).start();
    let keys = format!(
        "{}\nno-pty,no-port-forwarding {}\n",
        gateway.setup.key.public(),
        limited.public()
    );
    gateway.authorize("alice", keys);
    gateway.client.control("start dev").ok();
    let ssh = gateway.client.key(&limited);
    for command in [
        "start dev.b",
        "peek dev",
        "send dev text",
        "preview dev 8000",
    ] {
        assert_holds(&ssh.control(command).arq_failure(), "your key");
    }
    ssh.control("rm dev --force").ok();
    assert!(gateway.instance().is_empty());
}

#[test(any_engine)]
fn a_former_admin_stops_following_at_the_reload() {
    let key = Key::ed25519();
    let setup = setup(&MAIN_TERMINAL).user("root", &key.public());
    let gateway = setup.set("users.root", "admin = true").start();
    gateway.client.control("start dev").ok();
    let root = gateway.client.key(&key).login("arq");
    let mut follower = root.exec("log alice/dev --follow").spawn();
    follower.expect("created");
    let _gateway = gateway.reconfigure(|setup| setup.set("users.root", "admin = false"));
    assert_holds(&follower.wait().exits(125).stderr, "taken away");
}

#[test(docker)]
fn a_removal_that_a_crash_interrupts_is_on_record() {
    let mut engine = EngineProxy::default();
    engine.up();
    let gateway = setup(&[]).set("engine", &engine.setting()).start();
    gateway.client.control("new dev").ok();
    let deletion = engine.delay(&["DELETE"], 0);
    let _removing = gateway.client.login("arq").exec("rm dev --force").spawn();
    let _held = deletion.wait();
    let log = gateway.kill().dir.read("state/audit/audit.jsonl");
    assert_holds(&log, r#"["rm","dev","--force"]"#);
}
