//! Forwarded ports, sockets and agents.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;

use arq_tests::{
    Agent, Client, LocalServer, PATIENCE, Scratch, SharedConnection, Signal, assert_holds, at_once,
    eventually, noise, remote_port,
};

on_every_target!(
    tunnel_reaches_the_containers_loopback,
    tunnel_carries_bulk_data_and_a_half_close,
    tunnel_to_localhost_tries_both_address_families,
    tunnel_to_a_closed_port_fails_and_spares_the_connection,
    local_forward_carries_many_streams_at_once,
    local_forward_reaches_a_unix_socket,
    dynamic_forward_resolves_names_in_the_container,
    remote_forward_to_port_zero_names_its_port,
    remote_forward_binds_only_loopback,
    remote_forward_to_a_busy_port_is_refused,
    remote_forward_is_freed_when_cancelled,
    remote_forward_is_freed_on_disconnect,
    remote_forward_listens_on_a_private_unix_socket,
    forwarded_agent_signs,
    forwarded_agent_is_private_and_ends_with_its_connection,
    agent_is_absent_unless_asked_for,
);

fn ask(socket: &str, request: &str) -> String {
    let mut stream = UnixStream::connect(socket).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let answer = stream
        .write_all(request.as_bytes())
        .and_then(|()| stream.shutdown(Shutdown::Write))
        .and_then(|()| io::read_to_string(stream));
    expect_answer(answer)
}

/// A refused stream shows as a failed write, a reset or an empty answer, whichever comes first.
#[track_caller]
fn expect_answer(answer: io::Result<String>) -> String {
    match answer {
        Ok(answer) if !answer.is_empty() => answer,
        nothing => panic!("the forward closed with no answer: {nothing:?}"),
    }
}

#[track_caller]
fn assert_answers(ssh: &Client, address: &str) {
    assert_eq!(ssh.dial(address).feed("hello").ok(), "HELLO");
}

fn tunnel_reaches_the_containers_loopback(ssh: &Client) {
    let (_server, port) = ssh.serve_tcp();
    assert_eq!(
        ssh.tunnel(&format!("127.0.0.1:{port}")).feed("hello").ok(),
        "HELLO"
    );
}

fn tunnel_carries_bulk_data_and_a_half_close(ssh: &Client) {
    let (_server, port) = ssh.serve_tcp();
    let sent = noise(12 << 20);
    let received = ssh
        .tunnel(&format!("127.0.0.1:{port}"))
        .feed(&sent)
        .exits(0)
        .stdout;
    assert!(
        received == sent.to_ascii_uppercase(),
        "the {} bytes differ",
        received.len()
    );
}

fn tunnel_to_localhost_tries_both_address_families(ssh: &Client) {
    for (listen, address) in [("TCP4-LISTEN", "127.0.0.1"), ("TCP6-LISTEN", "[::1]")] {
        let port = remote_port();
        let _server = ssh.serve(&format!("{listen}:{port},bind={address}"));
        for host in ["localhost", address] {
            assert_eq!(
                ssh.tunnel(&format!("{host}:{port}")).feed("hello").ok(),
                "HELLO"
            );
        }
    }
}

fn tunnel_to_a_closed_port_fails_and_spares_the_connection(ssh: &Client) {
    let closed = format!("127.0.0.1:{}", remote_port());
    let output = ssh.with(&["-v"]).tunnel(&closed).run().exits(255);
    assert_holds(&output.stderr, "open failed: connect failed");
    let shared = ssh.share();
    shared.client.tunnel(&closed).run().exits(255);
    assert_eq!(shared.client.run("echo usable").ok(), "usable");
}

fn local_forward_carries_many_streams_at_once(ssh: &Client) {
    let (_server, port) = ssh.serve_tcp();
    let shared = ssh.share();
    let dir = Scratch::default();
    let near = dir.path("near");
    shared
        .forward("-L", &format!("{near}:127.0.0.1:{port}"))
        .ok();
    at_once(32, |i| {
        assert_eq!(ask(&near, &format!("stream {i}")), format!("STREAM {i}"))
    });
}

fn local_forward_reaches_a_unix_socket(ssh: &Client) {
    let shared = ssh.share();
    let dir = Scratch::default();
    let near = dir.path("near");
    let far = ssh.remote_dir() + "/far";
    let _server = ssh.serve(&format!("UNIX-LISTEN:{far}"));
    shared.forward("-L", &format!("{near}:{far}")).ok();
    assert_eq!(ask(&near, "hello"), "HELLO");
}

/// `-D` takes no port 0, so another program may take a free port before ssh does.
fn start_socks(shared: &SharedConnection) -> TcpStream {
    let attempt = |_| {
        let free = TcpListener::bind("127.0.0.1:0").ok()?.local_addr().ok()?;
        (shared.forward("-D", &free.to_string()).code == Some(0)).then_some(free)
    };
    TcpStream::connect((0..5).find_map(attempt).expect("ssh cannot listen")).unwrap()
}

