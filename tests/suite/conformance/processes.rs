//! The state that a command starts in, and how its death is named.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use arq_tests::{Client, Cmd, Terminal, assert_holds};

on_every_target!(
    command_leads_its_own_session,
    command_inherits_only_three_descriptors,
    command_starts_with_no_signal_blocked,
    command_starts_with_umask_022,
    command_need_not_be_utf8,
    ssh_tty_names_the_users_own_terminal,
    terminal_has_the_clients_modes,
    fatal_signal_is_reported_by_name,
    unknown_subsystem_is_refused,
);

#[track_caller]
fn assert_prints_with_and_without_terminal(ssh: &Client, command: &str, expected: &str) {
    assert_eq!(ssh.run(command).ok(), expected, "without a terminal");
    assert_eq!(ssh.tty().run(command).ok(), expected, "with a terminal");
}

fn command_leads_its_own_session(ssh: &Client) {
    let command = "echo $(($(ps -o sid= $$) - $$)) $(($(ps -o pgid= $$) - $$))";
    assert_prints_with_and_without_terminal(ssh, command, "0 0");
}

fn command_inherits_only_three_descriptors(ssh: &Client) {
    let neighbour = ssh.tty().exec("echo up; cat").spawn();
    neighbour.expect("up");
    // The fourth descriptor is the folder that `ls` reads.
    assert_prints_with_and_without_terminal(ssh, "ls -m /proc/self/fd", "0, 1, 2, 3");
}

fn command_starts_with_no_signal_blocked(ssh: &Client) {
    let command = "sed -n 's/^SigBlk:\t//p' /proc/self/status";
    assert_prints_with_and_without_terminal(ssh, command, &"0".repeat(16));
}

fn command_starts_with_umask_022(ssh: &Client) {
    assert_prints_with_and_without_terminal(ssh, "umask", "0022");
}

fn command_need_not_be_utf8(ssh: &Client) {
    let command = OsStr::from_bytes(b"printf %s '\xff\xc3('");
    assert_eq!(ssh.shell().arg(command).run().exits(0).stdout, b"\xff\xc3(");
}

fn ssh_tty_names_the_users_own_terminal(ssh: &Client) {
    assert_eq!(ssh.run("echo ${SSH_TTY-none}").ok(), "none");
    let command = "test \"$SSH_TTY\" = $(tty) && stat -c %U $SSH_TTY >/dev/tty";
    assert_eq!(ssh.tty().run(command).ok(), "dev");
}

fn terminal_has_the_clients_modes(ssh: &Client) {
    let client = format!(
        "stty erase ^H intr ^X eof undef -echoctl -ixon iutf8; exec {} {} -- stty -a",
        ssh.tty().command_line(),
        Client::HOST
    );
    let shown = Terminal::run(Cmd::new("sh").args(["-c", &client]), 24, 80)
        .process
        .wait()
        .ok();
    let words = shown.replace(" = ", "=").replace(';', "");
    for mode in [
        "erase=^H",
        "intr=^X",
        "eof=<undef>",
        "-echoctl",
        "-ixon",
        "iutf8",
    ] {
        assert!(
            words.split_whitespace().any(|word| word == mode),
            "no {mode} in:\n{shown}"
        );
    }
}

fn fatal_signal_is_reported_by_name(ssh: &Client) {
    for (name, terminal) in [("TERM", "pipes"), ("SEGV", "pipes"), ("PIPE", "terminal")] {
        let command = format!("ulimit -c 0; echo last words; kill -{name} $$");
        let output = ssh.scripted(&["signal", &command, terminal]).run();
        assert_eq!(output.ok(), format!("last words\n{name}"));
    }
}

fn unknown_subsystem_is_refused(ssh: &Client) {
    let output = ssh.with(&["-s"]).run("unknown").exits(255);
    assert_holds(&output.stderr, "subsystem request failed");
}
