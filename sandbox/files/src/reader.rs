//! Reads files that may be changing, and says whether they did.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use crate::cursor::{Cursor, Use, loosen};
use crate::entry::{Entry, Extent, Kind, MAX_EXTENTS, Owner, Stat, Time};
use crate::scope::Scope;
use crate::{path, xattrs};

/// Longer than a tick of the kernel's clock, so that a later write cannot have the same ctime.
const CLOCK_TICK: Duration = Duration::from_millis(20);

/// Whether an error says that a path no longer leads to what was listed there.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NXIO)
    )
}

/// `None` for a socket or a device. A symbolic link is `name` in `parent`.
#[allow(clippy::unnecessary_cast)] // The fields' types differ among architectures.
pub fn stat_of(
    raw: &fs::Stat,
    volume: u32,
    parent: BorrowedFd<'_>,
    name: &[u8],
) -> io::Result<Option<Stat>> {
    let kind = match FileType::from_raw_mode(raw.st_mode) {
        FileType::Directory => Kind::Folder,
        FileType::RegularFile => Kind::File,
        FileType::Fifo => Kind::Fifo,
        FileType::Symlink => match fs::readlinkat(parent, name, Vec::new()) {
            Err(Errno::INVAL) => return Ok(None),
            target => Kind::Symlink(target?.into_bytes()),
        },
        _ => return Ok(None),
    };
    let time = |seconds, nanos| Time { seconds, nanos };
    Ok(Some(Stat {
        mode: raw.st_mode & 0o7777,
        owner: Some(Owner {
            uid: raw.st_uid,
            gid: raw.st_gid,
        }),
        size: if kind == Kind::File {
            raw.st_size as u64
        } else {
            0
        },
        mtime: time(raw.st_mtime as i64, raw.st_mtime_nsec as u32),
        ctime: time(raw.st_ctime as i64, raw.st_ctime_nsec as u32),
        volume,
        inode: raw.st_ino as u64,
        links: if kind == Kind::Folder {
            1
        } else {
            raw.st_nlink as u64
        },
        kind,
    }))
}

pub struct Reader<'a> {
    scope: &'a Scope,
    cursor: Cursor<'a>,
}

/// The bytes of an entry's extents. It gives exactly that many: zeros for any that cannot be read.
#[derive(Default)]
pub struct Data {
    file: Option<(File, fs::Stat)>,
    /// The last is next.
    unread: Vec<Extent>,
    failure: Option<io::Error>,
}

impl<'a> Reader<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self {
            scope,
            cursor: Cursor::new(scope, Use::Read),
        }
    }

    /// `None` if it is gone.
    pub fn open(&mut self, path: &[u8]) -> io::Result<Option<(Entry, Data)>> {
        match self.try_open(path) {
            Err(error) if is_gone(&error) => Ok(None),
            opened => opened,
        }
    }

    fn try_open(&mut self, path: &[u8]) -> io::Result<Option<(Entry, Data)>> {
        self.cursor.go_above(path, false)?;
        let (parent, name) = (self.cursor.here(), path::split(path).1);
        let mut raw = match self.scope.graft(path) {
            Some(_) => self.cursor.open_here(path)?.stat,
            None => fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?,
        };
        let (mut found, mut data) = (Vec::new(), Data::default());
        match FileType::from_raw_mode(raw.st_mode) {
            FileType::Directory => found = xattrs::read(self.cursor.open_here(path)?.as_fd())?,
            FileType::RegularFile => {
                let is_loosened = loosen(parent, name, &raw, 0o400);
                // It may have become a pipe since it was looked at.
                let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
                let file = File::from(fs::openat(parent, name, flags, Mode::empty())?);
                let read = xattrs::read(file.as_fd());
                match is_loosened {
                    true => fs::fchmod(&file, Mode::from_raw_mode(raw.st_mode))?,
                    false => outlast_tick(&raw),
                }
                (found, raw) = (read?, fs::fstat(&file)?);
                data.file = Some((file, raw));
            }
            _ => {}
        }
        let Some(stat) = stat_of(&raw, self.scope.volume_of(path), parent, name)? else {
            return Ok(None);
        };
        let mut entry = Entry::plain(stat);
        entry.xattrs = found;
        if let Some((file, _)) = &data.file
            && (raw.st_blocks as u64).saturating_mul(512) < entry.stat.size
        {
            entry.extents = extents_of(file, entry.stat.size)?;
        }
        data.unread = entry.extents.iter().rev().copied().collect();
        Ok(Some((entry, data)))
    }
}

/// Waits until a write would give the file another ctime than it has.
fn outlast_tick(raw: &fs::Stat) {
    let changed = UNIX_EPOCH + Duration::new(raw.st_ctime.max(0) as u64, raw.st_ctime_nsec as u32);
    if let Ok(age) = SystemTime::now().duration_since(changed) {
        std::thread::sleep(CLOCK_TICK.saturating_sub(age));
    }
}

fn extents_of(file: &File, size: u64) -> io::Result<Vec<Extent>> {
    let (mut extents, mut end) = (Vec::new(), 0);
    while end < size {
        let offset = match fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        let hole = fs::seek(file, SeekFrom::Hole(offset)).ok();
        let hole = hole.filter(|_| extents.len() + 1 < MAX_EXTENTS);
        end = hole.map_or(size, |hole| hole.min(size));
        if end <= offset {
            break;
        }
        let length = end - offset;
        extents.push(Extent { offset, length });
    }
    Ok(extents)
}

impl Data {
    /// Once all has been read: whether the file stayed as it was.
    pub fn finish(self) -> io::Result<bool> {
        let marks = |it: &fs::Stat| (it.st_ctime, it.st_ctime_nsec, it.st_size);
        match (self.failure, self.file) {
            (Some(error), _) => Err(error),
            (None, Some((file, before))) => Ok(marks(&fs::fstat(file)?) == marks(&before)),
            (None, None) => Ok(true),
        }
    }
}

impl Read for Data {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some((file, _)), Some(extent)) = (&self.file, self.unread.last_mut()) else {
            return Ok(0);
        };
        let wanted = extent.length.min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..wanted];
        let count = match file.read_at(buffer, extent.offset) {
            Ok(count @ 1..) => count,
            short => {
                self.failure = self.failure.take().or(short.err());
                buffer.fill(0);
                wanted
            }
        };
        extent.offset += count as u64;
        extent.length -= count as u64;
        self.unread.pop_if(|it| it.length == 0);
        Ok(count)
    }
}
