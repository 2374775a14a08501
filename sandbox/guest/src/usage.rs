//! What the container has used of processor time and memory.

use crate::procfs::{self, Stat};

/// The time of every process, with that of the children that it has reaped. Unlike a cgroup's
/// figure, this is there under every runtime.
pub fn cpu_ms() -> u64 {
    cpu_ms_of(procfs::pids())
}

/// The same without the guest, whose looking at the others is work too.
pub fn others_cpu_ms() -> u64 {
    let own = rustix::process::getpid().as_raw_pid();
    cpu_ms_of(procfs::pids().filter(|&pid| pid != own))
}

fn cpu_ms_of(pids: impl Iterator<Item = i32>) -> u64 {
    let ticks: u64 = pids.filter_map(Stat::of).map(|stat| stat.ticks).sum();
    ticks * 1000 / rustix::param::clock_ticks_per_second().max(1)
}

/// The resident memory of every process, without what is backed by files or shared.
pub fn memory() -> u64 {
    let own_pages = |pid| {
        let figures = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
        let mut pages = figures.split(' ').skip(1).map(|it| it.parse::<u64>().ok());
        pages.next()??.checked_sub(pages.next()??)
    };
    procfs::pids().filter_map(own_pages).sum::<u64>() * rustix::param::page_size() as u64
}
