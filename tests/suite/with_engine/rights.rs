//! A right that is taken away ends what rested on it, and nothing else.

use arq_tests::{
    Client, Container, Gateway, Key, LocalServer, Process, Setup, assert_holds, eventually,
    remote_port, test_image,
};

const TAKEN_AWAY: &str = "your access has been taken away";

#[track_caller]
fn hold(ssh: &Client) -> Process {
    let session = ssh.exec("echo held; cat").spawn();
    session.expect("held");
    session
}

#[track_caller]
fn assert_goes_on(mut session: Process) {
    session.send("still here\n");
    session.expect("still here");
}

/// alice starts with the profiles `dev` and `kept`.
fn with_two_profiles(setup: Setup) -> Gateway {
    setup.profile("kept", &Container::shared().name).start()
}

fn take_dev_away(gateway: Gateway) -> Gateway {
    gateway.reconfigure(|setup| setup.set("users.alice", "profiles = ['kept']"))
}

#[test(docker)]
fn losing_a_profile_ends_its_sessions_and_hangs_up_its_terminals_on_either_transport() {
    for transport in ["guest", "direct"] {
        let setup = super::setup().set("profiles.dev", &format!("transport = '{transport}'"));
        let gateway = with_two_profiles(setup);
        let kept = gateway.client.login("kept");
        let bystander = hold(&kept);
        let sleep = kept.marked_sleep();
        let mut sessions = [
            hold(&gateway.client),
            gateway.client.tty().exec(&sleep).spawn(),
        ];
        eventually("the terminal's program runs", || kept.is_running(&sleep));

        let _gateway = take_dev_away(gateway);
        for session in &mut sessions {
            assert_holds(&session.wait().exits(125).stderr, TAKEN_AWAY);
        }
        eventually("the terminal is hung up", || !kept.is_running(&sleep));
        assert_goes_on(bystander);
    }
}

#[test(docker)]
fn channel_that_was_opened_earlier_starts_nothing_in_a_lost_profile() {
    let gateway = with_two_profiles(super::setup());
    let mut client = gateway.client.scripted(&["exec-later", "echo ran"]).spawn();
    client.expect("open");
    let _gateway = take_dev_away(gateway);
    client.send("\n");
    let printed = client.wait().ok();
    assert_holds(&printed, "does not start with one of your profiles (kept)");
    assert!(
        !printed.contains("ran") && printed.ends_with("125"),
        "{printed}"
    );
}

#[test(docker)]
fn narrowing_a_key_ends_its_forwards_and_leaves_its_session() {
    let gateway = Setup::guest_in(Container::shared()).start();
    let ssh = &gateway.client;
    let server = LocalServer::start();
    let port = remote_port();
    let session = hold(&ssh.with(&["-R", &format!("{port}:{}", server.address)]));
    eventually("the forward listens", || !ssh.listeners(port).is_empty());
    let verbose = ssh.with(&["-o", "LogLevel=DEBUG2"]);
    let mut tunnel = verbose.tunnel(&format!("127.0.0.1:{port}")).spawn();
    tunnel.expect_stderr("open confirm");

    gateway.authorize(
        "alice",
        format!("no-port-forwarding {}", gateway.setup.key.public()),
    );
    session.expect_stderr(&format!("a forward has ended, since {TAKEN_AWAY}"));
    tunnel.wait();
    eventually("the listener is gone", || ssh.listeners(port).is_empty());
    assert_goes_on(session);
}

#[test(any_engine)]
fn losing_admin_ends_the_view_of_anothers_terminal_and_leaves_its_program() {
    let key = Key::ed25519();
    let gateway = Setup::sandboxed(test_image())
        .set("profiles.dev", "detachable = true")
        .set("profiles.dev", "command = ['sh', '-c', 'echo shown; cat']")
        .user("bob", &key.public())
        .set("users.bob", "admin = true")
        .start();
    gateway.client.control("start dev").ok();
    let bob = gateway.client.key(&key).login("arq").tty();
    let mut views = ["watch alice/dev", "start alice/dev --attach"].map(|it| bob.exec(it).spawn());
    for view in &views {
        view.expect("shown");
    }
    let gateway = gateway.reconfigure(|setup| setup.set("users.bob", "admin = false"));
    for view in &mut views {
        assert_holds(&view.wait().exits(125).stderr, TAKEN_AWAY);
    }
    gateway.client.control("send dev alive").ok();
}
