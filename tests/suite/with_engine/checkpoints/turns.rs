//! Automatic checkpoints and rewinds, with a program that reports as an agent does.

use std::io::Read;

use arq_tests::{Client, Gateway, Tmux, assert_holds, eventually, eventually_same};
use serde_json::json;

use super::{checkpoints, setup};
use crate::terminals::reports::expect_inbox;

/// Runs each line as a command, and keeps it in its conversation. It notes how it was started.
const AGENT: &str = r#"say() { printf '\033]7501;state=%s\007' $1; }
echo "$*" >/tmp/started; mkdir -p ~/.claude; say idle
while read -r line; do say working; echo "$line" >>~/.claude/talk; eval "$line"; say done; done"#;

fn gateway(limits: &str) -> Gateway {
    let command = format!("command = ['sh', '-c', {}, 'agent']", json!(AGENT));
    let checkpoints = format!("checkpoints = {{ auto = true{limits} }}");
    setup(&[
        &command,
        &checkpoints,
        "detachable = true",
        "resume_args = ['resume']",
        "bypass_args = ['bypass']",
    ])
    .start()
}

/// Each as `NUMBER REASON LABEL`.
#[track_caller]
fn listed(ssh: &Client) -> String {
    let line = |it: &serde_json::Value| {
        format!("{} {} {}", it["number"], it["reason"], it["label"]).replace('"', "")
    };
    Vec::from_iter(checkpoints(ssh, "dev").iter().map(line)).join(", ")
}

#[test(any_engine)]
fn each_turn_has_a_checkpoint_and_a_rewind_goes_to_before_the_last() {
    let gateway = gateway("");
    let ssh = &gateway.client;
    ssh.control("start dev --no-bypass").ok();
    ssh.control("run dev -- touch one").ok();
    ssh.run("touch by-hand").ok();
    ssh.control("run dev -- rm one by-hand").ok();
    assert_eq!(
        listed(ssh),
        "1 first null, 2 turn touch one, 3 edit null, 4 turn rm one by-hand"
    );
    assert_eq!(checkpoints(ssh, "dev")[3]["files_changed"], 2);

    let mut session = ssh
        .exec("setsid sleep 987 >/dev/null 2>&1 & echo open; cat")
        .spawn();
    session.expect("open");
    let rewound = ssh.control("rewind dev --json").json();
    assert_eq!(
        (&rewound["number"], &rewound["undo"], &rewound["restarted"]),
        (&json!(3), &json!(5), &json!(true))
    );
    session.send("still here\n");
    session.expect("still here");
    ssh.run("pgrep -f '^sleep 987'").exits(1);
    assert_eq!(
        ssh.run("ls; cat ~/.claude/talk").ok(),
        "by-hand\none\ntouch one"
    );
    eventually_same(|| (ssh.run("cat /tmp/started").ok(), "resume".into()));
    assert!(!ssh.control("inbox").ok().contains("error"));

    ssh.control("run dev --detach -- touch half; sleep 600")
        .ok();
    eventually("it works", || ssh.run("ls").ok().contains("half"));
    assert_holds(&ssh.control("rewind dev").arq_failure(), "is working");
    ssh.control("rewind dev --force --files-only").ok();
    assert_eq!(ssh.run("ls; wc -l <~/.claude/talk").ok(), "by-hand\none\n2");
    ssh.control("rewind dev").ok();
    assert_eq!(ssh.run("ls").ok(), "");
    assert_holds(&ssh.control("log dev").ok(), "rewound");
}

#[test(docker)]
fn forged_reports_take_no_checkpoint_and_a_turn_outlasts_the_gateway() {
    let gateway = gateway("");
    let ssh = &gateway.client;
    ssh.control("run dev -- for n in 1 2 3 4 5 6; do touch $n; say done; sleep 0.3; say working; done; touch end").ok();
    eventually("it has ended", || ssh.run("ls").ok().contains("end"));
    assert_eq!(checkpoints(ssh, "dev").len(), 2);

    let terminal = Tmux::login(&gateway, "dev");
    eventually("it is attached", || {
        ssh.control("ls").ok().contains("attached")
    });
    terminal.paste("touch typed");
    terminal.press("Enter");
    eventually_same(|| (checkpoints(ssh, "dev").len().to_string(), "3".into()));

    ssh.control("run dev --detach -- until [ -e /tmp/go ]; do sleep 0.1; done")
        .ok();
    let container = gateway.instance().container("dev");
    let setup = gateway.kill();
    setup
        .instance()
        .exec(&container, &["touch", "/tmp/go"])
        .run()
        .ok();
    let gateway = setup.start();
    eventually_same(|| {
        (
            checkpoints(&gateway.client, "dev").len().to_string(),
            "4".into(),
        )
    });
}

