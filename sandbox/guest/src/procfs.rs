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
        // The name, which is field 2, may hold anything. Fields 4, 6 and 14 to 17 are wanted.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        let parent = fields.nth(1)?.parse().ok()?;
        let session = fields.nth(1)?.parse().ok()?;
        let times = fields.skip(7).take(4).map(|it| it.parse::<u64>().ok());
        let ticks = times.sum::<Option<u64>>()?;
        Some(Self {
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
        let stat = Stat::parse(b"7 (a) 9 \xff) S 5 7 7 0 -1 0 0 0 0 0 1 20 300 4000 20 0").unwrap();
        assert_eq!((stat.parent, stat.session, stat.ticks), (5, 7, 4321));
    }
}
