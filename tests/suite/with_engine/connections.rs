//! A connection's life: keepalives, the cap on channels, and shutdown.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use arq_tests::{Client, Cmd, Container, Key, Setup, Signal, assert_holds, eventually};

use super::setup;

#[test(docker)]
fn keepalives_drop_a_dead_peer() {
    let setup = setup().set("limits", "keepalive_interval = '1s'");
    let gateway = setup.set("limits", "keepalive_count = 3").start();
    let (ssh, sleep) = (&gateway.client, gateway.client.marked_sleep());
    let session = ssh.tty().exec(&sleep).spawn();
    eventually("the command runs", || ssh.is_running(&sleep));
    session.signal(Signal::STOP);
    eventually("its terminal is hung up", || !ssh.is_running(&sleep));
}

#[test(docker)]
fn quiet_session_outlives_every_deadline() {
    let gateway = setup()
        .set("limits", "keepalive_interval = '1s'")
        .set("limits", "keepalive_count = 3")
        .set("limits", "login_timeout = '5s'")
        .set("limits", "engine_timeout = '6s'")
        .start();
    assert_eq!(gateway.client.run("sleep 8; echo awake").ok(), "awake");
}

#[test(docker)]
fn download_gives_way_to_its_users_typing_and_stays_whole() {
    let gateway = setup().set("profiles.dev", "transport = 'guest'").start();
    let ssh = gateway.client.with(&["-c", "aes128-gcm@openssh.com"]);
    let mut terminal = ssh.tty().exec("echo up; cat").spawn();
    terminal.expect("up");
    /// 169 MB.
    const SOURCE: &str = "seq 20000000";
    let checksum = |source: &str| {
        Cmd::new("sh")
            .args(["-c", &format!("{source} | cksum")])
            .run()
            .ok()
    };
    let is_done = AtomicBool::new(false);
    let (sum, took) = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..6000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                terminal.send("x\n");
                thread::sleep(Duration::from_millis(10));
            }
        });
        let began = Instant::now();
        let sum = checksum(&format!("{} {} {SOURCE}", ssh.command_line(), Client::HOST));
        is_done.store(true, Ordering::Relaxed);
        (sum, began.elapsed())
    });
    assert_eq!(sum, checksum(SOURCE));
    // A slow machine takes longer by itself.
    assert!(took >= Duration::from_millis(800), "{took:?}");
}

#[test(docker)]
fn channels_are_capped_for_each_connection() {
    let gateway = setup().set("limits", "max_channels = 2").start();
    let shared = gateway.client.share();
    let mut open = [(); 2].map(|()| shared.client.exec("echo up; cat").spawn());
    open.iter().for_each(|channel| channel.expect("up"));
    shared.client.run("true").exits(255);
    gateway.client.run("true").ok();

    drop(open[0].take_stdin());
    open[0].wait().ok();
    eventually("there is room again", || {
        shared.client.run("true").code == Some(0)
    });
}

#[test(docker)]
fn users_share_of_channels_or_terminals_spans_connections_and_is_nobody_elses() {
    for limit in ["max_channels_per_user", "max_terminals_per_user"] {
        let bob = Key::ed25519();
        let setup = setup().user("bob", &bob.public());
        let gateway = setup.set("limits", &format!("{limit} = 2")).start();
        let ssh = gateway.client.tty().with(&["-o", "LogLevel=INFO"]);
        let open = [(); 2].map(|()| ssh.exec("echo up; cat").spawn());
        for session in &open {
            session.expect("up");
        }
        assert_holds(&ssh.run("true").stderr, &format!("arq: you are at {limit}"));
        ssh.key(&bob).run("true").ok();
        gateway.client.control("profiles").ok();
        drop(open);
        eventually("there is room again", || ssh.run("true").code == Some(0));
    }
}

