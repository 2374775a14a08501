//! What idle terminals and an idle guest cost.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use arq_tests::{Setup, docker, test_image};

use crate::field::{EXEC, Field, INSIDE, SOCKET};
use crate::report::{Goal, guest_row, row, verdict};

const TERMINALS: usize = 100;
/// How long to wait before measuring: the link is still pinged for a while after its last command.
const LAST_PINGS: Duration = Duration::from_secs(25);
/// How long the idle guest is watched, which is longer than any of the gateway's own timers.
const WATCH: Duration = Duration::from_secs(32);

/// The processes of a container whose names start with one of `names`, by their ids on this machine.
fn processes(container: &str, names: &[&str]) -> Vec<u32> {
    let table = docker(["top", container, "-eo", "pid,comm"]).run().ok();
    let wanted = |line: &str| {
        let (pid, name) = line.split_once(' ')?;
        let is_named = names.iter().any(|start| name.trim().starts_with(start));
        is_named.then(|| pid.parse().unwrap())
    };
    let found: Vec<_> = table.lines().filter_map(wanted).collect();
    assert!(!found.is_empty(), "no {names:?} in:\n{table}");
    found
}

/// The sum, over `pids`, of the number after `key` in a file of /proc.
fn total(pids: &[u32], file: &str, key: &str) -> f64 {
    let read = |pid| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).expect("run this as root");
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        let number = value.unwrap().split_whitespace().next();
        number.unwrap().parse::<f64>().unwrap()
    };
    pids.iter().map(read).sum()
}

fn mib(pids: &[u32]) -> f64 {
    total(pids, "smaps_rollup", "Pss:") / 1024.0
}

fn server_mib(field: &Field, server: usize) -> f64 {
    match server {
        SOCKET | EXEC => {
            let gateway = &field.gateways[server];
            let guest = processes(&gateway.instance().container("dev"), &["guest"]);
            gateway.memory_kib() as f64 / 1024.0 + mib(&guest)
        }
        INSIDE => mib(&processes(&field.container.name, &["sshd"])),
        _ => mib(&processes(&field.hop.name, &["sshd", "docker"])),
    }
}

pub fn run(field: &Field) {
    let each = std::array::from_fn(|server| {
        let open = |_| {
            let cat = field.clients[server].tty().exec("echo open; exec cat");
            let terminal = cat.spawn();
            terminal.expect("open");
            terminal
        };
        let before = server_mib(field, server);
        let terminals: Vec<_> = (0..TERMINALS).map(open).collect();
        let grown = server_mib(field, server) - before;
        field.clients[server].run("pkill -x cat").ok();
        drop(terminals);
        grown / TERMINALS as f64
    });
    let judgement = Goal::AtMost(0.05).judge(each[SOCKET], each[INSIDE], "inside");
    row("Memory for each idle terminal (MiB)", each, &judgement);

    let gateway = Setup::sandboxed(test_image()).start();
    gateway.client.run("true").ok();
    let guest = processes(&gateway.instance().container("dev"), &["guest"]);
    sleep(LAST_PINGS);
    let wakings = || total(&guest, "status", "voluntary_ctxt_switches:");
    let before = wakings();
    sleep(WATCH);
    let held = mib(&guest);
    let woken = wakings() - before;
    let judgement = format!("| at most 5{}", verdict(held <= 5.0));
    guest_row("Idle guest (MiB)", held, &judgement);
    let measure = format!("Its wake-ups in {} s", WATCH.as_secs());
    guest_row(&measure, woken, &format!("| none{}", verdict(woken == 0.0)));
}
