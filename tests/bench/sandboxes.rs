//! How soon a sandbox answers, and how fast its proxy is.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use arq_tests::{Client, Setup, docker, test_image, unique};

use crate::field::{Field, tuned};
use crate::report::{Goal, figure, guest_row, in_turn, time};
use crate::sessions::{BULK_BYTES, download, speed};

const DOWNLOADS: usize = 5;

pub fn first_output(client: &Client) -> f64 {
    let mut session = None;
    let taken = time(|| {
        let (_, stdout) = session.insert(client.exec("echo").spawn_unread());
        stdout.read_exact(&mut [0]).unwrap();
    });
    session.unwrap().0.wait().exits(0);
    taken
}

/// Answers twice [`DOWNLOADS`] requests, each with [`BULK_BYTES`]. Returns its port.
fn web_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let chunk = vec![0; 1 << 20];
        for mut socket in listener.incoming().flatten().take(2 * DOWNLOADS) {
            assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {BULK_BYTES}\r\n\r\n");
            socket.write_all(head.as_bytes()).unwrap();
            (0..BULK_BYTES >> 20).for_each(|_| socket.write_all(&chunk).unwrap());
        }
    });
    port
}

pub fn run(field: &Field) {
    let image = test_image();
    let port = web_server();
    let gateway = Setup::sandboxed(image)
        .set(
            "profiles.dev.egress",
            "hosts = { 'bulk.test' = '127.0.0.1' }",
        )
        .set(
            "profiles.dev.egress",
            &format!("allow = ['bulk.test:{port}']"),
        )
        .set("profiles.tmp", &format!("image = '{image}'"))
        .set("profiles.tmp", "lifetime = 'ephemeral'")
        .set("profiles.tmp", "spares = 1")
        .start();
    let ssh = tuned(&gateway.client);
    ssh.run("true").ok();
    let [new, spare, plain] = in_turn(11, |rival| {
        // Long enough for a spare that was taken to be removed and replaced.
        thread::sleep(Duration::from_millis(if rival == 2 { 2500 } else { 500 }));
        match rival {
            0 => {
                let name = format!("dev.{}", unique());
                let taken = first_output(&ssh.login(&name));
                ssh.control(&format!("rm --force {name}")).ok();
                taken
            }
            1 => first_output(&ssh.login("tmp")),
            _ => time(|| docker(["run", "--rm", image, "true"]).run().ok()),
        }
    });
    let rival = format!("`docker run` ({})", figure(plain));
    let judgement = Goal::AtMost(1.0).judge(new, plain, &rival);
    guest_row("New sandbox to first output (ms)", new, &judgement);
    let judgement = Goal::AtMost(0.13).judge(spare, plain, &rival);
    guest_row("The same from a spare (ms)", spare, &judgement);

    let curl = format!("curl -fsS --proxytunnel -o /dev/null http://bulk.test:{port}/");
    let local = format!("curl -fsS -o /dev/null http://127.0.0.1:{port}/");
    let [proxied, own, plain] = in_turn(DOWNLOADS, |rival| match rival {
        0 => speed(ssh.exec(&curl)),
        1 => download(&ssh),
        _ => speed(field.container.exec(&local)),
    });
    let rival = format!(
        "its SSH download ({}); no gateway has {}",
        figure(own),
        figure(plain)
    );
    let judgement = Goal::AtLeast(0.8).judge(proxied, own, &rival);
    guest_row("Download through egress (MB/s)", proxied, &judgement);
}
