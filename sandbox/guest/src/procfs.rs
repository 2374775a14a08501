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
    /// Whether it is in uninterruptible sleep, state D, which is nearly always a wait for the disk.
    pub waits_for_disk: bool,
    /// 0 if the parent is outside the container, as for PID 1 and the engine's execs.
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// Its processor time with that of the children that it has reaped, in clock ticks.
    pub ticks: u64,
}

impl Stat {
    /// `None` if the process has gone.
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    /// One for each thread of the process.
    pub fn of_threads(pid: i32) -> impl Iterator<Item = Self> {
        let threads = fs::read_dir(format!("/proc/{pid}/task"));
        let threads = threads.into_iter().flatten().flatten();
        threads.filter_map(|it| Self::parse(&fs::read(it.path().join("stat")).ok()?))
    }

    fn parse(stat: &[u8]) -> Option<Self> {
        // The name, which is field 2, may hold anything. Fields 3 to 6 and 14 to 17 are wanted.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let waits_for_disk = fields.next()? == "D";
        let parent = fields.next()?.parse().ok()?;
        let group = fields.next()?.parse().ok()?;
        let session = fields.next()?.parse().ok()?;
        let times = fields.skip(7).take(4).map(|it| it.parse::<u64>().ok());
        let ticks = times.sum::<Option<u64>>()?;
        Some(Self {
            waits_for_disk,
            parent,
            group,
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
        assert_eq!((stat.waits_for_disk, stat.group), (true, 6));
    }
}
