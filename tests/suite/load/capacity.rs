//! Many terminals and many sandboxes all work, and cost in proportion to their number.

use std::time::Duration;

use arq_tests::{Client, Setup};

use super::crowd::Crowd;
use super::usage::{SLACK_KIB, Usage};
use super::{in_parallel, is_full, report, setup, size, timed};

/// A gateway on which one user may have all the sessions.
fn roomy() -> Setup {
    let limits = [
        "connections",
        "connections_per_user",
        "channels_per_user",
        "terminals_per_user",
    ];
    limits.iter().fold(setup(), |setup, limit| {
        setup.set("limits", &format!("max_{limit} = 11000"))
    })
}

/// The anonymous memory of the guest, which is a sandbox's first process.
fn guest_kib(ssh: &Client) -> u64 {
    let figure = ssh.run("awk '/^RssAnon/ {print $2}' /proc/1/status");
    figure.ok().parse().unwrap()
}

/// At the full size, asserts that the later things were not much slower to make than the first.
#[track_caller]
fn assert_steady(first: Duration, later: Duration) {
    assert!(
        !is_full() || later <= 3 * first,
        "each took {first:?} at first, and {later:?} later"
    );
}

#[test(docker)]
fn open_terminals_all_answer_and_cost_in_proportion() {
    let all: u64 = size(50, 1000);
    let tenth = all / 10;
    // A sandbox gets one pseudo-terminal for every 16 of its `pids`.
    let gateway = roomy().set("profiles.dev", "pids = 18000").start();
    let ssh = &gateway.client;
    let mut crowd = Crowd::new(&gateway);
    crowd.repeat("visit", 8);
    // The first terminals fit in memory that the start has freed, which would make a tenth look cheap.
    let first_ones: u64 = size(0, 100);
    let mut first_crowd = Crowd::new(&gateway);
    first_crowd.repeat("open", first_ones);
    let usage_with = |terminals| Usage::with(first_ones + terminals, &gateway);
    let guest_idle = guest_kib(ssh);
    let idle = usage_with(0);

    let mut grow = |from: u64, to: u64| {
        let ((), took) = timed(|| crowd.repeat("open", to - from));
        crowd.repeat("type", to);
        let guest = guest_kib(ssh).saturating_sub(guest_idle);
        let usage = usage_with(to);
        let each = took / (to - from) as u32;
        report(format!(
            "{to} terminals, each on its own connection: each opens in {each:.1?}, and costs the \
             gateway {} and the guest {} KiB; the gateway holds {usage}",
            idle.cost_of_each(to, usage),
            guest / to,
        ));
        (usage, guest, each)
    };
    let part = grow(0, tenth);
    let whole = grow(tenth, all);
    assert!(
        whole.1 <= 10 * part.1 + SLACK_KIB,
        "the guest grew by {} KiB, and then to {}",
        part.1,
        whole.1
    );
    assert_steady(part.2, whole.2);

    drop(crowd);
    let after = idle.regained_by(&gateway);
    arq_tests::eventually("every terminal's program has ended", || {
        ssh.run("pgrep -cx cat").text() == first_ones.to_string()
    });
    // Scaling up tenfold magnifies any error in the idle figures, so they are read again.
    let idle = idle.without_transient(usage_with(0));
    idle.assert_linear(part.0, whole.0, 10);

    // The allocator need not give freed memory back to the system, but it must use it again.
    let mut crowd = Crowd::new(&gateway);
    crowd.repeat("open", all);
    let first = whole.0;
    let again = usage_with(all);
    report(format!(
        "{all} terminals closed: from {idle} to {after}; with as many open again, {again}"
    ));
    assert!(
        again.memory_kib <= first.memory_kib * 5 / 4 + SLACK_KIB,
        "at first {first}, and then {again}"
    );
}

#[test(docker)]
fn sandboxes_and_their_sessions_all_run_and_cost_in_proportion() {
    let (few, all): (u64, u64) = size((3, 6), (30, 300));
    let sessions_in = |sandboxes: u64| sandboxes * 100 / 3;
    let setup = roomy().set("users.alice", "max_sandboxes = 301");
    let gateway = setup.start();
    let ssh = &gateway.client;
    let of = |number| ssh.login(&format!("dev.n{number}"));
    let median_login = || {
        let mut times = Vec::from_iter((0..size(1, 31)).map(|_| timed(|| ssh.run("true").ok()).1));
        times.sort();
        times[times.len() / 2]
    };
    let quiet = median_login();
    let idle = Usage::with(0, &gateway);

    let mut crowd = Crowd::new(&gateway);
    let mut grow = |from: u64, to: u64| {
        let ((), making) = timed(|| {
            in_parallel(from..to, |n| {
                of(n).run(&format!("echo {n} >own")).ok();
            });
        });
        let (sessions, added) = (sessions_in(to), sessions_in(to - from));
        let ((), opening) = timed(|| crowd.repeat("spread", added));
        crowd.repeat("greet", sessions);
        let (rows, listing) = timed(|| ssh.control("ls --json").json());
        let running = rows.as_array().unwrap().iter();
        let running = running.filter(|row| row["state"] == "running");
        assert_eq!(running.count() as u64, 1 + to, "{rows}");
        let usage = Usage::with(sessions, &gateway);
        let (making, opening) = (making / (to - from) as u32, opening / added as u32);
        let login = median_login();
        report(format!(
            "{to} sandboxes, made four at a time, with {sessions} sessions: a sandbox every \
             {making:.0?} and a session every {opening:.1?}; each session costs {}; ls takes \
             {listing:.0?}, and a login {login:.1?} against {quiet:.1?}; the gateway holds {usage}",
            idle.cost_of_each(sessions, usage),
        ));
        assert!(!is_full() || login <= 2 * quiet);
        (usage, making, opening)
    };
    let part = grow(0, few);
    let whole = grow(few, all);
    idle.assert_linear(part.0, whole.0, all / few);
    assert_steady(part.1, whole.1);
    assert_steady(part.2, whole.2);
    drop(crowd);
    in_parallel(0..all, |n| {
        assert_eq!(of(n).run("cat own").ok(), n.to_string())
    });

    let ((), took) = timed(|| {
        in_parallel(0..all, |n| {
            ssh.control(&format!("rm --force dev.n{n}")).ok();
        });
    });
    let after = idle.regained_by(&gateway);
    assert_eq!(gateway.instance().containers(&[]).len(), 1);
    assert_eq!(gateway.instance().volumes(&[]).len(), 3);
    report(format!(
        "{all} sandboxes removed in {took:.1?}: from {idle} to {after}"
    ));
}
