//! Sessions with a terminal.

use arq_tests::{Client, Terminal, assert_holds, noise};

on_every_target!(
    terminal_exists_only_on_request,
    first_instruction_sees_the_right_size,
    each_resize_reaches_the_program,
    term_comes_from_the_client,
    terminal_merges_stderr_into_stdout,
    output_that_looks_like_a_frame_header_passes,
    instant_commands_never_lose_their_output,
    bulk_terminal_output_arrives_whole,
    end_of_stdin_leaves_a_terminal_running,
    detach_keys_arrive_one_at_a_time,
    raw_terminal_passes_every_byte,
    ctrl_c_interrupts_the_program,
    ctrl_c_ends_the_job_and_spares_the_shell,
    ctrl_d_ends_input,
);

fn terminal_exists_only_on_request(ssh: &Client) {
    let list = "for fd in 0 1 2; do if [ -t $fd ]; then printf $fd; fi; done";
    assert_eq!(ssh.run(list).ok(), "");
    assert_eq!(ssh.tty().run(list).ok(), "012");
}

fn first_instruction_sees_the_right_size(ssh: &Client) {
    for step in 0..8 {
        let rows = 31 + step;
        let columns = 101 + step;
        let mut terminal = Terminal::run(ssh.tty().exec("stty size"), rows, columns);
        assert_eq!(terminal.process.wait().ok(), format!("{rows} {columns}"));
    }
}

fn each_resize_reaches_the_program(ssh: &Client) {
    // Not bash, which drops a signal that comes while its trap for the last one runs.
    let program = "python3 -c '
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print(\"ready\")
while signal.sigwait([signal.SIGWINCH]): print(*reversed(os.get_terminal_size()))'";
    let terminal = Terminal::run(ssh.tty().exec(program), 20, 70);
    terminal.process.expect("ready");
    for (rows, columns) in [(61, 203), (9, 33)] {
        terminal.resize(rows, columns);
        terminal.process.expect(&format!("{rows} {columns}"));
    }
}

fn term_comes_from_the_client(ssh: &Client) {
    assert_eq!(
        ssh.tty()
            .exec("printenv TERM")
            .env("TERM", "foot-extra")
            .run()
            .ok(),
        "foot-extra"
    );
}

fn terminal_merges_stderr_into_stdout(ssh: &Client) {
    assert_eq!(
        ssh.tty().run("echo a; echo b >&2").exits(0).stdout,
        b"a\r\nb\r\n"
    );
}

fn output_that_looks_like_a_frame_header_passes(ssh: &Client) {
    let program = r"for first in 0 1 2; do printf '%b\0\0\0\0\0\0\2xyz' \\0$first; sleep 0.2; done";
    let frames = [0, 1, 2].map(|first| [first, 0, 0, 0, 0, 0, 0, 2, b'x', b'y', b'z']);
    assert_eq!(ssh.tty().run(program).exits(0).stdout, frames.concat());
}

fn instant_commands_never_lose_their_output(ssh: &Client) {
    let shared = ssh.share();
    for i in 0..30 {
        assert_eq!(
            shared.client.tty().run(&format!("echo {i}")).ok(),
            i.to_string()
        );
    }
}

fn bulk_terminal_output_arrives_whole(ssh: &Client) {
    let expected: String = (1..=100_000).map(|n| format!("{n}\r\n")).collect();
    let received = ssh.tty().run("seq 100000").exits(0).stdout;
    assert!(
        received == expected.as_bytes(),
        "{} bytes of {}",
        received.len(),
        expected.len()
    );
}

fn end_of_stdin_leaves_a_terminal_running(ssh: &Client) {
    assert_eq!(
        ssh.tty().run("sleep 1.5; echo still here").ok(),
        "still here"
    );
}

fn detach_keys_arrive_one_at_a_time(ssh: &Client) {
    let program = "stty raw -echo; echo ready; for _ in 1 2 3; do head -c1 | od -An -to1; done";
    let mut session = ssh.tty().exec(program).spawn();
    session.expect("ready");
    for (key, octal) in [("\x10", "020"), ("\x11", "021"), ("x", "170")] {
        session.send(key);
        session.expect(octal);
    }
    session.wait().exits(0);
}

fn raw_terminal_passes_every_byte(ssh: &Client) {
    let typed: Vec<u8> = (0..=255).chain(noise(2048)).chain(*b".").collect();
    let program = format!("stty raw -echo; printf ready; head -c {}", typed.len());
    let mut session = ssh.tty().exec(&program).spawn();
    session.expect("ready");
    session.send(&typed);
    assert_eq!(
        session.wait().exits(0).stdout,
        [b"ready", &typed[..]].concat()
    );
}

fn ctrl_c_interrupts_the_program(ssh: &Client) {
    let program = "trap 'echo interrupted; exit 31' INT; echo ready; while :; do sleep 0.1; done";
    let mut session = ssh.tty().exec(program).spawn();
    session.expect("ready");
    session.send("\x03");
    assert_holds(&session.wait().exits(31).text(), "interrupted");
}

fn ctrl_c_ends_the_job_and_spares_the_shell(ssh: &Client) {
    let mut shell = ssh.tty().shell().spawn();
    shell.send("PS1='status=$?>'; sh -c 'echo job$((6 * 7)); exec sleep 600'\n");
    shell.expect("job42");
    shell.send("\x03");
    shell.expect("status=130>");
    shell.send("exit 8\n");
    shell.wait().exits(8);
}

fn ctrl_d_ends_input(ssh: &Client) {
    let mut session = ssh.tty().exec("stty -echo; echo ready; wc -l").spawn();
    session.expect("ready");
    session.send("a\nb\n\x04");
    assert_eq!(session.wait().ok(), "ready\n2");
}
