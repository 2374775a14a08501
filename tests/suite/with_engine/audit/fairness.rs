//! Nobody can push out another's record, hold up its reading, or get around it.

use std::fs;

use arq_tests::{Key, Login, assert_holds, eventually};
use serde_json::json;

use super::super::setup;
use super::{detachable, has, logged, recordings, start, timeline, total_size};

#[test(docker)]
fn neither_a_user_nor_a_stranger_pushes_out_anothers_lines() {
    let key = Key::ed25519();
    let gateway = setup()
        .user("bob", &key.public())
        .set("audit", "file_size = '4KiB'")
        .set("audit", "max_size = '16KiB'")
        .start();
    let bob = gateway.client.key(&key);
    bob.run(": worth keeping").ok();

    let alice = gateway.client.share();
    let unlisted = Key::ed25519();
    let stranger = gateway.client.key(&unlisted).login(&"x".repeat(80));
    for _ in 0..20 {
        alice.client.run(&format!(": {}", "x".repeat(2000))).ok();
        assert_eq!(stranger.try_login(), Login::Denied);
    }
    let folder = gateway.setup.dir.path("state/audit");
    eventually("the log is within max_size", || {
        total_size(&folder) <= 16 << 10
    });

    let gateway = gateway.restart();
    assert_holds(
        &gateway.client.key(&key).control("log dev").ok(),
        "worth keeping",
    );
    let first = &timeline(&gateway.client, "dev")[0];
    assert!(
        has(first, &json!({"event": "dropped", "user": "alice"})),
        "{first}"
    );
    assert!(first["count"].as_u64() > Some(20), "{first}");
}

#[test(docker)]
fn a_user_does_not_push_out_anothers_recordings() {
    let key = Key::ed25519();
    let gateway = setup()
        .user("bob", &key.public())
        .set("profiles.dev", "record = true")
        .set("audit", "recordings_size = '40KiB'")
        .start();
    let bob = gateway.client.key(&key);
    bob.tty().run("echo worth keeping").ok();
    for _ in 0..5 {
        gateway.client.tty().run("printf '%15000s' filler").ok();
    }
    logged(
        &gateway,
        json!({"event": "recordings_dropped", "owner": "alice"}),
    );
    eventually("her oldest are deleted", || {
        recordings(&gateway.client, "dev").len() == 2
    });
    assert_holds(&bob.control("recording dev").ok(), "worth keeping");
}

#[test(docker)]
fn padding_does_not_hide_a_command() {
    let gateway = setup().start();
    let command = format!("{}echo real", " ".repeat(20_000));
    assert_eq!(gateway.client.run(&command).ok(), "real");
    logged(&gateway, json!({"event": "session", "command": command}));
}

#[test(docker)]
fn a_log_that_cannot_be_read_is_an_error() {
    let gateway = setup().start();
    gateway.client.run("true").ok();
    fs::create_dir_all(gateway.setup.dir.path("state/audit/audit-1.jsonl/inside")).unwrap();
    assert_holds(
        &gateway.client.control("log dev").arq_failure(),
        "cannot read",
    );
}

#[test(docker)]
fn with_refuse_the_main_terminal_is_not_used_while_it_cannot_be_recorded() {
    let gateway = detachable().set("audit", "on_failure = 'refuse'").start();
    let ssh = &gateway.client;
    start(ssh, "dev.running");
    let folder = gateway.setup.dir.path("state/recordings");
    let moved = gateway.setup.dir.path("moved");
    fs::rename(&folder, &moved).unwrap();
    fs::write(&folder, "in the way").unwrap();

    for command in ["start dev.new", "send dev.running true"] {
        assert_holds(&ssh.control(command).arq_failure(), "recordings");
    }
    ssh.login("dev.running").tty().shell().run().exits(125);
    assert_eq!(ssh.login("dev.running").run("echo served").ok(), "served");

    fs::remove_file(&folder).unwrap();
    fs::rename(&moved, &folder).unwrap();
    start(ssh, "dev.new");
}