fn dynamic_forward_resolves_names_in_the_container(ssh: &Client) {
    let (_server, port) = ssh.serve_tcp();
    let shared = ssh.share();
    let mut socks = start_socks(&shared);
    socks.set_read_timeout(Some(PATIENCE)).unwrap();
    // SOCKS 4a: connect, the port, an address that stands for a name, no user, the name.
    let request = [
        &[4, 1][..],
        &port.to_be_bytes(),
        &[0, 0, 0, 1, 0],
        b"localhost\0",
    ];
    socks.write_all(&request.concat()).unwrap();
    let answer = socks
        .read_exact(&mut [0; 8])
        .and_then(|()| socks.write_all(b"hello"))
        .and_then(|()| socks.shutdown(Shutdown::Write))
        .and_then(|()| io::read_to_string(socks));
    assert_eq!(expect_answer(answer), "HELLO");
}

fn remote_forward_to_port_zero_names_its_port(ssh: &Client) {
    let server = LocalServer::start();
    let shared = ssh.share();
    let sent = noise(6 << 20);
    let port = shared.forward("-R", &format!("0:{}", server.address)).ok();
    let received = ssh
        .dial(&format!("TCP:127.0.0.1:{port}"))
        .feed(&sent)
        .exits(0)
        .stdout;
    assert!(
        received == sent.to_ascii_uppercase(),
        "the {} bytes differ",
        received.len()
    );
    assert_answers(ssh, &format!("TCP6:[::1]:{port}"));
}

fn remote_forward_binds_only_loopback(ssh: &Client) {
    const LOOPBACK: [&str; 2] = ["0100007F", "00000000000000000000000001000000"];
    let server = LocalServer::start();
    let shared = ssh.share();
    for asked in ["", "*:", "0.0.0.0:", "[::]:"] {
        let port = remote_port();
        shared
            .forward("-R", &format!("{asked}{port}:{}", server.address))
            .ok();
        let bound = shared.client.listeners(port);
        assert!(
            bound.iter().all(|it| LOOPBACK.contains(&it.as_str())),
            "{asked} bound {bound:?}"
        );
        assert_answers(&shared.client, &format!("TCP:127.0.0.1:{port}"));
    }
}

fn remote_forward_to_a_busy_port_is_refused(ssh: &Client) {
    let server = LocalServer::start();
    let port = remote_port();
    let first = ssh.share();
    let second = ssh.share();
    let spec = format!("{port}:{}", server.address);
    first.forward("-R", &spec).ok();
    second.forward("-R", &spec).exits(255);
    assert_answers(&second.client, &format!("TCP:127.0.0.1:{port}"));
}

fn remote_forward_is_freed_when_cancelled(ssh: &Client) {
    let server = LocalServer::start();
    let shared = ssh.share();
    let port = remote_port();
    let spec = format!("{port}:{}", server.address);
    for _ in 0..2 {
        shared.forward("-R", &spec).ok();
        assert_answers(&shared.client, &format!("TCP:127.0.0.1:{port}"));
        shared.cancel("-R", &spec).ok();
        eventually("the port is free", || {
            shared.client.listeners(port).is_empty()
        });
    }
}

fn remote_forward_is_freed_on_disconnect(ssh: &Client) {
    let server = LocalServer::start();
    let port = remote_port();
    for _ in 0..2 {
        let shared = ssh.share();
        shared
            .forward("-R", &format!("{port}:{}", server.address))
            .ok();
        assert_answers(ssh, &format!("TCP:127.0.0.1:{port}"));
        shared.master.signal(Signal::KILL);
        eventually("the port is free", || ssh.listeners(port).is_empty());
    }
}

fn remote_forward_listens_on_a_private_unix_socket(ssh: &Client) {
    let server = LocalServer::start();
    let shared = ssh.share();
    let far = ssh.remote_dir() + "/far";
    shared
        .forward("-R", &format!("{far}:{}", server.address))
        .ok();
    assert_answers(ssh, &format!("UNIX:{far}"));
    assert_eq!(ssh.run(&format!("stat -c '%U %a' {far}")).ok(), "dev 600");
}

fn forwarded_agent_signs(ssh: &Client) {
    let agent = Agent::start();
    let command = "cd $(mktemp -d) && ssh-add -L | tee key.pub && ssh-add -T key.pub";
    assert_holds(
        &agent.forwarded_by(ssh).run(command).ok(),
        &agent.key.public(),
    );
}

fn forwarded_agent_is_private_and_ends_with_its_connection(ssh: &Client) {
    let command = "echo ${SSH_AUTH_SOCK?no agent} && stat -c '%U %a' ${SSH_AUTH_SOCK%/*}";
    let shown = Agent::start().forwarded_by(ssh).run(command).ok();
    let (socket, folder) = shown.split_once('\n').unwrap();
    assert_eq!(folder, "dev 700");
    eventually("the socket is removed", || {
        ssh.run(&format!("test -e {socket}")).code == Some(1)
    });
}

fn agent_is_absent_unless_asked_for(ssh: &Client) {
    let agent = Agent::start();
    let neighbour = agent.forwarded_by(ssh).exec("echo up; cat").spawn();
    neighbour.expect("up");
    assert_eq!(ssh.run("echo ${SSH_AUTH_SOCK-none}").ok(), "none");
}
