//! The log's files: rotation, retention, a torn line and a full disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use arq_tests::{Gateway, Setup, assert_holds, eventually, remote_port};
use serde_json::json;

use super::super::setup;
use super::{LOG, age, files, parse, timeline, total_size};

#[test(docker)]
fn log_is_appended_to_across_a_restart_and_a_torn_line_spoils_no_other() {
    let mut gateway = setup().start();
    gateway.client.run(": before").ok();
    gateway.terminate().exits(0);
    let torn = gateway.setup.dir.read(LOG) + r#"{"format":1,"time":"20"#;
    gateway.setup.dir.write(LOG, &torn);
    let gateway = gateway.restart();
    gateway.client.run(": after").ok();

    let events = timeline(&gateway.client, "dev");
    let sessions = events.iter().filter(|event| event["event"] == "session");
    let commands: Vec<_> = sessions.map(|event| &event["command"]).collect();
    assert_eq!(commands, [": before", ": after"]);
    let log = gateway.setup.dir.read(LOG);
    let added = log.strip_prefix(&(torn + "\n")).expect(&log);
    assert_eq!(parse(added.lines().next().unwrap())[0]["format"], 1);
}

#[test(docker)]
fn log_rotates_within_its_limits_and_is_read_and_followed_across_files() {
    let gateway = setup()
        .set("audit", "file_size = '4KiB'")
        .set("audit", "max_size = '16KiB'")
        .start();
    let (shared, folder) = (
        gateway.client.share(),
        gateway.setup.dir.path("state/audit"),
    );
    let command = |n: usize| format!(": number-{n}. {}", "x".repeat(900));
    shared.client.run(&command(0)).ok();
    let follower = gateway
        .client
        .login("arq")
        .exec("log dev --follow --json")
        .spawn();
    for n in 1..20 {
        follower.expect(&format!("number-{}.", n - 1));
        shared.client.run(&command(n)).ok();
    }

    let events = timeline(&gateway.client, "dev");
    let sessions = events.iter().filter(|event| event["event"] == "session");
    let kept: Vec<_> = sessions.map(|event| event["command"].clone()).collect();
    assert!((5..20).contains(&kept.len()), "{} were kept", kept.len());
    let newest: Vec<_> = (20 - kept.len()..20).map(|n| json!(command(n))).collect();
    assert_eq!(kept, newest);
    eventually("the log is within max_size", || {
        total_size(&folder) <= 16 << 10
    });
    let rotated: Vec<_> = files(&folder)
        .into_iter()
        .filter(|f| f.contains("/audit-"))
        .collect();
    assert!(rotated.len() >= 2, "{rotated:?}");
    for text in rotated.iter().flat_map(fs::read_to_string) {
        assert!(text.len() <= 4 << 10 && !parse(&text).is_empty(), "{text}");
    }
}

#[test(docker)]
fn logs_and_recordings_older_than_keep_are_deleted() {
    let setup = setup().set("audit", "keep = '30d'");
    let plant = |days, start: &str, end: &str| {
        let draft = setup.dir.write(&format!("{start}draft"), "{}\n");
        let path = setup
            .dir
            .path(&format!("{start}{}{end}", age(&draft, days)));
        fs::rename(draft, &path).unwrap();
        path
    };
    let [old, recent] = [31, 29].map(|days| {
        [
            plant(days, "state/audit/audit-", ".jsonl"),
            plant(
                days,
                "state/recordings/alice/dev.gone@0123456789ab/",
                ".cast",
            ),
        ]
    });
    let _gateway = setup.start();
    let exists = |path: &String| Path::new(path).exists();
    eventually("the old files are gone", || !old.iter().any(exists));
    assert!(recent.iter().all(exists));
}

/// Starts with a log that takes no byte, and waits for the gateway to say so.
fn on_full_disk(setup: Setup) -> Gateway {
    fs::create_dir_all(setup.dir.path("state/audit")).unwrap();
    symlink("/dev/full", setup.dir.path(LOG)).unwrap();
    let gateway = setup.start();
    gateway.client.control("profiles").ok();
    eventually("the failure is reported", || {
        let mut events = gateway.events().into_iter();
        events.any(|event| event["level"] == "ERROR" && event.to_string().contains("audit log"))
    });
    gateway
}

#[test(docker)]
fn full_disk_is_reported_and_by_default_stops_nobody() {
    let gateway = on_full_disk(setup());
    assert_eq!(gateway.client.run("echo served").ok(), "served");
}

#[test(docker)]
fn full_disk_can_refuse_new_work_while_control_commands_still_run() {
    let gateway = on_full_disk(super::detachable().set("audit", "on_failure = 'refuse'"));
    let ssh = &gateway.client;
    assert_holds(&ssh.run("echo served").arq_failure(), "audit log");
    ssh.control("new dev.a").ok();
    for command in ["start dev.a", "send dev.a text"] {
        assert_holds(&ssh.control(command).arq_failure(), "audit log");
    }
    let tunnel = ssh
        .with(&["-o", "LogLevel=INFO"])
        .tunnel(&format!("127.0.0.1:{}", remote_port()));
    assert_holds(
        &tunnel.run().exits(255).stderr,
        "arq: the gateway cannot write its audit log",
    );
    ssh.control("rm dev.a --force").ok();
}

#[test(docker)]
fn sessions_are_served_again_once_the_disk_has_room() {
    let setup = setup().set("audit", "on_failure = 'refuse'");
    let folder = setup.dir.path("state/audit");
    fs::create_dir_all(&folder).unwrap();
    let owner = std::os::unix::fs::MetadataExt::uid(&fs::metadata(&folder).unwrap());
    let tmpfs = format!("--tmpfs={folder}:size=64k,uid={owner},mode=700");
    let (gateway, host) = Gateway::serve_in_container_with(setup, &[&tmpfs]);
    let ssh = &gateway.client;
    ssh.run(": before").ok();
    host.exec(&format!("cat /dev/zero >{folder}/ballast"))
        .run()
        .exits(1);
    // The log's last page still has room.
    let long = format!(": {}", "x".repeat(900));
    eventually("sessions are refused", || ssh.run(&long).code == Some(125));
    host.exec(&format!("rm {folder}/ballast")).run().ok();
    eventually("sessions are served", || ssh.run(": after").code == Some(0));
    let events = timeline(ssh, "dev");
    for command in [": before", ": after"] {
        assert!(
            events.iter().any(|event| event["command"] == command),
            "{events:?}"
        );
    }
}
