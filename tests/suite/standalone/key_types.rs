//! Which kinds of key and signature get in.

use arq_tests::Login::{self, Admitted, Denied};
use arq_tests::{Key, Scratch, Setup, assert_holds, peer};

fn login_with(key: &Key) -> Login {
    Setup::standalone()
        .user("alice", &key.public())
        .start()
        .client
        .key(key)
        .try_login()
}

fn login_with_token(kind: &str, honesty: &str, options: &str) -> Login {
    let dir = Scratch::default();
    let (socket, public) = (dir.path("agent"), dir.path("token.pub"));
    let agent = peer("token_agent.py")
        .args([&socket, &public, kind, honesty])
        .spawn();
    agent.expect("ready");
    let line = format!("{options}{}", dir.read("token.pub"));
    let gateway = Setup::standalone().user("alice", &line).start();
    let ssh = gateway
        .client
        .identity(&public)
        .with(&["-o", &format!("IdentityAgent={socket}")]);
    let login = ssh.try_login();
    if options.is_empty() {
        agent.expect("signed");
    }
    login
}

#[test(no_engine)]
fn ed25519_key_gets_in() {
    assert_eq!(login_with(&Key::ed25519()), Admitted);
}

#[test(no_engine)]
fn ecdsa_keys_get_in() {
    for bits in [256, 384, 521] {
        assert_eq!(
            login_with(&Key::generate("ecdsa", bits)),
            Admitted,
            "{bits} bits"
        );
    }
}

#[test(no_engine)]
fn rsa_key_gets_in_with_sha2_and_not_with_sha1() {
    let key = Key::generate("rsa", 2048);
    let gateway = Setup::standalone().user("alice", &key.public()).start();
    let ssh = gateway.client.key(&key);
    for algorithm in ["rsa-sha2-256", "rsa-sha2-512"] {
        let only = format!("PubkeyAcceptedAlgorithms={algorithm}");
        assert_eq!(
            ssh.with(&["-o", &only]).try_login(),
            Admitted,
            "{algorithm}"
        );
    }
    assert_eq!(
        ssh.scripted(&["sign-with", "rsa-sha2-256"]).run().ok(),
        "admitted"
    );
    assert_eq!(
        ssh.scripted(&["sign-with", "ssh-rsa"]).run().ok(),
        "refused"
    );
}

#[test(no_engine)]
fn rsa_key_under_2048_bits_is_denied() {
    for bits in [1024, 2040] {
        assert_eq!(
            login_with(&Key::generate("rsa", bits)),
            Denied,
            "{bits} bits"
        );
    }
}

#[test(no_engine)]
fn security_keys_get_in() {
    for kind in ["ed25519", "ecdsa"] {
        assert_eq!(login_with_token(kind, "genuine", ""), Admitted, "{kind}");
    }
}

#[test(no_engine)]
fn security_key_that_requires_a_pin_is_denied() {
    assert_eq!(
        login_with_token("ed25519", "genuine", "verify-required "),
        Denied
    );
}

#[test(no_engine)]
fn listed_key_with_a_wrong_signature_is_denied() {
    assert_eq!(login_with_token("ed25519", "forged", ""), Denied);
}

#[test(no_engine)]
fn unlisted_key_is_denied() {
    assert_eq!(
        Setup::standalone()
            .start()
            .client
            .key(&Key::ed25519())
            .try_login(),
        Denied
    );
}

#[test(no_engine)]
fn listed_key_gets_in_after_several_unlisted_ones() {
    let gateway = Setup::standalone().start();
    let others = [(); 4].map(|()| Key::ed25519());
    let mut ssh = gateway.client.key(&others[0]);
    for key in others[1..].iter().chain([&gateway.setup.key]) {
        ssh = ssh.with(&["-i", &key.path()]);
    }
    assert_eq!(ssh.try_login(), Admitted);
}

#[test(no_engine)]
fn public_key_is_the_only_method_offered() {
    let gateway = Setup::standalone().start();
    let output = gateway.client.key(&Key::ed25519()).run("true").exits(255);
    assert_holds(&output.stderr, "Permission denied (publickey)");
}
