//! Prepares a service in a Pod, as the service's user: its user files, and the folder of its data.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arq_wire::pod::{RUNTIME_DIR, service_key};
use walkdir::WalkDir;

use crate::{copy, pod};

/// How often a running server's data is copied before the fork is given up.
const COPY_ATTEMPTS: usize = 8;
/// Longer than a tick of the kernel's clock, so that a later write cannot have the same time.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// `arq-guest furnish-service NAME RUN_AS DATA`, where DATA is empty if it keeps none.
///
/// The data lies in the workspace's volume, beside the folder that the sandbox sees.
pub fn prepare(name: &str, run_as: &str, data: &str) -> io::Result<()> {
    let key = service_key(name);
    let users = pod::image_users();
    let account = users.account(Some(run_as)).map_err(io::Error::other)?;
    let file = |kind: &str| Path::new(RUNTIME_DIR).join(format!("{key}-{kind}"));
    fs::write(file("passwd"), account.passwd.unwrap_or(users.passwd))?;
    fs::write(file("group"), account.group.unwrap_or(users.group))?;
    if data.is_empty() {
        return Ok(());
    }
    let filled = pod::fill_with(
        &format!("workspace/{key}"),
        0o700,
        |source, to| match source {
            Some(source) => copy_at_rest(source, to),
            None => copy::readable(Path::new(data), to),
        },
    );
    filled.map_err(|error| io::Error::other(format!("the data of the service {name}: {error}")))
}

/// Copies until nothing has changed meanwhile. A server can recover from its files as they were at
/// one moment, and not from a mixture of several.
fn copy_at_rest(from: &Path, to: &Path) -> io::Result<()> {
    for _ in 0..COPY_ATTEMPTS {
        let before = changes(from);
        std::thread::sleep(CLOCK_TICK);
        copy::tree(from, to)?;
        if changes(from) == before {
            return Ok(());
        }
        let mode = fs::metadata(to)?.permissions();
        fs::remove_dir_all(to)?;
        fs::create_dir(to)?;
        fs::set_permissions(to, mode)?;
    }
    Err(io::Error::other(
        "it kept changing while it was copied; stop the sandbox, and fork it again",
    ))
}

/// When each file last changed.
fn changes(folder: &Path) -> Vec<(PathBuf, i64, i64)> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    let changed = entries.flatten().filter_map(|entry| {
        let metadata = fs::symlink_metadata(entry.path()).ok()?;
        Some((entry.into_path(), metadata.ctime(), metadata.ctime_nsec()))
    });
    changed.collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn data_that_keeps_changing_is_never_copied_as_a_mixture() {
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let write = |count: u64| {
            for name in ["log", "table"] {
                fs::write(from.path().join("new"), count.to_string()).unwrap();
                fs::rename(from.path().join("new"), from.path().join(name)).unwrap();
            }
        };
        write(0);
        let is_done = AtomicBool::new(false);
        let busy = std::thread::scope(|scope| {
            scope.spawn(|| {
                (1..)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(write)
            });
            let copied = copy_at_rest(from.path(), to.path());
            is_done.store(true, Ordering::Relaxed);
            copied
        });
        let read = |to: &Path, name| -> u64 {
            fs::read_to_string(to.join(name)).unwrap().parse().unwrap()
        };
        match busy {
            // The writer was kept off the processor for a whole copy.
            Ok(()) => assert!(read(to.path(), "log") - read(to.path(), "table") <= 1),
            Err(error) => assert!(error.to_string().contains("kept changing"), "{error}"),
        }

        let quiet = tempfile::tempdir().unwrap();
        copy_at_rest(from.path(), quiet.path()).unwrap();
        assert_eq!(read(quiet.path(), "table"), read(from.path(), "table"));
    }
}
