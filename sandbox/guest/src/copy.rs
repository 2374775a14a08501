//! Copies a tree that may be changing: modes, times, symbolic and hard links, and named pipes.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, seek};
use rustix::io::Errno;

/// The copy of each file with several names, by the device and inode of the original.
type HardLinks = HashMap<(u64, u64), PathBuf>;

/// Copies all that is in `from` into the folder `to`, but for what fails with an error in `ignored`.
pub fn tree(from: &Path, to: &Path, ignored: &[ErrorKind]) -> io::Result<()> {
    let check = |path: &Path, outcome: io::Result<()>| match outcome {
        Err(error) if !ignored.contains(&error.kind()) => {
            let path = path.strip_prefix(from).unwrap_or(path).display();
            Err(io::Error::other(format!("cannot copy {path}: {error}")))
        }
        _ => Ok(()),
    };
    let mut linked = HardLinks::new();
    let mut made = Vec::new();
    let mut unread = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = unread.pop() {
        let entries = match fs::read_dir(&from) {
            Ok(entries) => entries,
            Err(error) => {
                check(&from, Err(error))?;
                continue;
            }
        };
        for entry in entries {
            let entry = entry?;
            let from = entry.path();
            let to = to.join(entry.file_name());
            let copied = entry.metadata().and_then(|metadata| {
                if !metadata.is_dir() {
                    return copy_file(&from, &to, &metadata, &mut linked);
                }
                fs::create_dir(&to)?;
                unread.push((from.clone(), to.clone()));
                made.push((to, metadata));
                Ok(())
            });
            check(&from, copied)?;
        }
    }
    // Folders get their modes last, the deepest first, since a mode may forbid writing inside.
    for (folder, metadata) in made.iter().rev() {
        copy_mode_and_time(folder, metadata)?;
    }
    Ok(())
}

/// Copies anything but a folder. Sockets and devices are left out.
fn copy_file(
    from: &Path,
    to: &Path,
    metadata: &Metadata,
    linked: &mut HardLinks,
) -> io::Result<()> {
    let kind = metadata.file_type();
    let inode = (metadata.dev(), metadata.ino());
    if let Some(first) = linked.get(&inode).filter(|_| metadata.nlink() > 1) {
        return fs::hard_link(first, to);
    }
    if kind.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if kind.is_fifo() {
        rustix::fs::mknodat(CWD, to, FileType::Fifo, Mode::RUSR, 0)?;
    } else if kind.is_file() {
        // It may have become a link or a pipe since it was looked at, and may grow without end.
        let source = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(from)?;
        copy_contents(source, File::create_new(to)?, metadata.len())?;
    } else {
        return Ok(());
    }
    if metadata.nlink() > 1 {
        linked.insert(inode, to.to_owned());
    }
    copy_mode_and_time(to, metadata)
}

/// Copies the first `length` bytes, and leaves a hole wherever the original has one.
fn copy_contents(mut from: File, mut to: File, length: u64) -> io::Result<()> {
    let mut done = 0;
    while done < length {
        let start = match seek(&from, SeekFrom::Data(done)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        done = seek(&from, SeekFrom::Hole(start)).map_or(length, |hole| hole.min(length));
        if done <= start {
            break;
        }
        seek(&from, SeekFrom::Start(start))?;
        seek(&to, SeekFrom::Start(start))?;
        io::copy(&mut (&mut from).take(done - start), &mut to)?;
    }
    to.set_len(length)
}

fn copy_mode_and_time(path: &Path, metadata: &Metadata) -> io::Result<()> {
    if !metadata.is_symlink() {
        fs::set_permissions(path, metadata.permissions())?;
    }
    let time = Timespec {
        tv_sec: metadata.mtime(),
        tv_nsec: metadata.mtime_nsec(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(rustix::fs::utimensat(
        CWD,
        path,
        &times,
        AtFlags::SYMLINK_NOFOLLOW,
    )?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn holes_and_hard_links_take_no_more_room() {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        let sparse = File::create(from.path().join("a")).unwrap();
        sparse.write_all_at(b"first", 0).unwrap();
        sparse.write_all_at(b"second", 8 << 20).unwrap();
        sparse.set_len(16 << 20).unwrap();
        fs::hard_link(from.path().join("a"), from.path().join("b")).unwrap();
        tree(from.path(), to.path(), &[]).unwrap();
        let copy = to.path().join("b");
        assert!(fs::read(&copy).unwrap() == fs::read(from.path().join("a")).unwrap());
        let metadata = fs::metadata(copy).unwrap();
        assert!(
            metadata.nlink() == 2 && metadata.blocks() < 1024,
            "{metadata:?}"
        );
    }
}
