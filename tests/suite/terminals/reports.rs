//! A program's status reports, and the commands that rest on them.

use std::thread::sleep;
use std::time::Duration;

use arq_tests::{
    Client, Gateway, Key, Setup, Tmux, assert_holds, eventually, eventually_same, test_image,
};
use serde_json::{Value, json};

use super::Sandbox;

/// The profile `dev` runs `peers/reporter.py`.
pub fn reporting(setup: Setup) -> Setup {
    let script = json!(include_str!("../../peers/reporter.py"));
    setup
        .set(
            "profiles.dev",
            &format!("command = ['python3', '-c', {script}]"),
        )
        .set("profiles.dev", "detachable = true")
}

fn gateway() -> Gateway {
    reporting(Setup::sandboxed(test_image())).start()
}

/// Waits until the inbox is this, with each item as `SANDBOX KIND`.
#[track_caller]
pub fn expect_inbox(ssh: &Client, expected: &[&str]) -> Value {
    let mut inbox = Value::Null;
    eventually_same(|| {
        inbox = ssh.control("inbox --json").json();
        let items = inbox
            .as_array()
            .unwrap()
            .iter()
            .map(|it| format!("{} {}", it["sandbox"], it["kind"]));
        (
            Vec::from_iter(items).join(", ").replace('"', ""),
            expected.join(", "),
        )
    });
    inbox
}

#[test(any_engine)]
fn a_turn_too_quick_for_a_report_is_known_by_its_answer() {
    let gateway = gateway();
    let ssh = &gateway.client;
    ssh.control("run dev -- first").ok();
    assert_eq!(ssh.control("run dev -- quick It is so.").ok(), "It is so.");
    expect_inbox(ssh, &[]);

    ssh.control("send dev 'quick So is this.'").ok();
    expect_inbox(ssh, &["dev done"]);
    assert_eq!(ssh.control("result dev").ok(), "So is this.");
    assert_eq!(ssh.control("run dev -- quick ✅").ok(), "✅");

    assert_eq!(ssh.control("run dev -- late Done").ok(), "Its own.");
}

#[test(docker)]
fn an_agent_that_waits_for_the_disk_loses_no_prompt_and_is_not_taken_to_be_at_rest() {
    let gateway = gateway();
    let ssh = &gateway.client;
    ssh.control("start dev -- stall 8").ok();
    assert_holds(&ssh.control("run dev -- first").ok(), "did 'first'");

    ssh.control("run dev -- ask which?").exits(2);
    ssh.control("send dev 'stall 4'").ok();
    ssh.control("wait dev").ok();
    assert_holds(&ssh.control("peek dev").ok(), "did 'stall 4'");
}

#[test(docker)]
fn a_known_agent_that_is_silent_as_it_starts_is_waited_for() {
    let gateway = gateway();
    let ssh = &gateway.client;
    ssh.control("start dev -- /opt/bin/claude sleep 8").ok();
    ssh.control("send dev first").ok();
    ssh.control("wait dev").ok();
    assert_holds(&ssh.control("peek dev").ok(), "did 'first'");
}

#[test(docker)]
fn a_prompt_that_a_starting_program_drops_is_a_failure() {
    let gateway = gateway();
    let ssh = &gateway.client;
    ssh.control("start dev -- sleep 10").ok();
    ssh.control("run dev --detach -- first").ok();
    assert_holds(&ssh.control("wait dev").exits(3).text(), "did not begin");
}

#[test(docker)]
fn a_quick_answer_to_a_prompt_that_came_before_the_first_report_is_found() {
    let gateway = gateway();
    let ssh = &gateway.client;
    ssh.control("start dev -- linger 8").ok();
    assert_eq!(ssh.control("run dev -- quick It is so.").ok(), "It is so.");
}

