//! When either end of the link dies or hangs, its channels end and the next connection works.

use arq_tests::{Client, Container, Gateway, LocalServer, Process, Setup, eventually, remote_port};

use super::{assert_ends_with_an_arq_line, daemon, pids, setup};

const IMPATIENT: &str = "guest_timeout = '8s'";

fn idle_session(ssh: &Client) -> Process {
    let session = ssh.exec("echo up; cat").spawn();
    session.expect("up");
    session
}

/// A gateway with the profile `dev` in `container`, and `other` in the shared one.
fn with_a_bystander(container: &Container) -> Setup {
    Setup::guest_in(container)
        .profile("other", &Container::shared().name)
        .set("profiles.other", "transport = 'guest'")
}

/// Signals the daemon under two sessions, beside one in another container that must not notice.
#[track_caller]
fn assert_only_its_channels_end(gateway: &Gateway, container: &Container, signal: &str) {
    let mut bystander = idle_session(&gateway.client.login("other"));
    let sessions = [gateway.client.clone(), gateway.client.tty()].map(|ssh| idle_session(&ssh));
    container
        .exec(&format!("kill -{signal} {}", daemon(container)))
        .run()
        .ok();
    for mut session in sessions {
        assert_ends_with_an_arq_line(&mut session);
    }
    bystander.send("unharmed");
    drop(bystander.take_stdin());
    assert_eq!(bystander.wait().ok(), "up\nunharmed");
}

#[test(docker)]
fn killed_guest_ends_only_its_own_channels_and_is_replaced() {
    let container = Container::start();
    let gateway = with_a_bystander(&container).start();
    let older = gateway.client.share();
    older.client.run("true").ok();
    assert_only_its_channels_end(&gateway, &container, "KILL");
    assert_eq!(gateway.client.run("echo back").ok(), "back");
    assert_eq!(older.client.run("echo back").ok(), "back");
}

#[test(docker)]
fn stopped_guest_ends_only_its_own_channels_and_is_replaced() {
    let container = Container::start();
    let gateway = with_a_bystander(&container)
        .set("limits", IMPATIENT)
        .start();
    assert_only_its_channels_end(&gateway, &container, "STOP");
    assert_eq!(gateway.client.run("echo back").ok(), "back");
}

#[test(docker)]
fn quiet_session_outlasts_the_guest_timeout() {
    let gateway = setup().set("limits", IMPATIENT).start();
    assert_eq!(gateway.client.run("sleep 19; echo awake").ok(), "awake");
}

#[test(docker)]
fn guest_whose_folder_was_removed_is_installed_again() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let mut session = idle_session(&gateway.client);
    let wipe = format!("rm -r /tmp/.arq-* && kill -KILL {}", daemon(&container));
    container.exec(&wipe).run().ok();
    assert_ends_with_an_arq_line(&mut session);
    assert_eq!(gateway.client.run("echo back").ok(), "back");
}

#[test(docker)]
fn killed_gateway_is_a_disconnect_for_every_channel() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let (server, shared, port) = (LocalServer::start(), gateway.client.share(), remote_port());
    shared
        .forward("-R", &format!("{port}:{}", server.address))
        .ok();
    shared
        .client
        .run("nohup sleep 601 &>/dev/null </dev/null &")
        .ok();
    let terminal = shared.client.tty().exec("echo up; sleep 602").spawn();
    terminal.expect("up");
    let _reader = idle_session(&shared.client);
    let before = daemon(&container);

    let gateway = gateway.restart();
    eventually("both commands end", || {
        pids(&container, "^(sleep 602|cat)$").is_empty()
    });
    eventually("the port is free", || {
        gateway.client.listeners(port).is_empty()
    });
    assert!(gateway.client.is_running("sleep 601"));
    assert_eq!(daemon(&container), before);
}

#[test(docker)]
fn restarted_container_is_found_again() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let shared = gateway.client.share();
    let mut session = idle_session(&shared.client);
    container.control("kill");
    assert_ends_with_an_arq_line(&mut session);
    shared.client.run("true").arq_failure();
    container.control("start");
    assert_eq!(shared.client.run("echo back").ok(), "back");

    // This time no channel is open to notice.
    container.control("restart");
    assert_eq!(gateway.client.run("echo again").ok(), "again");
}

#[test(docker)]
fn replaced_container_is_found_again() {
    let container = Container::absent();
    let gateway = Setup::guest_in(&container).start();
    for hostname in ["first", "second"] {
        container.create(&["--network", "none", "--hostname", hostname]);
        assert_eq!(gateway.client.run("uname -n").ok(), hostname);
        container.control("kill");
        container.control("rm");
    }
}

#[test(docker)]
fn tunnel_cut_by_a_killed_guest_closes_without_an_eof() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let port = remote_port();
    let echo = format!("socat -d -d TCP-LISTEN:{port},bind=127.0.0.1 PIPE");
    let server = container.exec(&echo).spawn();
    server.expect_stderr("listening on");
    let mut tunnel = gateway
        .client
        .with(&["-vv"])
        .tunnel(&format!("127.0.0.1:{port}"))
        .spawn();
    tunnel.send("so far");
    tunnel.expect("so far");
    container
        .exec(&format!("kill -KILL {}", daemon(&container)))
        .run()
        .ok();
    let trace = tunnel.wait().stderr;
    assert!(
        trace.contains("rcvd close") && !trace.contains("rcvd eof"),
        "{trace}"
    );
}

#[test(docker)]
fn lost_remote_forward_ends_its_connection_with_the_reason() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let port = remote_port();
    let forward = format!("{port}:/nonexistent");
    let mut tunnel = gateway
        .client
        .with(&["-v", "-N", "-R", &forward])
        .shell()
        .spawn();
    tunnel.expect_stderr("remote forward success");
    container
        .exec(&format!("kill -9 {}", daemon(&container)))
        .run()
        .ok();
    arq_tests::assert_holds(&tunnel.wait().exits(255).stderr, "arq: the remote forward");
}

#[test(docker)]
fn agent_is_forwarded_after_tmp_is_cleaned() {
    let container = Container::start();
    let gateway = Setup::guest_in(&container)
        .set("profiles.dev", "agent_forwarding = true")
        .start();
    gateway.client.run("rm -r /tmp/.arq-*").ok();
    let agent = arq_tests::Agent::start();
    agent.forwarded_by(&gateway.client).run("ssh-add -l").ok();
}

#[test(docker)]
fn variables_that_a_shell_would_drop_are_kept() {
    let container = super::container_with(&["--env", "discovery.type=single"]);
    let gateway = Setup::guest_in(&container).start();
    assert_eq!(gateway.client.run("printenv discovery.type").ok(), "single");
}

#[test(docker)]
fn answer_arrives_from_a_server_that_closes_with_input_unread() {
    let gateway = setup().start();
    let port = remote_port();
    let script = format!(
        "import socket\nserver = socket.create_server(('127.0.0.1', {port}))\nprint('up', flush=True)\n\
         for _ in range(10):\n c = server.accept()[0]; c.recv(1); c.sendall(b'refused'); c.close()"
    );
    let server = gateway
        .client
        .exec(&format!("python3 -c \"{script}\""))
        .spawn();
    server.expect("up");
    for _ in 0..10 {
        let mut tunnel = gateway.client.tunnel(&format!("127.0.0.1:{port}")).spawn();
        tunnel.send("request");
        assert_eq!(tunnel.wait().text(), "refused");
    }
}
