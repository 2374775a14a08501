//! What the direct transport cannot do, it refuses at once and without harm to the connection.

use arq_tests::{Client, Cmd, Scratch, assert_holds};

use super::setup;

#[test(docker)]
fn subsystem_is_refused() {
    let gateway = setup().start();
    let shared = gateway.client.share();
    assert_ne!(
        shared.client.program("sftp").arg(Client::HOST).run().code,
        Some(0)
    );
    assert_eq!(shared.client.run("echo usable").ok(), "usable");
}

#[test(docker)]
fn local_forward_is_refused() {
    let gateway = setup().start();
    let shared = gateway.client.share();
    // The gateway's own port would answer a tunnel that left from the wrong side.
    let output = shared
        .client
        .with(&["-W", &gateway.address.to_string()])
        .shell()
        .run();
    assert_eq!(output.exits(255).text(), "");
    assert_eq!(shared.client.run("echo usable").ok(), "usable");
}

#[test(docker)]
fn remote_forwards_are_refused() {
    let (gateway, dir) = (setup().start(), Scratch::default());
    for listen in ["0".to_owned(), dir.path("far.sock")] {
        let forward = format!("{listen}:{}", dir.path("near.sock"));
        let ssh = gateway
            .client
            .with(&["-N", "-o", "ExitOnForwardFailure=yes", "-R", &forward]);
        assert_holds(
            &ssh.shell().run().exits(255).stderr,
            "remote port forwarding failed",
        );
    }
}

#[test(docker)]
fn request_for_agent_forwarding_leaves_the_session_working() {
    let (gateway, dir) = (setup().start(), Scratch::default());
    let socket = dir.path("agent");
    let agent = Cmd::new("ssh-agent").args(["-D", "-a", &socket]).spawn();
    agent.expect("SSH_AUTH_SOCK");
    let ssh = gateway
        .client
        .with(&["-A", "-o", &format!("IdentityAgent={socket}")]);
    assert_eq!(ssh.run("echo ${SSH_AUTH_SOCK-none}").ok(), "none");
}
