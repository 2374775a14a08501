//! Which OpenSSH user certificates get in.

use arq_tests::Login::{self, Admitted, Denied};
use arq_tests::{Key, Setup};

#[track_caller]
fn assert_logins(expected: Login, certificates: &[&[&str]]) {
    let ca = Key::ed25519();
    let gateway = Setup::standalone().trust(&ca).start();
    for options in certificates {
        assert_eq!(
            gateway.client.key(&ca.issue(options)).try_login(),
            expected,
            "{options:?}"
        );
    }
}

#[test(no_engine)]
fn certificate_whose_principal_names_a_user_gets_in() {
    assert_logins(
        Admitted,
        &[&["-n", "alice"], &["-n", "staff,alice", "-V", "-5m:+5m"]],
    );
}

#[test(no_engine)]
fn certificate_for_no_configured_user_is_denied() {
    assert_logins(Denied, &[&["-n", "mallory"], &["-n", "dev"], &["-n", "*"]]);
}

#[test(no_engine)]
fn certificate_without_principals_is_denied() {
    assert_logins(Denied, &[&[]]);
}

#[test(no_engine)]
fn certificate_outside_its_validity_is_denied() {
    assert_logins(
        Denied,
        &[
            &["-n", "alice", "-V", "-2h:-1h"],
            &["-n", "alice", "-V", "+1h:+2h"],
        ],
    );
}

#[test(no_engine)]
fn host_certificate_is_denied() {
    assert_logins(Denied, &[&["-h", "-n", "alice"]]);
}

#[test(no_engine)]
fn source_address_is_enforced() {
    assert_logins(
        Admitted,
        &[&["-n", "alice", "-O", "source-address=192.0.2.1,127.0.0.0/8"]],
    );
    assert_logins(
        Denied,
        &[&["-n", "alice", "-O", "source-address=192.0.2.0/24"]],
    );
}

#[test(no_engine)]
fn unknown_critical_option_is_denied() {
    assert_logins(
        Denied,
        &[
            &["-n", "alice", "-O", "critical:rule@example.com=1"],
            &["-n", "alice", "-O", "verify-required"],
        ],
    );
}

#[test(no_engine)]
fn unknown_extension_is_ignored() {
    assert_logins(
        Admitted,
        &[&["-n", "alice", "-O", "extension:note@example.com=1"]],
    );
}

#[test(no_engine)]
fn certificate_of_another_authority_is_denied() {
    let gateway = Setup::standalone().trust(&Key::ed25519()).start();
    assert_eq!(
        gateway
            .client
            .key(&Key::ed25519().issue(&["-n", "alice"]))
            .try_login(),
        Denied
    );
}

#[test(no_engine)]
fn certificate_is_denied_when_no_authority_is_trusted() {
    let gateway = Setup::standalone().start();
    // Being a user's listed key does not make a key an authority.
    assert_eq!(
        gateway
            .client
            .key(&gateway.setup.key.issue(&["-n", "alice"]))
            .try_login(),
        Denied
    );
}

#[test(no_engine)]
fn rsa_authority_must_sign_with_sha2() {
    let ca = Key::generate("rsa", 2048);
    let gateway = Setup::standalone().trust(&ca).start();
    for (algorithm, expected) in [("rsa-sha2-512", Admitted), ("ssh-rsa", Denied)] {
        let key = ca.issue(&["-n", "alice", "-t", algorithm]);
        assert_eq!(
            gateway.client.key(&key).try_login(),
            expected,
            "{algorithm}"
        );
    }
}

#[test(no_engine)]
fn certified_user_needs_no_key_file() {
    let ca = Key::ed25519();
    let gateway = Setup::standalone()
        .trust(&ca)
        .set("users.carol", "admin = false")
        .start();
    assert_eq!(
        gateway.client.key(&ca.issue(&["-n", "carol"])).try_login(),
        Admitted
    );
}

#[test(no_engine)]
fn removing_an_authority_needs_no_restart() {
    let ca = Key::ed25519();
    let (gateway, key) = (
        Setup::standalone().trust(&ca).start(),
        ca.issue(&["-n", "alice"]),
    );
    assert_eq!(gateway.client.key(&key).try_login(), Admitted);
    gateway.setup.dir.write("cas.pub", "");
    assert_eq!(gateway.client.key(&key).try_login(), Denied);
}

#[test(no_engine)]
fn listed_key_gets_in_although_its_certificate_has_expired() {
    let ca = Key::ed25519();
    let key = ca.issue(&["-n", "alice", "-V", "-2h:-1h"]);
    let gateway = Setup::standalone()
        .trust(&ca)
        .user("alice", &key.public())
        .start();
    assert_eq!(gateway.client.key(&key).try_login(), Admitted);
}
