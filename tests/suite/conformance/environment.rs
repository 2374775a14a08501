//! The user, folder and variables that a command starts with.

use std::net::IpAddr;

use arq_tests::Client;

on_every_target!(
    command_runs_as_the_user_in_their_shell,
    login_variables_describe_the_user,
    connection_variables_describe_the_connection,
    accepted_variables_arrive_verbatim,
    other_variables_are_dropped,
    shell_request_starts_a_login_shell,
);

fn command_runs_as_the_user_in_their_shell(ssh: &Client) {
    assert_eq!(
        ssh.run("id -un; pwd; echo ${BASH_VERSION:+bash}").ok(),
        "dev\n/home/dev\nbash"
    );
}

fn login_variables_describe_the_user(ssh: &Client) {
    for ssh in [ssh.clone(), ssh.tty()] {
        let values =
            ssh.run("printenv USER LOGNAME HOME SHELL && printenv PATH | grep -c /usr/bin");
        assert_eq!(values.ok(), "dev\ndev\n/home/dev\n/bin/bash\n1");
    }
}

fn connection_variables_describe_the_connection(ssh: &Client) {
    let values = ssh.run("printenv SSH_CONNECTION SSH_CLIENT").ok();
    let words: Vec<_> = values.split_whitespace().collect();
    let [peer, peer_port, local, local_port, ref client @ ..] = words[..] else {
        panic!("too few words: {values}")
    };
    assert!(
        peer.parse::<IpAddr>().is_ok() && local.parse::<IpAddr>().is_ok(),
        "{values}"
    );
    assert!(
        peer_port.parse::<u16>().is_ok() && local_port.parse::<u16>().is_ok(),
        "{values}"
    );
    assert_eq!(client, [peer, peer_port, local_port]);
}

fn accepted_variables_arrive_verbatim(ssh: &Client) {
    let value = "a=b 'c' \"d\" $(id)\né";
    let command = ssh
        .with(&["-o", "SendEnv=LANG LC_NOTE"])
        .exec("printenv LANG LC_NOTE");
    let output = command.env("LANG", "C.UTF-8").env("LC_NOTE", value).run();
    assert_eq!(output.ok(), format!("C.UTF-8\n{value}"));
}

fn other_variables_are_dropped(ssh: &Client) {
    let ssh = ssh.with(&[
        "-o",
        "SetEnv=BASH_ENV=/x LD_PRELOAD=/x LANGUAGE=x XLC_A=x LC_A=kept",
    ]);
    assert_eq!(
        ssh.run("echo $BASH_ENV$LD_PRELOAD$LANGUAGE$XLC_A$LC_A")
            .ok(),
        "kept"
    );
}

fn shell_request_starts_a_login_shell(ssh: &Client) {
    let script = "shopt -q login_shell && exit 14; exit 15\n";
    ssh.shell().feed(script).exits(14);
    ssh.tty().shell().feed(script).exits(14);
    ssh.run(script).exits(15);
}
