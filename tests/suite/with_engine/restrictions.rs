//! What a key's options and a certificate's fields allow once the client is in.

use arq_tests::{Client, Gateway, Key, assert_holds};

use super::setup;

const REPORT: &str = "echo forced:${SSH_ORIGINAL_COMMAND-none}";

fn restrict(gateway: &Gateway, options: &str) {
    gateway.authorize(
        "alice",
        format!("{options} {}\n", gateway.setup.key.public()),
    );
}

#[track_caller]
fn gets_a_terminal(ssh: &Client) -> bool {
    let output = ssh.tty().run("test -t 0");
    if output.code != Some(0) {
        assert_holds(&output.stderr, "PTY allocation request failed");
        assert_eq!(ssh.run("echo plain").ok(), "plain");
    }
    output.code == Some(0)
}

#[track_caller]
fn assert_forced(ssh: &Client) {
    assert_eq!(ssh.run("echo 'asked'; id").ok(), "forced:echo 'asked'; id");
    assert_eq!(ssh.shell().feed("echo asked\n").ok(), "forced:none");
    assert_eq!(ssh.tty().shell().run().ok(), "forced:none");
}

#[test(docker)]
fn keys_command_replaces_whatever_is_asked() {
    let gateway = setup()
        .set("profiles.dev", "command = ['echo', 'profile']")
        .start();
    restrict(&gateway, &format!("command=\"{REPORT}\""));
    assert_forced(&gateway.client);
}

#[test(docker)]
fn client_cannot_set_the_original_command() {
    let gateway = setup().set("profiles.dev", "accept_env = ['*']").start();
    restrict(&gateway, &format!("command=\"{REPORT}\""));
    let ssh = gateway
        .client
        .with(&["-o", "SetEnv=SSH_ORIGINAL_COMMAND=invented"]);
    assert_eq!(ssh.run("asked").ok(), "forced:asked");
}

#[test(docker)]
fn certificates_command_replaces_whatever_is_asked() {
    let ca = Key::ed25519();
    let key = ca.issue(&["-n", "alice", "-O", &format!("force-command={REPORT}")]);
    assert_forced(&setup().trust(&ca).start().client.key(&key));
}

#[test(docker)]
fn keys_options_decide_on_a_terminal() {
    let gateway = setup().start();
    for (options, allowed) in [
        ("no-pty", false),
        ("restrict", false),
        ("restrict,pty", true),
        ("no-port-forwarding", true),
    ] {
        restrict(&gateway, options);
        assert_eq!(gets_a_terminal(&gateway.client), allowed, "{options}");
    }
}

#[test(docker)]
fn certificate_needs_permit_pty_for_a_terminal() {
    let ca = Key::ed25519();
    let gateway = setup().trust(&ca).start();
    let bare = ca.issue(&["-n", "alice", "-O", "clear"]);
    let permitted = ca.issue(&["-n", "alice", "-O", "clear", "-O", "permit-pty"]);
    assert!(!gets_a_terminal(&gateway.client.key(&bare)));
    assert!(gets_a_terminal(&gateway.client.key(&permitted)));
}

#[test(docker)]
fn identity_is_the_key_that_signed_not_one_that_was_only_offered() {
    let bob = Key::ed25519();
    let gateway = setup()
        .user("bob", &format!("command=\"echo bob\" {}", bob.public()))
        .start();
    // With no private half beside it, ssh offers alice's key, cannot sign, and goes on to bob's.
    let public_only = gateway
        .setup
        .dir
        .write("offered.pub", gateway.setup.key.public());
    let ssh = gateway
        .client
        .identity(&public_only)
        .with(&["-i", &bob.path()]);
    assert_eq!(ssh.run("echo alice").ok(), "bob");
}
