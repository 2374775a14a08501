//! What the container has used of processor time, memory and disk.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;

use walkdir::WalkDir;

use crate::procfs::{self, Stat};

/// The time of every process, with that of the children that it has reaped. Unlike a cgroup's
/// figure, this is there under every runtime.
pub fn cpu_ms() -> u64 {
    let processes = procfs::pids().filter_map(Stat::of);
    let ticks: u64 = processes.map(|stat| stat.ticks).sum();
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

/// `arq-guest usage FOLDER...`: prints the bytes that each takes on disk, one a line.
pub fn print_disk_use(folders: &[&str]) -> io::Result<()> {
    for folder in folders {
        println!("{}", disk_use(folder));
    }
    Ok(())
}

/// Counts a file with several names once, and passes over what cannot be read.
fn disk_use(folder: &str) -> u64 {
    let mut counted = HashSet::new();
    let entries = WalkDir::new(folder).min_depth(1).into_iter().flatten();
    entries
        .filter_map(|entry| entry.path().symlink_metadata().ok())
        .filter(|it| it.is_dir() || it.nlink() == 1 || counted.insert(it.ino()))
        .map(|it| it.blocks() * 512)
        .sum()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_hard_link_counts_once_and_a_symbolic_link_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
        fs::create_dir(path("deep")).unwrap();
        fs::write(path("deep/file"), vec![7; 1 << 20]).unwrap();
        fs::hard_link(path("deep/file"), path("twin")).unwrap();
        std::os::unix::fs::symlink("deep", path("link")).unwrap();
        let file = path("twin").metadata().unwrap().blocks() * 512;
        let used = disk_use(dir.path().to_str().unwrap());
        assert!(
            (file..2 * file).contains(&used),
            "{used} for a file of {file}"
        );
    }
}
