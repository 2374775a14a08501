//! Slow readers and slow consumers. The pauses here are the fault under test, not a wait for it.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use arq_tests::{Client, Signal, at_once, eventually};

on_every_target!(
    stalled_reader_still_gets_the_tail,
    echo_to_a_stalled_reader_resumes,
    stalled_upload_does_not_block_other_channels,
    stalled_download_does_not_block_other_channels,
    channels_of_one_connection_run_at_once_and_stay_apart,
    abandoned_channel_leaves_the_connection_usable,
);

const MIB: usize = 1 << 20;

fn drain(mut stream: impl Read) -> usize {
    io::copy(&mut stream, &mut io::sink()).unwrap() as usize
}

fn stalled_reader_still_gets_the_tail(ssh: &Client) {
    // The tail is at risk when the command ends with the buffers on the way just about full.
    at_once(12, |step| {
        let len = 1_100_000 + step * 430_000;
        let (mut process, mut stdout) =
            ssh.exec(&format!("head -c {len} /dev/zero")).spawn_unread();
        stdout.read_exact(&mut [0]).unwrap();
        thread::sleep(Duration::from_secs(7));
        assert_eq!(1 + drain(stdout), len);
        process.wait().exits(0);
    });
}

fn echo_to_a_stalled_reader_resumes(ssh: &Client) {
    let (mut process, stdout) = ssh.exec("cat").spawn_unread();
    let mut stdin = process.take_stdin();
    let writer = thread::spawn(move || stdin.write_all(&vec![0; 96 * MIB]));
    thread::sleep(Duration::from_secs(3));
    assert_eq!(drain(stdout), 96 * MIB);
    writer.join().unwrap().unwrap();
    process.wait().exits(0);
}

fn stalled_upload_does_not_block_other_channels(ssh: &Client) {
    let shared = ssh.share();
    let ssh = &shared.client;
    let gate = format!("{}/open", ssh.remote_dir());
    let consumer = format!("echo waiting; until [ -e {gate} ]; do sleep 0.2; done; wc -c");
    let mut stalled = ssh.exec(&consumer).spawn();
    stalled.expect("waiting");
    let mut stdin = stalled.take_stdin();
    let sent = Arc::new(AtomicUsize::new(0));
    let progress = sent.clone();
    let writer = thread::spawn(move || {
        for _ in 0..128 {
            stdin.write_all(&vec![0; MIB]).unwrap();
            progress.fetch_add(1, Ordering::SeqCst);
        }
    });
    eventually("the upload stalls", || {
        let before = sent.load(Ordering::SeqCst);
        thread::sleep(Duration::from_secs(1));
        sent.load(Ordering::SeqCst) == before
    });
    assert!(
        !writer.is_finished(),
        "the server took 128 MiB that nothing reads"
    );

    assert_eq!(ssh.run("echo beside").ok(), "beside");
    assert_eq!(
        ssh.exec("wc -c").feed(vec![0; 40 * MIB]).ok(),
        (40 * MIB).to_string()
    );

    ssh.run(&format!("touch {gate}")).ok();
    assert_eq!(stalled.wait().ok(), format!("waiting\n{}", 128 * MIB));
}

fn stalled_download_does_not_block_other_channels(ssh: &Client) {
    let shared = ssh.share();
    let download = "head -c 16M /dev/zero";
    let (mut stalled, mut stdout) = shared.client.exec(download).spawn_unread();
    stdout.read_exact(&mut [0]).unwrap();
    assert_eq!(shared.client.run(download).exits(0).stdout.len(), 16 * MIB);
    assert_eq!(1 + drain(stdout), 16 * MIB);
    stalled.wait().exits(0);
}

fn channels_of_one_connection_run_at_once_and_stay_apart(ssh: &Client) {
    let shared = ssh.share();
    let open = |i| {
        shared
            .client
            .exec(&format!("echo up; cat; exit {i}"))
            .spawn()
    };
    let mut channels: Vec<_> = (0..24).map(open).collect();
    for (i, channel) in channels.iter_mut().enumerate() {
        channel.expect("up");
        channel.send(format!("for {i}"));
    }
    for (i, channel) in channels.iter_mut().enumerate().rev() {
        drop(channel.take_stdin());
        assert_eq!(
            channel.wait().exits(i as i32).text(),
            format!("up\nfor {i}")
        );
    }
}

fn abandoned_channel_leaves_the_connection_usable(ssh: &Client) {
    let shared = ssh.share();
    let (flood, mut stdout) = shared.client.exec("head -c 64M /dev/zero").spawn_unread();
    stdout.read_exact(&mut [0; 4096]).unwrap();
    flood.signal(Signal::KILL);
    drop(stdout);
    assert_eq!(shared.client.run("echo usable").ok(), "usable");
}
