//! What a sandbox's files take on disk.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use arq_wire::pod::WORKSPACE;
use arq_wire::{Refusal, Reply};
use rustix::fs::{StatVfs, StatVfsMountFlags};
use tokio::io::AsyncReadExt;
use walkdir::WalkDir;

use crate::accounts::Account;
use crate::children::{Children, own_command};

const TMPFS_MAGIC: u32 = 0x0102_1994;
/// A file system with less than this counts as having no room left.
const LEAST_ROOM: u64 = 1 << 20;

/// The workspace, the home and a `/tmp` on disk, but for one that holds an earlier one or lies in it.
fn own_folders() -> Vec<PathBuf> {
    let is_in_memory = rustix::fs::statfs("/tmp").is_ok_and(|it| it.f_type as u32 == TMPFS_MAGIC);
    let tmp = (!is_in_memory).then(|| "/tmp".into());
    let mut folders = vec![PathBuf::from(WORKSPACE)];
    for next in [Account::own().home].into_iter().chain(tmp) {
        if !(folders.iter()).any(|it| next.starts_with(it) || it.starts_with(&next)) {
            folders.push(next);
        }
    }
    folders
}

/// One that gives no figures, or that is mounted only to be read, lacks nothing.
pub fn is_exhausted(disk: &StatVfs) -> bool {
    disk.f_blocks > 0
        && !disk.f_flag.contains(StatVfsMountFlags::RDONLY)
        && disk.f_bavail * disk.f_frsize < LEAST_ROOM
}

/// Answers [`Request::Disk`](arq_wire::Request::Disk).
pub async fn report(children: &Children, skipping: Option<Vec<String>>) -> Result<Reply, Refusal> {
    let disks = Vec::from_iter(own_folders().into_iter().flat_map(rustix::fs::statvfs));
    // A volume with a quota shows only its own use. The root shows that of the engine's whole disk.
    let root = rustix::fs::statvfs("/").ok();
    let filled = (disks.iter().chain(&root))
        .map(|it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize)
        .sum();
    let is_exhausted = disks.iter().any(is_exhausted);
    let mut figure = String::new();
    if let Some(skipping) = skipping {
        let mut command = own_command(&["own-usage"]);
        command.args(skipping);
        let (child, output) = children.spawn_reading(command)?;
        let _killed_on_drop = children.kill_on_drop(child.pid);
        output.take(32).read_to_string(&mut figure).await?;
    }
    let measured = figure.trim().parse().ok();
    Ok(Reply::Disk {
        filled,
        measured,
        is_exhausted,
    })
}

/// `arq-guest own-usage SKIPPED...`: prints the bytes of the workspace, the home and `/tmp` together.
pub fn print_own_use(skipping: &[&str]) -> io::Result<()> {
    let folders = own_folders().into_iter();
    let own = folders.filter(|folder| !skipping.iter().any(|it| folder == Path::new(it)));
    println!("{}", own.map(|it| disk_use(&it, skipping)).sum::<u64>());
    Ok(())
}

/// `arq-guest usage FOLDER...`: prints the bytes that each takes on disk, one a line.
pub fn print_disk_use(folders: &[&str]) -> io::Result<()> {
    for folder in folders {
        println!("{}", disk_use(Path::new(folder), &[]));
    }
    Ok(())
}

/// Counts a file with several names once, and passes over what cannot be read.
fn disk_use(folder: &Path, skipping: &[&str]) -> u64 {
    let mut counted = HashSet::new();
    let entries = WalkDir::new(folder).min_depth(1).into_iter();
    entries
        .filter_entry(|entry| !skipping.iter().any(|it| entry.path() == Path::new(it)))
        .flatten()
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
        let used = disk_use(dir.path(), &[]);
        assert!(
            (file..2 * file).contains(&used),
            "{used} for a file of {file}"
        );
        fs::remove_file(path("twin")).unwrap();
        assert!(disk_use(dir.path(), &[path("deep").to_str().unwrap()]) < file);
    }
}
