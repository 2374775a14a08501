//! Signal requests (RFC 4254, section 6.9), and the signal handling that a command starts with.

use arq_tests::Client;

on_every_target!(
    signal_requests_reach_the_command,
    signal_request_reaches_a_terminal_command,
    signal_request_reaches_the_commands_children,
    kill_request_ends_the_command,
    command_starts_with_no_signal_ignored,
);

const IDLE: &str = "echo ready; while :; do sleep 0.1; done";

fn signal_requests_reach_the_command(ssh: &Client) {
    let names = ["HUP", "INT", "QUIT", "USR1", "USR2"];
    let traps = names
        .map(|name| format!("trap 'echo {name}' {name}; "))
        .concat();
    let command = format!("ulimit -c 0; {traps} trap 'exit 12' TERM; {IDLE}");
    let output = ssh
        .scripted(&["signal", &command, "pipes"])
        .args(names)
        .arg("TERM")
        .run();
    assert_eq!(output.ok(), "ready\nHUP\nINT\nQUIT\nUSR1\nUSR2\n12");
}

fn signal_request_reaches_a_terminal_command(ssh: &Client) {
    let command = format!("exec 2>/dev/null; trap 'exit 13' TERM; {IDLE}");
    assert_eq!(
        ssh.scripted(&["signal", &command, "terminal", "TERM"])
            .run()
            .ok(),
        "ready\n13"
    );
}

fn signal_request_reaches_the_commands_children(ssh: &Client) {
    let command = "trap : TERM; sh -c 'echo ready; exec sleep 600'; echo child $?";
    let output = ssh.scripted(&["signal", command, "pipes", "TERM"]).run();
    assert_eq!(output.ok(), "ready\nchild 143\n0");
}

fn kill_request_ends_the_command(ssh: &Client) {
    let output = ssh.scripted(&["signal", IDLE, "pipes", "KILL"]).run().ok();
    // Either will do here: `death_by_signal_arrives_as_a_signal` claims that it is the signal.
    assert!(
        matches!(&output[..], "ready\nKILL" | "ready\n137"),
        "{output}"
    );
}

fn command_starts_with_no_signal_ignored(ssh: &Client) {
    for ssh in [ssh.clone(), ssh.tty()] {
        let mask = ssh.run("sed -n 's/^SigIgn:\t//p' /proc/self/status").ok();
        // Signals from 32 up belong to the C library.
        assert_eq!(
            u64::from_str_radix(&mask, 16).unwrap() & 0x7fff_ffff,
            0,
            "ignored: {mask}"
        );
    }
}
