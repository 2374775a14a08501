//! Each sandbox has one main terminal, which outlives its clients and the gateway.

use arq_tests::{Terminal, assert_holds};
use serde_json::json;

use super::{PROMPT, Sandbox, attach_by, setup};

#[test(any_engine)]
fn the_program_outlives_its_client_and_the_gateway() {
    let gateway = setup().start();
    let sandbox = Sandbox::on(&gateway, "dev");
    let first = sandbox.attach(24, 80);
    first.process.expect("args:[--bypass].");
    first.press("kept=$((6 * 7)); echo set-$kept\r");
    first.process.expect("set-42");
    drop(first);
    sandbox.expect_terminal("detached");

    let second = sandbox.attach(24, 80);
    second.press("echo second-$kept\r");
    second.process.expect("second-42");

    let gateway = gateway.restart();
    let sandbox = Sandbox::on(&gateway, "dev");
    sandbox.expect_terminal("detached");
    let third = sandbox.attach(24, 80);
    third.process.expect("second-42");
    third.press("echo third-$kept\r");
    third.process.expect("third-42");
}

#[test(any_engine)]
fn commands_and_shells_without_a_terminal_stay_ordinary() {
    let sandbox = Sandbox::started();
    assert_eq!(sandbox.ssh.run("echo plain").ok(), "plain");
    assert_eq!(
        sandbox.ssh.tty().run("echo own; exit 3").exits(3).text(),
        "own"
    );
    assert_eq!(sandbox.ssh.shell().feed("echo piped").ok(), "piped");
    assert_eq!(sandbox.peek().trim_end(), "args:[--bypass].\nready>");
}

#[test(any_engine)]
fn every_key_reaches_the_program_and_sshs_escape_detaches() {
    let sandbox = Sandbox::new();
    let mut client = attach_by(&sandbox.ssh.with(&["-e", "~"]), 24, 80);
    client.press("stty raw -echo; echo raw-$((6*7)); head -c 32 | od -An -tx1 -w32; stty sane\r");
    client.process.expect("raw-42");
    let keys: String = (0..32_u8).map(char::from).collect();
    client.press(&keys);
    let hex: String = (0..32).map(|key| format!(" {key:02x}")).collect();
    client.process.expect(&hex);

    client.press("\r~.");
    client.process.wait().exits(255);
    sandbox.expect_terminal("detached");
}

#[test(any_engine)]
fn every_attached_client_gets_the_exit_status() {
    let sandbox = Sandbox::new();
    let clients = [sandbox.attach(24, 80), sandbox.attach(24, 80)];
    clients[1].press("echo last-$((6 * 7)); exit 7\r");
    for mut client in clients {
        assert_holds(&client.process.wait().exits(7).text(), "last-42");
    }
    let next = sandbox.attach(24, 80);
    next.process.expect("args:[--bypass][--resume].");
}

#[test(any_engine)]
fn an_exit_that_nobody_saw_is_kept_and_told_to_the_next_client() {
    let sandbox = Sandbox::started();
    sandbox.send("echo last-$((6 * 7)); exit 37");
    sandbox.expect_terminal("exited");
    assert_eq!(sandbox.inspect()["exit"], json!({ "status": 37 }));
    let peek = sandbox.control("peek", "").exits(0);
    assert_holds(&peek.text(), "last-42");
    assert_holds(&peek.stderr, "37");
    let peek = sandbox.control("peek", "--json").json();
    assert_holds(peek["screen"].as_str().unwrap(), "last-42");
    assert_eq!(peek["terminal"], "exited");
    assert_eq!(peek["exit"], json!({ "status": 37 }));
    sandbox.control("send", "more").arq_failure();

    let next = sandbox.attach(24, 80);
    next.process.expect_stderr("arq: ");
    next.process.expect_stderr("37");
    next.process.expect("args:[--bypass][--resume].");
    assert!(!next.process.printed().contains("arq: "));
    assert!(sandbox.inspect()["exit"].is_null());

    drop(next);
    sandbox.send("kill -KILL $$");
    sandbox.expect_terminal("exited");
    assert_holds(&sandbox.inspect()["exit"]["signal"].to_string(), "KILL");
}

#[test(any_engine)]
fn a_running_program_guards_its_sandbox_and_is_resumed_after_a_stop() {
    let sandbox = Sandbox::started();
    for verb in ["stop", "rm"] {
        assert_holds(&sandbox.control(verb, "").arq_failure(), "--force");
    }
    sandbox.control("stop", "--force").ok();
    let client = sandbox.attach(24, 80);
    client.process.expect("args:[--bypass][--resume].");
}

#[test(any_engine)]
fn output_keeps_a_detached_sandbox_from_its_idle_stop() {
    let gateway = setup().set("profiles.dev", "idle_stop = '4s'").start();
    let sandbox = Sandbox::on(&gateway, "dev");
    let client = Terminal::run(sandbox.ssh.tty().shell(), 24, 80);
    client.process.expect(PROMPT);
    client.press("for i in $(seq 20); do echo tick-$i; sleep 0.5; done; touch finished\r");
    client.process.expect("tick-1");
    drop(client);
    arq_tests::eventually("the sandbox has stopped", || {
        sandbox.inspect()["state"] == "stopped"
    });
    sandbox.ssh.run("test -e finished").ok();
}

#[test(any_engine)]
fn an_exit_while_the_gateway_is_down_is_put_on_record() {
    let gateway = setup().set("profiles.dev", "record = true").start();
    let sandbox = Sandbox::on(&gateway, "dev");
    sandbox.control("start", "").ok();
    sandbox.send("until [ -e /tmp/go ]; do sleep 0.1; done; echo last-$((6 * 7)); exit 9");
    let container = sandbox.inspect()["container"].as_str().unwrap().to_owned();
    let setup = gateway.kill();
    let finish = "touch /tmp/go; while pgrep -x 'bash|sh' | grep -qvx $$; do sleep 0.1; done";
    setup
        .instance()
        .exec(&container, &["dash", "-c", finish])
        .run()
        .ok();

    let gateway = setup.start();
    let sandbox = Sandbox::on(&gateway, "dev");
    arq_tests::eventually("the exit is logged", || {
        sandbox
            .control("log", "")
            .ok()
            .contains("terminal_exited  status=9")
    });
    let recording = sandbox.control("recording", "").ok();
    assert_holds(recording.split_once("\"gap").unwrap().1, "last-42");
}

#[test(any_engine)]
fn a_query_that_a_frozen_client_leaves_is_answered() {
    let sandbox = Sandbox::new();
    let frozen = sandbox.attach(24, 80);
    frozen.process.signal(arq_tests::Signal::STOP);
    sandbox.send("printf '\\e[5;9H\\e[6n'; read -srd R answer; echo \"got-${answer#?}\"");
    sandbox.expect("got-[5;9");
}

#[test(any_engine)]
fn text_in_the_place_of_the_sandbox_is_not_logged() {
    let gateway = setup().start();
    gateway.client.control("send hunter2 dev").arq_failure();
    let logs = gateway.log() + &gateway.setup.dir.read("state/audit/audit.jsonl");
    assert!(
        logs.contains("\"send\"") && !logs.contains("hunter2"),
        "{logs}"
    );
}