#[test(docker)]
fn a_refused_checkpoint_is_in_the_inbox_until_there_is_room() {
    let gateway = gateway(", max_size = '3MiB'");
    let ssh = &gateway.client;
    ssh.control("run dev -- head -c 20M /dev/urandom >large")
        .ok();
    let inbox = expect_inbox(ssh, &["dev disk"]);
    assert_holds(
        inbox[0]["message"].as_str().unwrap(),
        "max_size of 3MiB; remove files, or checkpoints with `checkpoints dev --rm N`",
    );
    assert_holds(&ssh.control("rewind dev 1").arq_failure(), "--discard");
    ssh.run("test -f large").ok();
    ssh.control("rewind dev 1 --discard").ok();
    expect_inbox(ssh, &[]);

    ssh.control("checkpoint dev -m kept").ok();
    ssh.control("checkpoints dev --rm 2 9").arq_failure();
    ssh.control("checkpoints dev --rm 2").ok();
    assert_eq!(ssh.control("checkpoint dev --json").json()["number"], 3);
}

#[test(docker)]
fn a_turn_with_no_checkpoint_is_the_only_one_that_a_rewind_undoes() {
    let gateway = gateway(", max_size = '3MiB'");
    let ssh = &gateway.client;
    ssh.control("run dev -- touch one").ok();
    ssh.control("run dev -- touch two").ok();
    ssh.control("run dev -- head -c 20M /dev/urandom >large")
        .ok();
    assert_holds(
        &ssh.control("rewind dev --discard").ok(),
        "3 (turn: touch two)",
    );

    ssh.control("run dev --detach -- rm one; sleep 600").ok();
    let catalog = format!(
        "state/checkpoints/alice/sandboxes/{}.json",
        ssh.control("inspect dev --json").json()["id"]
            .as_str()
            .unwrap()
    );
    eventually("the turn is noted", || {
        gateway
            .setup
            .dir
            .read(&catalog)
            .contains(r#""has_open_turn":true"#)
    });
    ssh.control("stop dev --force").ok();
    let gateway = gateway.restart();
    gateway.client.control("rewind dev").ok();
    assert_eq!(gateway.client.run("ls").ok(), "one\ntwo");
}

#[test(docker)]
fn a_fork_keeps_its_conversation_and_a_project_its_own_agent_folder() {
    let gateway = gateway("");
    let ssh = &gateway.client;
    ssh.control("run dev -- mkdir .claude; touch .claude/settings")
        .ok();
    ssh.control("fork dev@2 dev.b").ok();
    ssh.control("run dev.b -- rm .claude/settings").ok();
    let fork = ssh.login("dev.b");
    fork.run("rm /tmp/started").ok();
    ssh.control("rewind dev.b@1").ok();
    eventually_same(|| {
        (
            fork.run("cat /tmp/started || true").ok(),
            "bypass resume".into(),
        )
    });

    ssh.control("run dev.b -- rm .claude/settings").ok();
    ssh.control("rewind dev.b --files-only").ok();
    assert_eq!(
        fork.run("ls .claude; wc -l <~/.claude/talk").ok(),
        "settings\n2"
    );
    assert_holds(&ssh.control("rewind dev.b@1 2").arq_failure(), "too many");
}

#[test(docker)]
fn a_diff_that_nobody_reads_holds_up_no_other_command() {
    let gateway = setup(&["env = { CODEX_HOME = '/home/dev/codex' }"]).start();
    let ssh = &gateway.client;
    ssh.run("true").ok();
    ssh.control("checkpoint dev").ok();
    ssh.run("for n in 1 2 3; do head -c 4M /dev/urandom | base64 >$n; done; echo {} >auth.json")
        .ok();
    let unread = |_| {
        let (diff, mut patch) = ssh.login("arq").exec("diff dev").spawn_unread();
        patch.read_exact(&mut [0]).unwrap();
        (diff, patch)
    };
    let pagers = Vec::from_iter((0..4).map(unread));
    assert_holds(&ssh.control("diff dev@1 --stat").ok(), "auth.json");
    let last = unread(4);
    ssh.control("rewind dev 1").ok();
    for (mut diff, mut patch) in pagers.into_iter().chain([last]) {
        patch.read_to_end(&mut Vec::new()).unwrap();
        assert_holds(&diff.wait().arq_failure(), "cut short");
    }
}