#[test(any_engine)]
fn each_end_of_a_turn_has_its_status_and_its_item_and_outlasts_the_gateway() {
    let gateway = gateway();
    let ssh = &gateway.client;
    ssh.control("run dev --detach -- work").ok();
    ssh.control("wait dev --timeout 1s").exits(124);
    let mut waiting = ssh.login("arq").exec("wait --json").spawn();
    eventually("it waits", || {
        gateway
            .setup
            .dir
            .read("state/audit/audit.jsonl")
            .contains(r#"["wait"]"#)
    });
    ssh.run("touch go").ok();
    assert_eq!(waiting.wait().json()[0]["state"], "done");
    expect_inbox(ssh, &["dev done"]);
    assert_holds(&ssh.control("result dev").ok(), "did 'work'");
    expect_inbox(ssh, &[]);

    ssh.control("send dev slowly").ok();
    ssh.control("wait dev").ok();
    assert_holds(&ssh.control("peek dev").ok(), "did 'slowly'");

    let asked = ssh
        .control("run dev -- ask isn't it ESC[2J\"this\"?")
        .exits(2);
    let question = "isn't it [2J\"this\"?";
    assert_eq!(asked.text(), question);
    assert_holds(
        &ssh.control("run dev -- more").exits(2).stderr,
        "the prompt was not given",
    );
    let agent = |ssh: &Client| ssh.control("ls --json").json()[0]["agent"].take();
    let (inbox, before) = (expect_inbox(ssh, &["dev blocked"]), agent(ssh));
    assert_eq!(
        [&before["state"], &before["kind"], &before["message"]],
        ["blocked", "question", question]
    );

    let gateway = gateway.restart();
    let ssh = &gateway.client;
    assert_eq!(
        (ssh.control("inbox --json").json(), agent(ssh)),
        (inbox, before)
    );
    ssh.control("send dev --key y Enter").ok();
    ssh.control("wait dev").ok();
    assert_holds(
        &ssh.control("run dev -- fail no credit").exits(3).stderr,
        "no credit",
    );
    ssh.control("send dev 'exit 4'").ok();
    assert_holds(
        &ssh.control("wait dev").exits(3).text(),
        "exited with status 4",
    );
    expect_inbox(ssh, &["dev error"]);
    ssh.control("stop dev").ok();
    ssh.control("wait dev").exits(3);
    assert_holds(
        &ssh.control("result dev").exits(0).stderr,
        "exited with status 4",
    );
    expect_inbox(ssh, &[]);
    let events = ssh.control("events --json").ok();
    assert!(
        events.contains(r#""state":"blocked""#) && !events.contains("slowly'"),
        "{events}"
    );
}

#[test(docker)]
fn a_flood_of_reports_is_one_item_and_few_lines_and_its_own_users_alone() {
    let bob = Key::ed25519();
    let gateway = reporting(Setup::sandboxed(test_image()))
        .user("bob", &bob.public())
        .start();
    let ssh = &gateway.client;
    ssh.control("run dev --detach -- flood").ok();
    expect_inbox(ssh, &["dev done"]);
    assert!(ssh.control("log dev --json").ok().lines().count() < 120);
    let bob = ssh.key(&bob);
    expect_inbox(&bob, &[]);
    assert_eq!(bob.control("events --json").ok(), "");
}

#[test(docker)]
fn idle_stop_spares_an_agent_that_works_in_silence() {
    let gateway = reporting(Setup::sandboxed(test_image()))
        .set("profiles.dev", "idle_stop = '2s'")
        .start();
    let ssh = &gateway.client;
    let state = |name: &str| ssh.control(&format!("inspect {name} --json")).json()["state"].take();
    ssh.control("run dev.busy --detach -- work").ok();
    for _ in 0..2 {
        ssh.control("run dev.idle --detach -- little").ok();
        eventually("the idle one has stopped", || {
            state("dev.idle") == "stopped"
        });
    }
    assert_eq!(state("dev.busy"), "running");
    ssh.control("wait dev.idle").ok();
    ssh.control("stop dev.busy --force").ok();
    assert_holds(
        &ssh.control("wait dev.busy").exits(3).text(),
        "stopped during a turn",
    );
}

#[test(docker)]
fn a_program_that_never_reports_has_no_state_and_is_waited_for_until_it_exits() {
    let sandbox = Sandbox::started();
    assert_eq!(sandbox.inspect()["agent"], Value::Null);
    sandbox.control("wait", "--timeout 1s").exits(124);
    sandbox.send("exit 0");
    sandbox.control("wait", "").ok();
}

#[test(docker)]
fn the_query_gets_one_answer_and_a_report_reaches_an_attached_terminal() {
    let sandbox = Sandbox::started();
    let ask = r"stty raw -echo min 0 time 10; printf '\e]7501;?\a'; cat -v >got; stty sane; echo =$(cat got)=";
    sandbox.send(ask);
    sandbox.expect(r"=^[]7501;?^[\=");
    let terminal = sandbox.attach(24, 200);
    sandbox.send(&format!(
        r"clear; printf '\e]7501;state=done\a'; {ask}$((6 * 7))"
    ));
    sandbox.expect(r"=^[]7501;?^[\=42");
    terminal.process.expect("\x1b]7501;state=done\x07");
    assert!(!terminal.process.printed().contains("\x1b]7501;?"));
}

#[test(any_engine)]
fn a_file_is_saved_whole_and_its_path_is_pasted() {
    let sandbox = Sandbox::started();
    let send = |bytes: &[u8]| {
        let command = format!("send {} --file 'shots/my shot.png' '| wc -c'", sandbox.name);
        sandbox.ssh.login("arq").exec(&command).feed(bytes)
    };
    assert_holds(&send(b"").arq_failure(), "stdin is empty");
    sandbox.control("send", "--key c a t Space").ok();
    send(&[0xff; 3_000_001]).ok();
    sandbox.expect("3000001");
    sandbox
        .ssh
        .run("ls /tmp/arq-*-my_shot.png | wc -l | grep -x 1")
        .ok();
}

#[test(docker)]
fn top_shows_all_and_its_keys_answer_allow_attach_and_stop() {
    let setup =
        reporting(Setup::sandboxed(test_image())).set("profiles.dev.egress", "approvals = true");
    let gateway = setup.start();
    let ssh = &gateway.client;
    assert_holds(&ssh.control("top").arq_failure(), "needs a terminal");
    let top = Tmux::ssh(&ssh.login("arq"), "top", 24, 80);
    top.expect("No sandboxes yet");
    ssh.control("run dev.a -- ask Which way?").exits(2);
    for text in ["Needs you (1)", "Which way?", "MiB", "q quit"] {
        top.expect(text);
    }
    top.press("a");
    top.paste("left, quick");
    top.press("Enter");
    top.expect("did 'left, quick'");

    ssh.login("dev.a").run("curl -s http://refused.test/").ok();
    top.expect("refused.test:80 was refused");
    top.press("h");
    top.expect("Let dev.a reach refused.test:80?");
    top.press("y");
    top.expect("Allowed refused.test:80.");
    expect_inbox(ssh, &["dev.a done"]);

    top.press("Enter");
    expect_inbox(ssh, &[]);
    top.press("typed");
    top.press("Enter");
    top.expect("did 'typed'");
    top.press("C-]");
    top.expect("Sandboxes (1)");
    top.resize(30, 50);
    eventually("it fills the new size", || {
        top.screen()
            .lines()
            .nth(29)
            .is_some_and(|it| it.contains("choose"))
    });

    top.press("s");
    top.press("y");
    top.expect("Stopped dev.a.");
    top.press("d");
    top.expect("Nothing needs you");
    let before = gateway.processor_time();
    sleep(Duration::from_secs(2));
    assert!(gateway.processor_time() - before < Duration::from_millis(50));
    top.press("q");
    top.expect("[exit 0]");
    assert_eq!(top.modes(), Tmux::run("true").modes());
}

#[test(docker)]
fn a_listing_of_several_follows_their_terminals_and_what_is_done_on_the_engine() {
    let gateway = gateway();
    let ssh = &gateway.client;
    for name in ["dev.a", "dev.b"] {
        ssh.control(&format!("start {name}")).ok();
    }
    let first = || ssh.control("ls --json").json()[0].take();
    let expect = |field: &str, value: &str| {
        eventually_same(|| (first()[field].to_string(), json!(value).to_string()));
    };
    expect("terminal", "detached");
    let terminal = Tmux::login(&gateway, "dev.a");
    expect("terminal", "attached");
    terminal.kill_client();
    expect("terminal", "detached");

    let before = first()["last_output"].take();
    ssh.control("run dev.a -- more").ok();
    eventually("the output shows", || first()["last_output"] != before);
    ssh.control("send dev.a 'exit 4'").ok();
    expect("terminal", "exited");

    gateway.instance().kill("dev.a");
    expect("state", "stopped");
    gateway.instance().remove_container("dev.a");
    expect("state", "failed");
    ssh.control("rm dev.a").ok();
    assert_eq!(first()["name"], "dev.b");
}
