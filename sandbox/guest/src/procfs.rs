//! Reads the container's processes and mounts from /proc.

use std::path::PathBuf;
use std::{fs, io};

/// The ids of all processes, or none if /proc cannot be read.
pub fn pids() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The id that the kernel gave out last, which changes whenever a process or thread is made.
pub fn last_pid() -> Option<i32> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_whitespace().last()?.parse().ok()
}

/// Whether any thread of the process does. A wait for FUSE, through which rootless engines serve
/// images, is an ordinary sleep and is known by the kernel function that it is in.
pub fn waits_for_disk(pid: i32) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    threads.into_iter().flatten().flatten().any(|thread| {
        let read = |name| fs::read(thread.path().join(name)).unwrap_or_default();
        Stat::parse(&read("stat")).is_some_and(|it| it.is_uninterruptible)
            || read("wchan") == b"request_wait_answer"
    })
}

pub fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    Ok(mount_points_in(&String::from_utf8_lossy(&table)))
}

/// The fifth field of each line of proc_pid_mountinfo(5).
fn mount_points_in(table: &str) -> Vec<PathBuf> {
    let unescape = |field: &str| {
        field
            .replace(r"\040", " ")
            .replace(r"\011", "\t")
            .replace(r"\012", "\n")
            .replace(r"\134", r"\")
    };
    let fields = table.lines().filter_map(|line| line.split(' ').nth(4));
    fields.map(|field| unescape(field).into()).collect()
}

/// The parts of proc_pid_stat(5) that the guest uses.
#[derive(Debug, PartialEq)]
pub struct Stat {
    /// State D, which is nearly always a wait for the disk.
    pub is_uninterruptible: bool,
    /// 0 if the parent is outside the container, as for PID 1 and the engine's execs.
    pub parent: i32,
    pub session: i32,
    /// Its processor time with that of the children that it has reaped, in clock ticks.
    pub ticks: u64,
}

impl Stat {
    /// `None` if the process has gone.
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(stat: &[u8]) -> Option<Self> {
        // The name, which is field 2, may hold anything. Fields 3, 4, 6 and 14 to 17 are wanted.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let is_uninterruptible = fields.next()? == "D";
        let parent = fields.next()?.parse().ok()?;
        let session = fields.nth(1)?.parse().ok()?;
        let times = fields.skip(7).take(4).map(|it| it.parse::<u64>().ok());
        let ticks = times.sum::<Option<u64>>()?;
        Some(Self {
            is_uninterruptible,
            parent,
            session,
            ticks,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_and_backslashes() {
        let table = r"36 35 98:0 /from /workspace/a\040b\134040 rw - ext4 /dev/sda rw";
        assert_eq!(
            mount_points_in(table),
            [PathBuf::from(r"/workspace/a b\040")]
        );
    }

    #[test]
    fn a_name_cannot_shift_the_fields() {
        let stat = Stat::parse(b"7 (a) 9 \xff) D 5 6 7 0 -1 0 0 0 0 0 1 20 300 4000 20 0").unwrap();
        assert_eq!((stat.parent, stat.session, stat.ticks), (5, 7, 4321));
        assert!(stat.is_uninterruptible);
    }
}
