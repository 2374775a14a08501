//! How a command's end is reported.

use arq_tests::{Client, assert_holds};

on_every_target!(
    exit_status_is_the_commands,
    shell_reports_what_it_cannot_run_on_stderr,
    exit_status_arrives_from_a_terminal,
    exit_status_precedes_the_close_every_time,
    exit_status_arrives_after_output_closes,
    command_ends_while_stdin_is_still_open,
    death_by_signal_arrives_as_a_signal,
    second_command_on_one_channel_is_refused,
);

fn exit_status_is_the_commands(ssh: &Client) {
    for status in [0, 1, 77, 125, 126, 137, 254] {
        let output = ssh.run(&format!("exit {status}")).exits(status);
        assert!(
            output.stdout.is_empty() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}

fn shell_reports_what_it_cannot_run_on_stderr(ssh: &Client) {
    for (program, status) in [("/etc/hostname", 126), ("not-installed", 127)] {
        let output = ssh.run(program).exits(status);
        assert_eq!(output.text(), "");
        assert_holds(&output.stderr, program);
    }
}

fn exit_status_arrives_from_a_terminal(ssh: &Client) {
    ssh.tty().run("exit 23").exits(23);
}

fn exit_status_precedes_the_close_every_time(ssh: &Client) {
    let shared = ssh.share();
    for status in 1..=30 {
        shared.client.run(&format!("exit {status}")).exits(status);
    }
}

fn exit_status_arrives_after_output_closes(ssh: &Client) {
    // Longer than the two seconds for which the engine lingers on an exec's streams.
    ssh.run("exec 1>&- 2>&-; sleep 2.5; exit 19").exits(19);
}

fn command_ends_while_stdin_is_still_open(ssh: &Client) {
    assert_eq!(ssh.exec("echo finished").spawn().wait().ok(), "finished");
}

fn death_by_signal_arrives_as_a_signal(ssh: &Client) {
    assert_holds(
        &ssh.with(&["-v"]).run("kill -USR1 $$").stderr,
        "exit-signal",
    );
}

fn second_command_on_one_channel_is_refused(ssh: &Client) {
    assert_eq!(ssh.scripted(&["exec-twice"]).run().ok(), "first\nrefused");
}
