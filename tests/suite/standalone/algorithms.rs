//! The cryptography that the listener offers.

use arq_tests::{Cmd, Login, Setup, assert_holds, python};

use super::raw_peer::RawPeer;

#[test(no_engine)]
fn ssh_audit_finds_no_failure() {
    let gateway = Setup::standalone().start();
    let port = gateway.address.port().to_string();
    let audit = python()
        .args([
            "-m",
            "ssh_audit",
            "--no-colors",
            "--skip-rate-test",
            "-p",
            &port,
            "127.0.0.1",
        ])
        .run();
    assert_holds(&audit.text(), "(kex) ");
    // Status 2 means warnings only.
    assert!(
        matches!(audit.code, Some(0 | 2)) && !audit.text().contains("[fail]"),
        "{}",
        audit.text()
    );
}

#[test(no_engine)]
fn ml_kem_and_strict_key_exchange_are_offered() {
    let offered = RawPeer::connect(&Setup::standalone().start()).offered_algorithms();
    for name in ["mlkem768x25519-sha256", "kex-strict-s-v00@openssh.com"] {
        assert!(
            offered.iter().any(|offer| offer == name),
            "no {name} in {offered:?}"
        );
    }
}

#[test(no_engine)]
fn compression_is_not_offered() {
    let offered = RawPeer::connect(&Setup::standalone().start()).offered_algorithms();
    assert!(
        !offered.iter().any(|name| name.contains("zlib")),
        "{offered:?}"
    );
}

#[test(no_engine)]
fn stock_client_logs_in_by_post_quantum_key_exchange() {
    let known = Cmd::new("ssh").args(["-Q", "kex"]).run().ok();
    let is_post_quantum = |name: &&str| name.starts_with("mlkem") || name.starts_with("sntrup761");
    let names: Vec<_> = known.lines().filter(is_post_quantum).collect();
    let only = format!("KexAlgorithms={}", names.join(","));
    assert_eq!(
        Setup::standalone()
            .start()
            .client
            .with(&["-o", &only])
            .try_login(),
        Login::Admitted
    );
}

#[test(no_engine)]
fn stock_client_uses_strict_key_exchange() {
    let output = Setup::standalone()
        .start()
        .client
        .with(&["-vvv"])
        .run("true");
    assert_holds(&output.stderr, "will use strict KEX ordering");
}

#[test(no_engine)]
fn peer_that_does_not_speak_ssh_is_dropped_without_harm() {
    let gateway = Setup::standalone()
        .set("limits", "login_timeout = '5s'")
        .start();
    let peers = [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"SSH-1.5-old\r\n",
        b"SSH-2.0-x\r\n\xff\xff\xff\xff",
    ];
    let peers = peers.map(|bytes| {
        let mut peer = RawPeer::connect(&gateway);
        peer.send(bytes);
        peer
    });
    peers.into_iter().for_each(RawPeer::expect_close);
    assert_eq!(gateway.client.try_login(), Login::Admitted);
}
