//! Python's SSH libraries. The assertions are in the scripts.

use arq_tests::{Client, python};

use super::{Account, source};

on_sshd_and_guest!(
    paramiko_runs_commands_and_a_shell,
    paramiko_manages_files,
    paramiko_tunnels_both_ways,
    asyncssh_runs_commands_at_once,
    asyncssh_manages_files,
    asyncssh_makes_a_symlink_the_right_way_round,
    asyncssh_tunnels_ports_and_sockets_both_ways,
);

#[track_caller]
fn run(ssh: &Client, script: &str, action: &str) {
    let account = Account::of(ssh);
    python()
        .env("HOME", account.home.root())
        .args(["-B", "-W", "ignore"])
        .arg(source(script))
        .args([&account.port, &account.login, &account.key])
        .args([&account.host_key, &ssh.remote_dir(), action])
        .run()
        .ok();
}

fn paramiko_runs_commands_and_a_shell(ssh: &Client) {
    run(ssh, "with_paramiko.py", "commands");
}

fn paramiko_manages_files(ssh: &Client) {
    run(ssh, "with_paramiko.py", "files");
}

fn paramiko_tunnels_both_ways(ssh: &Client) {
    run(ssh, "with_paramiko.py", "tunnels");
}

fn asyncssh_runs_commands_at_once(ssh: &Client) {
    run(ssh, "with_asyncssh.py", "commands");
}

fn asyncssh_manages_files(ssh: &Client) {
    run(ssh, "with_asyncssh.py", "files");
}

/// asyncssh chooses the order of the two paths by the server's version string.
fn asyncssh_makes_a_symlink_the_right_way_round(ssh: &Client) {
    run(ssh, "with_asyncssh.py", "links");
}

fn asyncssh_tunnels_ports_and_sockets_both_ways(ssh: &Client) {
    run(ssh, "with_asyncssh.py", "tunnels");
}
