//! Unix sockets in a sandbox that lead to sockets beside the gateway.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use arq_tests::{Gateway, Scratch, Setup, docker, noise, test_image};

/// Answers each caller, once it has finished, with `name` and all that it sent.
fn orchestrator(path: &str, name: &'static str) {
    let listener = UnixListener::bind(path).unwrap();
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let mut answer = name.as_bytes().to_vec();
            let _ = caller
                .read_to_end(&mut answer)
                .and_then(|_| caller.write_all(&answer));
        }
    });
}

const DOOR: &str = "UNIX-CONNECT:/tmp/door.sock";

/// A gateway whose sandboxes have a door to a socket in `host`. That of `dev` answers `first:`.
fn start(host: &Scratch) -> Gateway {
    fs::create_dir(host.path("alice")).unwrap();
    orchestrator(&host.path("alice/dev.sock"), "first:");
    let to = host.path("{user}/{sandbox}.sock");
    let doors = format!("doors = [{{ path = '/tmp/door.sock', to = '{to}' }}]");
    Setup::sandboxed(test_image())
        .set("profiles.dev", &doors)
        .start()
}

/// A Pod has only one user.
#[test(docker)]
fn door_is_open_to_any_user() {
    let host = Scratch::default();
    let gateway = start(&host);
    gateway.client.run("true").ok();
    let container = gateway.instance().container("dev");
    let stranger = docker([
        "exec",
        "-i",
        "--user=4242",
        &container,
        "socat",
        "-t30",
        "-",
        DOOR,
    ]);
    assert_eq!(stranger.feed("hello").ok(), "first:hello");
}

#[test(any_engine)]
fn door_relays_with_half_close_to_the_socket_of_its_own_sandbox() {
    let host = Scratch::default();
    let gateway = start(&host);
    let ssh = &gateway.client;
    let sent = noise(1 << 20);
    let answer = ssh.dial(DOOR).feed(&sent).exits(0).stdout;
    assert!(answer == [b"first:", &sent[..]].concat());

    // With nothing behind it a door hangs up, and it works once something listens.
    let other = ssh.login("dev.other");
    assert_eq!(other.dial(DOOR).feed("hello").text(), "");
    orchestrator(&host.path("alice/dev.other.sock"), "second:");
    assert_eq!(other.dial(DOOR).feed("hello").ok(), "second:hello");

    let gateway = gateway.restart();
    assert_eq!(gateway.client.dial(DOOR).feed("again").ok(), "first:again");
    gateway.client.control("stop dev --force").ok();
    assert_eq!(gateway.client.dial(DOOR).feed("anew").ok(), "first:anew");
}
