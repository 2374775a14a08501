//! Commands and connections that have ended leave no descriptor or task, and a bounded amount of memory.

use arq_tests::Gateway;

use super::crowd::Crowd;
use super::usage::{SLACK_KIB, Usage};
use super::{in_parallel, report, setup, size, timed};

/// The memory that russh keeps, until the connection ends, for each channel that the server closed
/// first. The gateway avoids that only with OpenSSH, which it can leave to close first.
const BYTES_FOR_A_CLOSED_CHANNEL: u64 = 4096;

/// Asserts that each of `count` operations leaves at most `bytes` of memory behind. `run(N)` does N
/// of them, and `connections` stay open throughout. A tenth as many warm the gateway up first.
#[track_caller]
fn assert_leaves_little(
    gateway: &Gateway,
    (count, what): (u64, &str),
    (connections, bytes): (u64, u64),
    mut run: impl FnMut(u64),
) {
    run(count / 10);
    let before = Usage::with(connections, gateway);
    let worked = gateway.processor_time();
    let ((), took) = timed(|| run(count));
    let work = (gateway.processor_time() - worked) / count as u32;
    let after = before.regained_by(gateway);
    let grown = after.memory_kib.saturating_sub(before.memory_kib);
    report(format!(
        "{count} {what}: {took:.1?}, with {work:.2?} of the gateway's processor time for each; \
         from {before} to {after}, which is {} bytes for each",
        grown * 1024 / count
    ));
    assert!(
        grown <= count * bytes / 1024 + SLACK_KIB,
        "from {before} to {after}"
    );
}

/// Makes the sandbox, and returns what the gateway holds with no connection.
fn idle(gateway: &Gateway) -> Usage {
    gateway.client.run("true").ok();
    Usage::with(0, gateway)
}

#[test(docker)]
fn commands_on_one_connection_leave_only_russhs_entries_until_it_ends() {
    let gateway = setup().start();
    let idle = idle(&gateway);
    let mut crowd = Crowd::new(&gateway);
    crowd.repeat("stay", 1);
    assert_leaves_little(
        &gateway,
        (size(300, 20_000), "commands on one asyncssh connection"),
        (1, BYTES_FOR_A_CLOSED_CHANNEL),
        |count| crowd.repeat("command", count),
    );
    let peak_kib = gateway.memory_kib();
    drop(crowd);
    let after = idle.regained_by(&gateway);

    // The allocator need not give freed memory back to the system, but it must use it again.
    let count = size(30, 4000);
    let mut crowd = Crowd::new(&gateway);
    crowd.repeat("stay", 1);
    crowd.repeat("command", count);
    let again = Usage::with(1, &gateway);
    report(format!(
        "that connection closed: from {idle} to {after}; after {count} commands on another, {again}"
    ));
    assert!(
        again.memory_kib <= peak_kib + SLACK_KIB,
        "from {peak_kib} KiB to {again}"
    );
}

#[test(docker)]
fn commands_on_one_openssh_connection_leave_little_behind() {
    let gateway = setup().start();
    let idle = idle(&gateway);
    let shared = gateway.client.share();
    let command = |n: u64| {
        let output = shared.client.run(&format!("echo {n}; exit {}", n % 7));
        assert_eq!(output.exits(n as i32 % 7).text(), n.to_string());
    };
    assert_leaves_little(
        &gateway,
        (size(60, 4000), "commands on one OpenSSH connection"),
        (1, 0),
        |count| in_parallel(0..count, command),
    );
    drop(shared);
    idle.regained_by(&gateway);
}

#[test(docker)]
fn connections_leave_nothing_behind() {
    let gateway = setup().start();
    let mut crowd = Crowd::new(&gateway);
    assert_leaves_little(
        &gateway,
        (size(60, 5000), "connections with one command"),
        (0, 0),
        |count| crowd.repeat("visit", count),
    );
}
