//! Peers that never log in keep no user out, and do no lasting harm.

use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use arq_tests::{eventually, peer};

use super::usage::Usage;
use super::{is_full, report, setup, size, timed};

const SILENT: u64 = 500;
/// The default of `max_logins_per_address`.
const FROM_ONE_ADDRESS: u64 = 128;

#[test(docker)]
fn user_gets_in_beside_silent_sockets_and_rubbish() {
    let gateway = setup().set("limits", "login_timeout = '10m'").start();
    let ssh = gateway.client.with(&["-b", "127.0.0.2"]);
    ssh.run("true").ok();
    let idle = Usage::with(0, &gateway);
    for addresses in [1, 4] {
        let mut strangers = peer("strangers.py")
            .args([gateway.address.port().into(), SILENT, addresses].map(|n| n.to_string()))
            .spawn();
        strangers.expect("noisy");
        let held = SILENT.min(addresses * FROM_ONE_ADDRESS);
        let are_held = || (held..=held + 1).contains(&gateway.metric("arq_logins_in_progress"));
        eventually("the silent sockets are held", are_held);
        let logins = size(3, 50);
        let log_in = |_| timed(|| assert_eq!(ssh.run("echo in").ok(), "in")).1;
        let slowest = (0..logins).map(log_in).max().unwrap();
        eventually("the silent sockets are still held", are_held);
        let memory = gateway.memory_kib();

        drop(strangers.take_stdin());
        let printed = strangers.wait().ok();
        let after = idle.regained_by(&gateway);
        report(format!(
            "{SILENT} silent sockets from {addresses} address(es), {held} of them held in {memory} \
             KiB, and {} connections of rubbish: the slowest of {logins} logins with a command took \
             {slowest:.0?}; from {idle} to {after}",
            printed.lines().last().unwrap()
        ));
        assert!(slowest < size(Duration::from_secs(20), Duration::from_secs(1)));
    }
}

#[test(docker)]
fn gateway_out_of_descriptors_keeps_its_sessions_and_recovers() {
    /// Long enough for the gateway to fail to read its key files three times.
    const SHORTAGE: Duration = Duration::from_secs(7);
    let gateway = setup().start();
    let ssh = &gateway.client;
    let mut session = ssh.exec("echo up; cat").spawn();
    session.expect("up");
    let before = Usage::with(1, &gateway);
    gateway.limit_descriptors(before.descriptors + 32);

    let connect = |_| TcpStream::connect(gateway.address).unwrap();
    let sockets: Vec<_> = (0..100).map(connect).collect();
    gateway.expect_warning("cannot accept a connection");
    let worked = gateway.processor_time();
    // The pause is the fault under test.
    thread::sleep(SHORTAGE);
    let work = gateway.processor_time() - worked;
    assert!(work < SHORTAGE / 10, "it spun for {work:?}");
    session.send("during\n");
    session.expect("during");

    drop(sockets);
    let ((), took) = timed(|| eventually("a user gets in", || ssh.run("echo in").text() == "in"));
    drop(session.take_stdin());
    assert_eq!(session.wait().ok(), "up\nduring");
    before.regained_by(&gateway);
    report(format!(
        "out of descriptors for {SHORTAGE:?}: {work:?} of processor time, the open session lived, \
         and a user was in {took:.0?} after the end"
    ));
    assert!(!is_full() || took < Duration::from_secs(1));
}
