//! No byte is lost, added or moved to another stream.

use arq_tests::{Client, noise};

on_every_target!(
    stdout_and_stderr_are_separate_streams,
    bulk_output_on_both_streams_stays_apart,
    binary_input_is_echoed_unchanged,
    output_without_a_final_newline_gains_none,
    output_continues_after_stdin_ends,
    input_is_answered_before_it_ends,
    command_line_reaches_the_shell_verbatim,
    long_command_line_arrives_whole,
    piped_script_runs_in_a_silent_shell,
    asking_for_compression_changes_no_byte,
    rekeying_changes_no_byte,
);

#[track_caller]
fn assert_echoes(ssh: &Client, len: usize) {
    let sent = noise(len);
    let received = ssh.exec("cat").feed(&sent).exits(0).stdout;
    assert!(
        received == sent,
        "sent {len} bytes, and the {} that returned differ",
        received.len()
    );
}

fn stdout_and_stderr_are_separate_streams(ssh: &Client) {
    let output = ssh
        .run("printf 1; printf a >&2; printf 2; printf b >&2")
        .exits(0);
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"12"[..], "ab"));
}

fn bulk_output_on_both_streams_stays_apart(ssh: &Client) {
    let output = ssh
        .run("yes o | head -c 3000000 & yes e | head -c 3000000 >&2; wait")
        .exits(0);
    assert!(output.stdout == b"o\n".repeat(1_500_000), "stdout differs");
    assert!(output.stderr == "e\n".repeat(1_500_000), "stderr differs");
}

fn binary_input_is_echoed_unchanged(ssh: &Client) {
    for len in [0, 1, 24 << 20] {
        assert_echoes(ssh, len);
    }
}

fn output_without_a_final_newline_gains_none(ssh: &Client) {
    assert_eq!(
        ssh.run(r"printf '\0\r\n\377'").exits(0).stdout,
        b"\0\r\n\xff"
    );
}

fn output_continues_after_stdin_ends(ssh: &Client) {
    assert_eq!(
        ssh.exec("sort; sleep 2.5; echo z").feed("b\na\n").ok(),
        "a\nb\nz"
    );
}

fn input_is_answered_before_it_ends(ssh: &Client) {
    let mut cat = ssh.exec("cat").spawn();
    for word in ["one", "two", "three"] {
        cat.send(word);
        cat.expect(word);
    }
    drop(cat.take_stdin());
    assert_eq!(cat.wait().ok(), "onetwothree");
}

fn command_line_reaches_the_shell_verbatim(ssh: &Client) {
    let command = "printf '<%s>' \"it's\" '' '  $HOME `id` \\ \"' 'two\nlines' ж* \"$#\"";
    assert_eq!(
        ssh.run(command).ok(),
        "<it's><><  $HOME `id` \\ \"><two\nlines><ж*><0>"
    );
}

fn long_command_line_arrives_whole(ssh: &Client) {
    assert_eq!(
        ssh.run(&format!("printf {} | wc -c", "x".repeat(20_000)))
            .ok(),
        "20000"
    );
}

fn piped_script_runs_in_a_silent_shell(ssh: &Client) {
    let output = ssh
        .with(&["-T"])
        .shell()
        .feed("x=4\nprintf $((x * x))\nexit 5\n")
        .exits(5);
    assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"16"[..], ""));
}

fn asking_for_compression_changes_no_byte(ssh: &Client) {
    assert_echoes(&ssh.with(&["-C"]), 4 << 20);
}

fn rekeying_changes_no_byte(ssh: &Client) {
    assert_echoes(&ssh.with(&["-o", "RekeyLimit=512K"]), 10 << 20);
}
