//! Commands, keystrokes and transfers.

use std::io::{BufRead, BufReader, Write};
use std::thread::sleep;
use std::time::Duration;

use arq_tests::{Client, Cmd, Scratch, remote_port, unique};

use crate::field::{ECHO, EXEC, Field, HOP, INSIDE, SOCKET};
use crate::report::Goal::{AtLeast, AtMost};
use crate::report::{compare, quantile, time};

pub const BULK_BYTES: usize = 512 << 20;
const KEYSTROKES: usize = 300;
const TRANSFERS: usize = 5;
const SMALL_FILES: usize = 20_000;

pub fn commands(field: &Field) {
    let run = |client: &Client| time(|| client.run("true").ok());
    let new = |server: usize| run(&field.clients[server]);
    compare(
        "`ssh h true`, new connection (ms)",
        Some(AtMost(0.15)),
        31,
        new,
    );
    let connections = field.clients.each_ref().map(Client::share);
    let shared = |server: usize| run(&connections[server].client);
    compare(
        "The same, shared connection (ms)",
        Some(AtMost(1.0)),
        51,
        shared,
    );
    compare("Starting `ssh` alone, with `-G` (ms)", None, 31, |server| {
        time(|| field.clients[server].with(&["-G"]).shell().run().ok())
    });
}

/// The milliseconds that each keystroke takes to come back.
pub fn keystrokes(client: &Client) -> Vec<f64> {
    keystrokes_in(client.tty().exec(ECHO))
}

/// `session` runs [`ECHO`].
fn keystrokes_in(session: Cmd) -> Vec<f64> {
    let (mut terminal, screen) = session.spawn_unread();
    let mut screen = BufReader::new(screen);
    let mut keyboard = terminal.take_stdin();
    let mut await_byte = |byte| assert!(screen.skip_until(byte).unwrap() > 0);
    b"READY".iter().for_each(|byte| await_byte(*byte));
    let press = |_| {
        sleep(Duration::from_millis(3));
        time(|| {
            // No escape sequence holds this.
            keyboard.write_all(b"_").unwrap();
            await_byte(b'_');
        })
    };
    (0..KEYSTROKES).map(press).collect()
}

pub fn echo(field: &Field) {
    let plain = |server: usize| quantile(&keystrokes(&field.clients[server]), 0.5);
    compare("Keystroke echo (ms)", Some(AtMost(1.2)), 5, plain);
    let relayed = |server: usize| {
        if server != INSIDE {
            return plain(server);
        }
        let relay = "printf READY; exec socat - EXEC:cat,pty,raw,echo=0";
        quantile(&keystrokes_in(field.clients[server].exec(relay)), 0.5)
    };
    compare(
        "The same, with `socat` between inside and its terminal (ms)",
        None,
        5,
        relayed,
    );
    let recorded = |server: usize| {
        if ![SOCKET, EXEC].contains(&server) {
            return plain(server);
        }
        let agent = field.clients[server].login("agent");
        let delays = keystrokes_in(agent.tty().shell());
        agent.control("stop --force agent").ok();
        quantile(&delays, 0.5)
    };
    compare(
        "The same, in an agent's recorded terminal (ms)",
        Some(AtMost(1.2)),
        5,
        recorded,
    );
    compare(
        "Echo beside a download, which the gateway slows, p99 (ms)",
        Some(AtMost(1.0)),
        5,
        |server| {
            let client = &field.clients[server];
            let flood = "'echo flowing >&2; exec cat /dev/zero' >/dev/null";
            let download = through_shell(client, flood).spawn();
            download.expect_stderr("flowing");
            let delays = keystrokes(client);
            // A program behind `docker exec` would outlive its connection.
            client.run("pkill -x cat").ok();
            quantile(&delays, 0.99)
        },
    );
}

/// `ssh` with a shell's redirections, so that no byte passes through this program.
fn through_shell(client: &Client, rest: &str) -> Cmd {
    let line = format!("exec {} {} {rest}", client.command_line(), Client::HOST);
    Cmd::new("sh").args(["-c", &line])
}

/// The speed in MB/s of a command that moves [`BULK_BYTES`].
pub fn speed(command: Cmd) -> f64 {
    BULK_BYTES as f64 / 1000.0 / time(|| command.run().ok())
}

pub fn download(client: &Client) -> f64 {
    let zeros = format!(
        "dd if=/dev/zero bs=1M count={} status=none",
        BULK_BYTES >> 20
    );
    speed(through_shell(client, &format!("'{zeros}' >/dev/null")))
}

/// Sends a file of [`BULK_BYTES`].
pub fn upload(client: &Client, file: &str) -> f64 {
    speed(through_shell(client, &format!("'cat >/dev/null' <{file}")))
}

pub fn bulk(field: &Field) {
    let dir = Scratch::default();
    let file = dir.write("bulk", vec![7; BULK_BYTES]);
    let clients = &field.clients;
    compare("Download (MB/s)", Some(AtLeast(1.3)), TRANSFERS, |server| {
        download(&clients[server])
    });
    compare("Upload (MB/s)", Some(AtLeast(1.2)), TRANSFERS, |server| {
        upload(&clients[server], &file)
    });
    compare(
        "Download, the client's default cipher (MB/s)",
        Some(AtLeast(1.1)),
        TRANSFERS,
        |server| download(&field.untuned[server]),
    );
    compare(
        "`scp` to a file (MB/s)",
        Some(AtLeast(1.3)),
        TRANSFERS,
        |server| {
            let target = format!("{}:/workspace/bulk", Client::HOST);
            let speed = speed(clients[server].program("scp").args([&file, &target]));
            clients[server].run("rm /workspace/bulk").ok();
            speed
        },
    );
    compare(
        "Download through `-W`, as for `-L` (MB/s)",
        None,
        TRANSFERS,
        |server| match server {
            HOP => f64::NAN,
            _ => forwarded(&clients[server]),
        },
    );
    for number in 0..SMALL_FILES {
        dir.write(&format!("small/{}/{number}", number / 100), [7; 1000]);
    }
    compare("`rsync` of 20,000 small files (s)", None, 3, |server| {
        let client = &clients[server];
        // Nothing is removed meanwhile, since ext4 is slow to make files among freshly freed inodes.
        let target = format!("{}:/workspace/{}", Client::HOST, unique());
        let words = [
            "-a",
            "-e",
            &client.command_line(),
            &dir.path("small"),
            &target,
        ];
        let taken = time(|| Cmd::new("rsync").args(words).run().ok());
        client.run("sync").ok();
        taken / 1000.0
    });
}

/// The speed of a download from a port beside the server.
fn forwarded(client: &Client) -> f64 {
    let port = remote_port();
    let serve = format!(
        "socat -d -d -u -b 1048576 OPEN:/dev/zero,readbytes={BULK_BYTES} TCP-LISTEN:{port},bind=127.0.0.1"
    );
    let server = client.exec(&serve).spawn();
    server.expect_stderr("listening on");
    speed(through_shell(
        client,
        &format!("-W 127.0.0.1:{port} </dev/null >/dev/null"),
    ))
}
