//! What the container has used: processor time, memory and disk.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

/// The time of every process, with that of the children that it has reaped. Unlike a cgroup's
/// figure, this is there under every runtime.
pub fn cpu_ms() -> u64 {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let numbered = processes.filter(|entry| {
        entry
            .file_name()
            .as_encoded_bytes()
            .iter()
            .all(u8::is_ascii_digit)
    });
    let ticks: u64 = numbered
        .filter_map(|entry| ticks_in(&fs::read(entry.path().join("stat")).ok()?))
        .sum();
    ticks * 1000 / rustix::param::clock_ticks_per_second().max(1)
}

/// Fields 14 to 17 of proc_pid_stat(5). The second, the name, may hold anything.
fn ticks_in(stat: &[u8]) -> Option<u64> {
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    after_name
        .split_whitespace()
        .skip(11)
        .take(4)
        .map(|field| field.parse::<u64>().ok())
        .sum()
}

/// How many processes the kernel has killed at the container's memory limit.
pub fn oom_kills() -> u64 {
    let count_in = |file| {
        fs::read_to_string(file)
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    };
    count_in("/sys/fs/cgroup/memory.events")
        .or_else(|| count_in("/sys/fs/cgroup/memory/memory.oom_control"))
        .unwrap_or(0)
}

/// `arq-guest usage FOLDER...`: prints the bytes that each takes on disk, one a line.
pub fn print_disk_use(folders: &[&str]) -> io::Result<()> {
    for folder in folders {
        let (mut bytes, mut linked, mut unread) = (0, HashSet::new(), vec![PathBuf::from(folder)]);
        while let Some(folder) = unread.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else {
                    continue;
                };
                if found.is_dir() {
                    unread.push(entry.path());
                } else if found.nlink() > 1 && !linked.insert(found.ino()) {
                    continue;
                }
                bytes += found.blocks() * 512;
            }
        }
        println!("{bytes}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_shift_the_fields() {
        assert_eq!(
            super::ticks_in(b"7 (a) 9 \xff) S 1 7 7 0 -1 0 0 0 0 0 1 20 300 4000 20 0"),
            Some(4321)
        );
    }
}
