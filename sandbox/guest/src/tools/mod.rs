//! Takes the agents out of a profile's `tools` image, and tries them in a sandbox's.

mod trial;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use arq_wire::pod::{DONE, RUNTIME_DIR};
use arq_wire::tools::{COPY, FOLDERS, PROGRAMS};
use rustix::fs::{FlockOperation, flock};
use walkdir::WalkDir;

use crate::copy;

/// How long a copy is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    OnePod,
    /// It must be whole after a power cut too.
    Lasting,
}

/// `arq-guest copy-tools [lasting]`, in the `tools` image: makes [`COPY`] if there is none, and
/// prints [`DONE`].
pub fn copy(lifetime: Lifetime) -> io::Result<()> {
    if programs()?.is_empty() {
        return Err(io::Error::other(format!("it has no program in {PROGRAMS}")));
    }
    copy_once(&FOLDERS, Path::new(RUNTIME_DIR), lifetime)?;
    println!("{DONE}");
    Ok(())
}

/// `arq-guest try-tools`, in a sandbox's image: prints [`DONE`] if each of the programs runs there.
pub fn try_all() -> io::Result<()> {
    for program in programs()? {
        trial::run(&program).map_err(io::Error::other)?;
    }
    println!("{DONE}");
    Ok(())
}

fn programs() -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(PROGRAMS) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let paths = entries.map(|entry| Ok(entry?.path()));
    let mut programs = paths.collect::<io::Result<Vec<_>>>()?;
    programs.sort();
    Ok(programs)
}

/// A folder that the image lacks becomes an empty one, so that there is something to mount.
fn copy_once(folders: &[(&str, &str)], volume: &Path, lifetime: Lifetime) -> io::Result<()> {
    // The copy that a gateway began before it crashed may still be running.
    let lock = File::open(volume)?;
    flock(&lock, FlockOperation::LockExclusive)?;
    let whole = volume.join(COPY);
    if whole.try_exists()? {
        return Ok(());
    }
    let partial = volume.join("partial");
    if partial.try_exists()? {
        fs::remove_dir_all(&partial)?;
    }
    for (name, path) in folders {
        fs::create_dir_all(partial.join(name))?;
        if Path::new(path).try_exists()? {
            copy::tree(Path::new(path), &partial.join(name))?;
        }
    }
    if lifetime == Lifetime::Lasting {
        sync_files(&partial)?;
    }
    fs::rename(partial, whole)
}

/// One by one, as `syncfs` would wait for all that other containers have written too.
fn sync_files(folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_file() {
            File::open(entry.path())?.sync_all()?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_that_was_cut_short_is_made_again_and_a_whole_one_is_left_alone() {
        let image = tempfile::tempdir().unwrap();
        let volume = tempfile::tempdir().unwrap();
        let folders = [("a", image.path().to_str().unwrap()), ("b", "/no/such")];
        fs::create_dir_all(volume.path().join("partial/a")).unwrap();
        fs::write(volume.path().join("partial/a/file"), "fi").unwrap();

        for text in ["first", "second"] {
            fs::write(image.path().join("file"), text).unwrap();
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| copy_once(&folders, volume.path(), Lifetime::Lasting).unwrap());
                }
            });
            let whole = volume.path().join(COPY);
            assert_eq!(fs::read_to_string(whole.join("a/file")).unwrap(), "first");
            assert!(whole.join("b").is_dir());
        }
    }
}
