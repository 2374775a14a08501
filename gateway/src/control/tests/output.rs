//! What commands print, for programs and for people.

use std::time::Duration;

use serde_json::{Value, json};

use super::rig::{Gateway, ON_A_SANDBOX};
use crate::engine::fake::CallKind;
use crate::session::Exit;

const SUMMARY: &str = "agent channels ephemeral exit id last_output name out_of_memory owner pending profile state terminal tokens";

/// The names of an object's fields, sorted.
fn fields(object: &Value) -> String {
    let mut names: Vec<&str> = object.as_object().unwrap().keys().map(|it| &**it).collect();
    names.sort_unstable();
    names.join(" ")
}

#[tokio::test(start_paused = true)]
async fn json_has_the_fields_that_programs_rely_on() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    assert_eq!(fields(&alice.json("new dev").await), SUMMARY);
    assert_eq!(fields(&alice.json("fork dev dev.b").await), SUMMARY);
    assert_eq!(fields(&alice.json("ls").await[0]), SUMMARY);
    assert_eq!(alice.json("").await, alice.json("ls").await);
    let details = alice.json("inspect dev").await;
    assert_eq!(
        fields(&details),
        "agent channels container cpus disk ephemeral exit home id image last_output link memory name network \
         out_of_memory owner pending pids problem profile runtime state terminal tokens"
    );
    assert_eq!(fields(&details["disk"]), "home workspace");
    assert_eq!(
        fields(&alice.json("profiles").await[0]),
        "cpus image kind max_cpus max_memory memory name"
    );

    let host = "example.com:80";
    let id = &details["id"];
    assert_eq!(
        alice.json("allow dev example.com:80").await,
        json!({"host": host, "granted": true})
    );
    assert_eq!(
        alice.json("egress dev").await,
        json!({"hosts": [], "grants": [host], "until": {}, "user_grants": [],
               "profile_grants": [], "unlisted": 0, "unlisted_reached": 0})
    );
    assert_eq!(
        alice.json("revoke dev example.com:80").await,
        json!({"host": host, "granted": false})
    );
    let hint = alice.error("revoke dev example.com:80").await["hint"].to_string();
    assert!(hint.contains("`ssh arq@gw egress dev`"), "{hint}");
    assert_eq!(
        alice.json("secret ls").await,
        json!([{"name": "api", "set": false}])
    );
    assert_eq!(alice.json("recordings dev").await, json!([]));
    assert_eq!(
        alice.json("stop dev").await,
        json!({"id": id, "name": "dev", "state": "stopped"})
    );
    assert_eq!(
        alice.json("rm dev").await,
        json!({"id": id, "name": "dev", "removed": true})
    );
}

#[tokio::test(start_paused = true)]
async fn a_mistake_gets_advice_that_fits_it() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    for (line, advice) in [
        ("lss", "'lss'; a similar subcommand exists: 'ls'"),
        ("log dev --since", "found; see `ssh arq@gw help log`"),
        ("preview dev 0", "0 is not in 1..=65535"),
        ("new dve.a", "a name is PROFILE or PROFILE.NAME"),
        ("inspect bob/dev", "`ls --all`"),
    ] {
        let said = alice.run(line).await.stderr;
        assert!(said.contains(advice), "{line}: {said}");
    }
    let help = alice.run("help").await.stdout;
    assert!(help.contains("Usage: ssh arq@gw COMMAND"), "{help}");
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_an_arq_line_and_under_json_also_an_object() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    let message = "there is no sandbox dev; `ssh arq@gw ls` lists yours";
    let plain = alice.run("stop dev").await;
    assert_eq!(plain.exit, Exit::Status(125));
    assert_eq!(plain.stdout, "");
    assert_eq!(plain.stderr, format!("arq: {message}\n"));
    assert_eq!(alice.run("stop dev --json").await.stderr, plain.stderr);
    assert_eq!(
        alice.error("stop dev").await,
        json!({"kind": "not_found", "message": message, "hint": "`ssh arq@gw ls` lists yours"})
    );
}

#[tokio::test(start_paused = true)]
async fn each_failure_has_its_kind_and_a_hint_names_the_real_host_and_owner() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    alice.ok("stop dev").await;
    for (command, kind) in [
        ("nonsense", "invalid"),
        ("fork dev@x dev.a", "invalid"),
        ("fork dev@1 dev.a", "not_found"),
        ("rewind dev", "not_found"),
        ("new dev", "conflict"),
        ("peek dev", "conflict"),
        ("new dev.b --cpus 1000", "limit"),
        ("recording dev", "not_found"),
        ("secret rm api", "not_found"),
    ] {
        assert_eq!(alice.error(command).await["kind"], kind, "{command}");
    }
    let error = gateway.client("root").error("peek alice/dev").await;
    assert_eq!(error["hint"], "start it with `ssh arq@gw start alice/dev`");
}

#[tokio::test(start_paused = true)]
async fn an_engine_that_is_down_is_not_a_sandbox_that_is_missing() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    gateway.engine.set_down(true);
    for command in ON_A_SANDBOX.into_iter().chain(["ls", "start X", "new X"]) {
        let error = alice.error(&command.replace('X', "dev.other")).await;
        assert_eq!(error["kind"], "unavailable", "{command}: {error}");
    }
    assert!(alice.ok("log dev").await.contains("created"));
}

#[tokio::test(start_paused = true)]
async fn all_text_fits_100_columns() {
    let gateway = Gateway::start();
    let name = format!("team.{}", "n".repeat(31));
    gateway.client("alice").create(&name).await;
    let root = gateway.client("root");
    for host in 0..8 {
        root.ok(&format!(
            "allow alice/{name} host-{host}.subdomain.example.com"
        ))
        .await;
    }
    for command in [
        "",
        "ls --all",
        "profiles",
        "secret ls",
        "inspect X",
        "egress X",
        "log X",
        "help start",
        "help allow",
        "help run",
        "help send",
        "help wait",
        "help inbox",
        "help notify set",
        "usage --all",
        "inbox",
    ] {
        let text = root
            .ok(&command.replace('X', &format!("alice/{name}")))
            .await;
        assert!(
            !text.is_empty() && text.lines().all(|line| line.len() <= 100),
            "{command}:\n{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_command_shows_progress_on_a_terminal_only() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    gateway
        .engine
        .set_delay(CallKind::Start, Duration::from_secs(3));
    assert_eq!(alice.run("new dev.a").await.stderr, "");
    let shown = alice.tty().run("new dev.b").await;
    assert!(
        shown.stderr.contains("arq: creating the sandbox (2s)"),
        "{shown:?}"
    );
    assert_eq!(
        shown.stdout,
        "Created dev.b. Open it with: ssh dev.b@gw\r\n"
    );
}

#[tokio::test(start_paused = true)]
async fn ctrl_c_ends_a_follower_on_a_terminal() {
    let gateway = Gateway::start();
    let alice = gateway.client("alice");
    alice.create("dev").await;
    let following = alice.tty().spawn("log dev --follow");
    following.expect("created").await;
    following.feed("\x03");
    assert_eq!(following.finish().await.exit, Exit::Status(0));
}
