//! Memory stays flat however much passes and however late the other end starts to read.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

use arq_tests::{Cmd, Gateway};

use super::setup;

const GIB: u64 = 1 << 30;

fn bulk(gateway: &Gateway, command: &str) -> Cmd {
    let ssh = gateway.client.with(&["-c", "aes256-gcm@openssh.com"]);
    ssh.exec(command).deadline(Duration::from_secs(300))
}

#[track_caller]
fn assert_stayed_small(gateway: &Gateway) {
    let peak = gateway.peak_data_mib();
    assert!(peak <= 24, "the gateway held {peak} MiB");
}

#[test(docker)]
fn gibibyte_to_a_late_consumer_fits_in_24_mib() {
    let gateway = setup().start();
    let mut upload = bulk(&gateway, "sleep 5; wc -c").spawn();
    let (mut stdin, chunk) = (upload.take_stdin(), vec![0; 1 << 20]);
    let _ = (0..1024).try_for_each(|_| stdin.write_all(&chunk));
    drop(stdin);
    assert_eq!(upload.wait().ok(), GIB.to_string());
    assert_stayed_small(&gateway);
}

#[test(docker)]
fn gibibyte_to_a_late_reader_fits_in_24_mib() {
    let gateway = setup().start();
    let (mut download, mut stdout) = bulk(&gateway, "head -c 1G /dev/zero").spawn_unread();
    stdout.read_exact(&mut [0]).unwrap();
    thread::sleep(Duration::from_secs(5));
    let rest = io::copy(&mut stdout, &mut io::sink()).unwrap();
    download.wait().exits(0);
    assert_eq!(1 + rest, GIB);
    assert_stayed_small(&gateway);
}
