//! `send`: what it types, and when.

use std::thread;

use arq_tests::{assert_holds, at_once, eventually_same};

use super::{PROMPT, Sandbox, setup};

/// Puts `script` in the shell's place, on a raw terminal.
fn run_raw(sandbox: &Sandbox, script: &str) {
    let script = format!("stty raw -echo; printf 'is-raw\\r\\n'; {script}");
    sandbox.ssh.exec("cat >/tmp/raw").feed(script).ok();
    sandbox.send("exec bash /tmp/raw");
    sandbox.expect("is-raw");
}

#[test(any_engine)]
fn send_types_a_line_and_pastes_several() {
    let sandbox = Sandbox::started();
    sandbox.control("send", "'echo word-$((6 * 7))'").ok();
    sandbox.expect("word-42");

    for (round, (mode, text, arrives)) in [
        ('h', "one", "one^M"),
        ('h', "a\nb", "^[[200~a^Mb^[[201~^M"),
        ('l', "a\nb", "a^Mb^M"),
    ]
    .into_iter()
    .enumerate()
    {
        let count = arrives.len() - arrives.matches('^').count();
        // A line ends in CR or LF; the program sees either as the same key.
        sandbox.send(&format!(
            "clear; stty raw -echo; printf '\\e[?2004{mode}raw-%s:' {round}; \
             head -c {count} | tr '\\n' '\\r' | cat -v; stty sane; echo ."
        ));
        sandbox.expect(&format!("raw-{round}:"));
        sandbox.send(text);
        sandbox.expect(&format!("raw-{round}:{arrives}.\nready>"));
    }
}

#[test(any_engine)]
fn send_keeps_enter_apart_from_text_that_a_busy_program_takes_late() {
    let sandbox = Sandbox::started();
    let read = "dd bs=99 count=1 status=none >>/tmp/got";
    let arrived = "until read -t 0; do sleep 0.05; done";
    let busy_programs = [
        // It prints, and has not read.
        format!("{arrived}; for _ in 1 2 3 4 5; do printf .; sleep 0.2; done; {read}"),
        // It has read, and does not print.
        format!("{read}; sleep 1; if read -t 0; then {read}; fi"),
        // It is a line editor that has read, and prints something else before it handles the keys.
        format!("{read}; printf .; sleep 1; if read -t 0; then {read}; fi"),
    ];
    for (round, (busy, pastes)) in busy_programs.iter().zip(['l', 'l', 'h']).enumerate() {
        let program = format!(
            "stty raw -echo; : >/tmp/got; printf '\\e[?2004{pastes}raw-{round}\\r\\n'; {busy}
             printf '|' >>/tmp/got; printf .; {read}; stty sane
             echo; echo \"got-{round}:$(cat -v /tmp/got).\""
        );
        sandbox.ssh.exec("cat >/tmp/busy").feed(program).ok();
        sandbox.send("bash /tmp/busy");
        sandbox.expect(&format!("raw-{round}"));
        sandbox.send("text");
        sandbox.expect(&format!("got-{round}:text|^M.\n{PROMPT}"));
    }
}

#[test(any_engine)]
fn lines_that_are_sent_at_once_stay_apart() {
    let sandbox = Sandbox::started();
    at_once(4, |n| sandbox.send(&format!("echo {n} >>/tmp/lines")));
    eventually_same(|| {
        let lines = sandbox.ssh.run("sort /tmp/lines").text();
        (lines, "0\n1\n2\n3".into())
    });
}

#[test(any_engine)]
fn send_waits_for_a_program_that_is_still_starting() {
    // It prints before it is ready, and drops the keys that came by then.
    let command = r#"command = ['bash', '-c', """echo banner; sleep 1
        read -t 0 && read; stty raw -echo
        for _ in text enter; do printf '<'; dd bs=99 count=1 status=none | cat -v; done
        exec sleep infinity"""]"#;
    let gateway = setup().set("profiles.dev", command).start();
    let sandbox = Sandbox::on(&gateway, "dev.slow");
    sandbox.control("start", "").ok();
    sandbox.send("text");
    sandbox.expect("<text<^M");
}

#[test(any_engine)]
fn send_holds_enter_back_from_a_program_that_does_not_read() {
    let sandbox = Sandbox::started();
    run_raw(
        &sandbox,
        "until [ -e /tmp/go ]; do sleep 0.1; done
         while :; do echo \"<$(dd bs=99 count=1 status=none | cat -v)>\"; done",
    );
    let failure = sandbox.control("send", "text").arq_failure();
    assert_holds(&failure, "the text is typed, but not Enter");
    sandbox.ssh.run("touch /tmp/go").ok();
    sandbox.expect("<text>");
    sandbox.control("send", "\"\"").ok();
    sandbox.expect("<^M>");
}

#[test(any_engine)]
fn lines_for_a_program_that_ends_fail_and_do_not_reach_the_next() {
    let sandbox = Sandbox::started();
    run_raw(
        &sandbox,
        "until read -t 0; do sleep 0.05; done; printf arrived; sleep 3",
    );
    thread::scope(|scope| {
        let first = scope.spawn(|| sandbox.control("send", "first").arq_failure());
        sandbox.expect("arrived");
        let queued = scope.spawn(|| sandbox.control("send", "queued").arq_failure());
        assert_holds(&first.join().unwrap(), "ended before it read the text");
        assert_holds(&queued.join().unwrap(), "program");
    });
    sandbox.control("start", "--fresh").ok();
    sandbox.send("echo new");
    sandbox.expect(&format!("args:[--bypass].\n{PROMPT} echo new\nnew"));
}

#[test(any_engine)]
fn text_may_itself_end_the_program() {
    let sandbox = Sandbox::started();
    run_raw(&sandbox, "head -c 1");
    sandbox.send("q");
    sandbox.expect_terminal("exited");
}
