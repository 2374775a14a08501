//! Streams on one link do not hold each other up, and memory stays flat at both of its ends.

use std::fs::File;
use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use arq_tests::{Container, Setup};

use super::{daemon, setup};

#[test(docker)]
fn keystrokes_pass_beside_stalled_and_flooding_channels() {
    let gateway = setup().start();
    let ssh = &gateway.client;
    let mut terminal = ssh.tty().exec("stty raw -echo; echo ready; cat").spawn();
    terminal.expect("ready");

    let (_unread, mut stalled) = ssh.exec("cat /dev/zero").spawn_unread();
    stalled.read_exact(&mut [0]).unwrap();
    let zeros = File::open("/dev/zero").unwrap();
    let unconsumed = ssh
        .tty()
        .exec("stty raw -echo; echo up; sleep 600")
        .stdin(zeros)
        .spawn();
    unconsumed.expect("up");
    let (_flood, mut flood) = ssh.exec("cat /dev/zero").spawn_unread();
    flood.read_exact(&mut [0]).unwrap();
    let drain = thread::spawn(move || io::copy(&mut flood, &mut io::sink()));

    let type_key = |n| {
        let (key, start) = (format!("<{n}>"), Instant::now());
        terminal.send(&key);
        terminal.expect(&key);
        start.elapsed()
    };
    let mut delays: Vec<_> = (0..100).map(type_key).collect();
    assert!(!drain.is_finished(), "the flood ended early");
    delays.sort();
    // The median, as other tests compete for the processor.
    assert!(delays[50] < Duration::from_millis(250), "{delays:?}");
}

#[test(docker)]
fn gibibyte_each_way_with_a_late_reader_fits_in_24_mib() {
    const GIB: u64 = 1 << 30;
    let container = Container::start();
    let gateway = Setup::guest_in(&container).start();
    let ssh = gateway.client.with(&["-c", "aes256-gcm@openssh.com"]);
    let (mut echo, mut stdout) = ssh
        .exec("cat")
        .deadline(Duration::from_secs(300))
        .spawn_unread();
    let mut stdin = echo.take_stdin();
    thread::spawn(move || {
        let chunk = vec![0; 1 << 20];
        (0..GIB >> 20).try_for_each(|_| stdin.write_all(&chunk))
    });
    stdout.read_exact(&mut [0]).unwrap();
    // The pause is the fault under test: it stalls both directions.
    thread::sleep(Duration::from_secs(4));
    let rest = io::copy(&mut stdout, &mut io::sink()).unwrap();
    echo.wait().exits(0);
    assert_eq!(1 + rest, GIB);

    let peak = format!(
        "awk '/^VmHWM/ {{print $2}}' /proc/{}/status",
        daemon(&container)
    );
    let guest = container
        .exec(&peak)
        .run()
        .ok()
        .parse::<u64>()
        .unwrap()
        .div_ceil(1024);
    let gateway = gateway.peak_data_mib();
    assert!(
        guest.max(gateway) <= 24,
        "the guest held {guest} MiB, the gateway {gateway} MiB"
    );
}
