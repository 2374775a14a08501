//! Commands, keystrokes and transfers.

use std::io::{Read, Write};
use std::thread::sleep;
use std::time::Duration;

use arq_tests::{Client, Cmd, Scratch};

use crate::field::{DIRECT, Field, GUEST, HOP, INSIDE};
use crate::report::{Goal, in_turn, quantile, row, time};

pub const BULK_BYTES: usize = 512 << 20;
const KEYSTROKES: usize = 300;

pub fn commands(field: &Field) {
    let run = |client: &Client| time(|| client.run("true").ok());
    let new = in_turn(31, |server| run(&field.clients[server]));
    let judgement = Goal::AtMost(0.25).judge(new[GUEST], new[INSIDE], "inside");
    row("`ssh h true`, new connection (ms)", new, &judgement);

    let connections = field.clients.each_ref().map(Client::share);
    let shared = in_turn(51, |server| run(&connections[server].client));
    let judgement = Goal::AtMost(1.1).judge(shared[GUEST], shared[INSIDE], "inside");
    row("The same, shared connection (ms)", shared, &judgement);
}

/// The milliseconds that each keystroke takes to come back.
pub fn keystrokes(client: &Client) -> Vec<f64> {
    let cat = client.tty().exec("stty raw -echo; printf .; exec cat");
    let (mut terminal, mut screen) = cat.spawn_unread();
    let mut keyboard = terminal.take_stdin();
    screen.read_exact(&mut [0]).unwrap();
    let press = |_| {
        sleep(Duration::from_millis(3));
        time(|| {
            keyboard.write_all(b"k").unwrap();
            screen.read_exact(&mut [0]).unwrap();
        })
    };
    (0..KEYSTROKES).map(press).collect()
}

pub fn echo(field: &Field) {
    let quiet = in_turn(3, |server| {
        quantile(&keystrokes(&field.clients[server]), 0.5)
    });
    let judgement = Goal::AtMost(0.7).judge(quiet[GUEST], quiet[HOP], "hop");
    row("Keystroke echo, median (ms)", quiet, &judgement);

    let busy = in_turn(3, |server| {
        let client = &field.clients[server];
        let flood = "'echo flowing >&2; exec cat /dev/zero' >/dev/null";
        let download = through_shell(client, flood).spawn();
        download.expect_stderr("flowing");
        let delays = keystrokes(client);
        // A program behind `docker exec` would outlive its connection.
        field.container.exec("pkill -x cat").run().ok();
        quantile(&delays, 0.99)
    });
    let judgement = Goal::AtMost(2.0).judge(busy[GUEST], busy[HOP], "hop");
    row("Echo beside a download, p99 (ms)", busy, &judgement);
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
    let show = |measure, speeds: [f64; 4]| {
        let rival = format!("hop ({:.2} of inside)", speeds[GUEST] / speeds[INSIDE]);
        let judgement = Goal::AtLeast(1.3).judge(speeds[GUEST], speeds[HOP], &rival);
        row(measure, speeds, &judgement);
    };
    let scp = |server: usize| {
        if server == DIRECT {
            return f64::NAN;
        }
        let target = format!("{}:/tmp/bulk", Client::HOST);
        let speed = speed(field.clients[server].program("scp").args([&file, &target]));
        field.container.exec("rm /tmp/bulk").run().ok();
        speed
    };
    show(
        "Download (MB/s)",
        in_turn(5, |server| download(&field.clients[server])),
    );
    show(
        "Upload (MB/s)",
        in_turn(5, |server| upload(&field.clients[server], &file)),
    );
    show("`scp` to a file (MB/s)", in_turn(5, scp));
}
