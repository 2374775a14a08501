//! Copies a tree that may be changing: modes, times, symbolic and hard links, and named pipes.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, seek};
use rustix::io::Errno;

/// Fills the folder `to`, passing over what fails with one of the errors in `excused`.
pub fn tree(from: &Path, to: &Path, excused: &[ErrorKind]) -> io::Result<()> {
    let judge = |path: &Path, outcome: io::Result<()>| match outcome {
        Err(error) if !excused.contains(&error.kind()) => {
            let path = path.strip_prefix(from).unwrap_or(path).display();
            Err(io::Error::other(format!("cannot copy {path}: {error}")))
        }
        _ => Ok(()),
    };
    let (mut linked, mut made) = (HashMap::new(), Vec::new());
    let mut unread = vec![(from.to_owned(), to.to_owned())];
    while let Some((from, to)) = unread.pop() {
        let entries = match fs::read_dir(&from) {
            Ok(entries) => entries,
            Err(error) => {
                judge(&from, Err(error))?;
                continue;
            }
        };
        for entry in entries {
            let entry = entry?;
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            let copied = entry.metadata().and_then(|about| {
                if !about.is_dir() {
                    return leaf(&from, &to, &about, &mut linked);
                }
                fs::create_dir(&to)?;
                unread.push((from.clone(), to.clone()));
                made.push((to, about));
                Ok(())
            });
            judge(&from, copied)?;
        }
    }
    // Last and deepest first, since a folder's own mode may forbid filling it.
    made.iter()
        .rev()
        .try_for_each(|(folder, about)| finish(folder, about))
}

fn leaf(
    from: &Path,
    to: &Path,
    about: &Metadata,
    linked: &mut HashMap<(u64, u64), PathBuf>,
) -> io::Result<()> {
    let (kind, inode) = (about.file_type(), (about.dev(), about.ino()));
    if let Some(first) = linked.get(&inode).filter(|_| about.nlink() > 1) {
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
        contents(source, File::create_new(to)?, about.len())?;
    } else {
        return Ok(());
    }
    if about.nlink() > 1 {
        linked.insert(inode, to.to_owned());
    }
    finish(to, about)
}

/// Holes stay holes.
fn contents(mut from: File, mut to: File, length: u64) -> io::Result<()> {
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

fn finish(path: &Path, about: &Metadata) -> io::Result<()> {
    if !about.is_symlink() {
        fs::set_permissions(path, about.permissions())?;
    }
    let time = Timespec {
        tv_sec: about.mtime(),
        tv_nsec: about.mtime_nsec(),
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
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let sparse = File::create(from.path().join("a")).unwrap();
        sparse.write_all_at(b"first", 0).unwrap();
        sparse.write_all_at(b"second", 8 << 20).unwrap();
        sparse.set_len(16 << 20).unwrap();
        fs::hard_link(from.path().join("a"), from.path().join("b")).unwrap();
        tree(from.path(), to.path(), &[]).unwrap();
        let copy = to.path().join("b");
        assert!(fs::read(&copy).unwrap() == fs::read(from.path().join("a")).unwrap());
        let about = fs::metadata(copy).unwrap();
        assert!(about.nlink() == 2 && about.blocks() < 1024, "{about:?}");
    }
}
