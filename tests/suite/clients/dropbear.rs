//! Dropbear's client.

use arq_tests::{Client, Cmd, Terminal, noise};

use super::Account;

on_sshd_and_guest!(
    dbclient_keeps_streams_and_status_apart,
    dbclient_gets_a_terminal_of_its_size,
    dbclient_reaches_the_sandboxs_loopback,
);

fn dbclient(account: &Account, flags: &[&str]) -> Cmd {
    let convert = ["openssh", "dropbear", &account.key, "key"];
    account.program("dropbearconvert").args(convert).run().ok();
    let known = format!("127.0.0.1 {}\n", account.host_key);
    account.home.write(".ssh/known_hosts", known);
    account
        .program("dbclient")
        .args(["-i", "key", "-p", &account.port])
        // It can sleep on after its command has ended, also with sshd. Keepalives wake it.
        .args(["-K", "10"])
        .args(flags)
        .arg(account.destination())
}

fn dbclient_keeps_streams_and_status_apart(ssh: &Client) {
    let (account, data) = (Account::of(ssh), noise(3 << 20));
    let dbclient = dbclient(&account, &[]).arg("cat; echo problem >&2; exit 7");
    let output = dbclient.feed(&data).exits(7);
    assert!(output.stdout == data, "{output:?}");
    assert_eq!(output.stderr, "problem\n");
}

fn dbclient_gets_a_terminal_of_its_size(ssh: &Client) {
    let account = Account::of(ssh);
    let dbclient = dbclient(&account, &["-t"]).env("TERM", "xterm");
    let mut terminal = Terminal::run(dbclient.arg("stty size"), 31, 101);
    assert_eq!(terminal.process.wait().ok(), "31 101");
}

fn dbclient_reaches_the_sandboxs_loopback(ssh: &Client) {
    let (account, (_server, port)) = (Account::of(ssh), ssh.serve_tcp());
    let dbclient = dbclient(&account, &["-B", &format!("localhost:{port}")]);
    assert_eq!(dbclient.feed("hello\n").ok(), "HELLO");
}
