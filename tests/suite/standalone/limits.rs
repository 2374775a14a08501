//! The login deadline, and the caps on logins and connections.

use std::time::{Duration, Instant};

use arq_tests::Login::{Admitted, Dropped};
use arq_tests::{Gateway, Key, Setup, assert_holds, at_once, eventually};

use super::raw_peer::RawPeer;

fn gateway_with(limit: &str) -> Gateway {
    Setup::standalone()
        .set("limits", "login_timeout = '10m'")
        .set("limits", limit)
        .start()
}

#[test(no_engine)]
fn silent_peer_is_dropped_at_the_login_deadline() {
    let gateway = gateway_with("login_timeout = '2s'");
    let began = Instant::now();
    let (silent, mut greeted) = (RawPeer::connect(&gateway), RawPeer::connect(&gateway));
    greeted.send(b"SSH-2.0-test\r\n");
    silent.expect_close();
    greeted.expect_close();
    let took = began.elapsed();
    assert!(
        took >= Duration::from_secs(2) && took < Duration::from_secs(20),
        "took {took:?}"
    );
}

#[test(no_engine)]
fn trickling_peer_cannot_stretch_the_login_deadline() {
    let gateway = gateway_with("login_timeout = '2s'");
    let mut peer = RawPeer::connect(&gateway);
    // The start of a packet of 8 KiB, more than is ever sent.
    peer.send(b"SSH-2.0-test\r\n\0\0\x1f\xfc");
    eventually("the peer is dropped", || !peer.send(b"\x04"));
}

#[test(no_engine)]
fn logins_in_progress_are_capped_overall() {
    let gateway = gateway_with("max_logins = 2");
    let pending = [(); 2].map(|()| RawPeer::connect(&gateway));
    assert_eq!(
        gateway.client.with(&["-b", "127.0.0.2"]).try_login(),
        Dropped
    );
    drop(pending);
    eventually("there is room again", || {
        gateway.client.try_login() == Admitted
    });
}

#[test(no_engine)]
fn one_address_cannot_take_every_login_slot() {
    let gateway = gateway_with("max_logins_per_address = 2");
    let pending = [(); 2].map(|()| RawPeer::connect(&gateway));
    assert_eq!(gateway.client.try_login(), Dropped);
    assert_eq!(
        gateway.client.with(&["-b", "127.0.0.2"]).try_login(),
        Admitted
    );
    drop(pending);
    eventually("there is room again", || {
        gateway.client.try_login() == Admitted
    });
}

#[test(no_engine)]
fn finished_login_frees_its_slot() {
    let setup = Setup::standalone().set("limits", "max_logins = 2");
    let gateway = setup.set("limits", "max_logins_per_address = 2").start();
    let _connected = [(); 4].map(|()| gateway.client.stay_connected());
}

#[test(no_engine)]
fn connections_are_capped() {
    let gateway = gateway_with("max_connections = 2");
    let connected = [(); 2].map(|()| gateway.client.stay_connected());
    assert_eq!(gateway.client.try_login(), Dropped);
    drop(connected);
    eventually("there is room again", || {
        gateway.client.try_login() == Admitted
    });
}

#[test(no_engine)]
fn user_at_their_share_of_connections_is_told_and_leaves_room_for_others() {
    let bob = Key::ed25519();
    let setup = Setup::standalone().user("bob", &bob.public());
    let gateway = setup.set("limits", "max_connections_per_user = 2").start();
    let connected = [(); 2].map(|()| gateway.client.stay_connected());
    let refused = gateway.client.run("true").exits(255);
    assert_holds(
        &refused.stderr,
        "arq: you are at max_connections_per_user (2)",
    );
    assert_eq!(gateway.client.key(&bob).try_login(), Admitted);
    drop(connected);
    eventually("there is room again", || {
        gateway.client.try_login() == Admitted
    });
}

#[test(no_engine)]
fn admin_logs_in_to_a_full_gateway_and_gives_commands_past_their_own_share() {
    let key = Key::ed25519();
    let gateway = Setup::standalone()
        .user("root", &key.public())
        .set("users.root", "admin = true")
        .set("limits", "max_connections = 1")
        .set("limits", "max_connections_per_user = 1")
        .start();
    let admin = gateway.client.key(&key);
    let _connected = [&gateway.client, &admin].map(|client| client.stay_connected());
    assert_eq!(admin.try_login(), Dropped);
    assert_holds(&admin.control("profiles").ok(), "dev");
}

#[test(no_engine)]
fn defaults_leave_room_for_a_hundred_pending_logins_from_one_address() {
    let gateway = Setup::standalone().start();
    let _pending: Vec<_> = (0..99).map(|_| RawPeer::connect(&gateway)).collect();
    assert_eq!(gateway.client.try_login(), Admitted);
}

#[test(no_engine)]
fn hundred_clients_of_one_address_log_in_at_once() {
    let gateway = Setup::standalone().start();
    at_once(100, |_| assert_eq!(gateway.client.try_login(), Admitted));
}