#[test(docker)]
fn command_that_the_kernel_would_refuse_is_called_too_long() {
    let gateway = setup().start();
    // ssh joins its arguments, each of which is under the same limit.
    let run = |length| {
        gateway
            .client
            .exec(":")
            .args([0; 2].map(|_| "x".repeat(length)))
            .run()
    };
    run(65_000).ok();
    assert_holds(&run(70_000).arq_failure(), "the command is too long");
}

#[test(docker)]
fn finished_channels_do_not_count_against_the_cap() {
    let gateway = setup().set("limits", "max_channels = 2").start();
    let shared = gateway.client.share();
    for _ in 0..8 {
        shared.client.run("true").ok();
    }
}

#[test(docker)]
fn channels_that_leave_memory_behind_are_capped_for_each_connection() {
    let gateway = setup().set("limits", "max_spent_channels = 3").start();
    let shared = gateway.client.share();
    for _ in 0..3 {
        shared.client.exec("true").spawn().wait().ok();
    }
    shared.client.run("true").exits(255);
    gateway.expect_warning("max_spent_channels");
    gateway.client.run("true").ok();
}

#[test(docker)]
fn remote_forward_cannot_leave_memory_behind_without_end() {
    let setup = Setup::guest_in(Container::shared()).set("limits", "max_spent_channels = 3");
    let gateway = setup.start();
    let (web, socket) = (arq_tests::Web::start(), gateway.client.remote_dir() + "/s");
    let forward = format!("{socket}:127.0.0.1:{}", web.port());
    // The side that ends last closes first.
    let call = "(printf 'GET / HTTP/1.0\\r\\n\\r\\n'; sleep 1) | socat -t9 -";
    let calls = format!("for _ in $(seq 40); do {call} UNIX:{socket} >/dev/null; done");
    let output = gateway.client.with(&["-R", &forward]).run(&calls);
    assert_holds(&output.exits(255).stderr, "max_spent_channels");
}

#[test(docker)]
fn busy_connection_lets_openssh_close_first_and_leaves_no_more() {
    let setup = Setup::guest_in(Container::shared()).set("limits", "max_spent_channels = 280");
    let gateway = setup.start();
    let shared = gateway.client.share();
    for _ in 0..320 {
        assert_eq!(shared.client.exec("cat").feed("whole").ok(), "whole");
    }
}

#[test(docker)]
fn sigterm_tells_clients_why_and_exits_cleanly() {
    let mut gateway = setup().start();
    let mut idle = gateway.client.stay_connected();
    let mut busy = gateway
        .client
        .with(&["-o", "LogLevel=INFO"])
        .exec("echo up; cat")
        .spawn();
    busy.expect("up");
    gateway.terminate().exits(0);
    for client in [&mut idle, &mut busy] {
        let output = client.wait();
        assert_holds(&output.stderr, "shutting down");
        assert_ne!(output.code, Some(0), "{output:?}");
    }
}

#[test(docker)]
fn sigterm_hangs_up_terminals() {
    let (mut gateway, observer) = (setup().start(), setup().start());
    let sleep = gateway.client.marked_sleep();
    let _session = gateway.client.tty().exec(&sleep).spawn();
    eventually("the command runs", || observer.client.is_running(&sleep));
    gateway.terminate().exits(0);
    eventually("its terminal is hung up", || {
        !observer.client.is_running(&sleep)
    });
}

#[test(docker)]
fn sigterm_does_not_wait_past_its_deadline_for_a_frozen_client() {
    let mut gateway = setup().set("limits", "shutdown_timeout = '1s'").start();
    let (frozen, mut stdout) = gateway.client.exec("head -c 64M /dev/zero").spawn_unread();
    stdout.read_exact(&mut [0]).unwrap();
    frozen.signal(Signal::STOP);
    let began = Instant::now();
    gateway.terminate().exits(0);
    assert!(
        began.elapsed() < Duration::from_secs(10),
        "took {:?}",
        began.elapsed()
    );
}
