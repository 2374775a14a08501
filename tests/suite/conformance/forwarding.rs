//! Forwarded ports.

use arq_tests::{Client, unique};

on_every_target!(tunnel_reaches_the_containers_loopback);

fn tunnel_reaches_the_containers_loopback(ssh: &Client) {
    let port = 10_000 + unique() % 20_000;
    let server = format!("socat -d -d -t30 TCP-LISTEN:{port},bind=127.0.0.1 EXEC:tac");
    let server = ssh.tty().exec(&server).spawn();
    server.expect("listening on");
    let tunnel = ssh.with(&["-W", &format!("127.0.0.1:{port}")]);
    assert_eq!(tunnel.shell().feed("a\nb\n").ok(), "b\na");
}
