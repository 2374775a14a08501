//! Reads, writes and closes an open file, never reporting lost data as written.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::limits::MAX_DATA;
use super::status::{FAILURE, Status};

pub const READ: u32 = 1;
pub const WRITE: u32 = 2;
pub const APPEND: u32 = 4;
pub const CREATE: u32 = 8;
pub const TRUNCATE: u32 = 16;
pub const EXCLUSIVE: u32 = 32;

/// The magic numbers of file systems that find space at `write` and cannot fail at `close`.
const LOCAL_FILE_SYSTEMS: [u32; 7] = [
    0x0000_ef53, // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0x0102_1994, // tmpfs
    0x794c_7630, // overlayfs
];

pub struct OpenFile {
    pub file: File,
    append: bool,
    written: Cell<bool>,
    /// Repeated at close, for clients that do not look at the replies to pipelined writes.
    lost: Cell<Option<Errno>>,
}

impl OpenFile {
    pub fn open(path: &Path, flags: u32, mode: u32) -> io::Result<Self> {
        let has = |flag| flags & flag != 0;
        let mut how = match (has(READ), has(WRITE)) {
            (true, true) => OFlags::RDWR,
            (false, true) => OFlags::WRONLY,
            (_, false) => OFlags::RDONLY,
        };
        how.set(OFlags::APPEND, has(APPEND));
        how.set(OFlags::CREATE, has(CREATE));
        how.set(OFlags::TRUNC, has(TRUNCATE));
        how.set(OFlags::EXCL, has(EXCLUSIVE));
        how |= OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(Self {
            file: rustix::fs::open(path, how, Mode::from_raw_mode(mode & 0o7777))?.into(),
            append: has(APPEND),
            written: Cell::new(false),
            lost: Cell::new(None),
        })
    }

    pub fn write(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.written.set(true);
        let outcome = if self.append {
            (&self.file).write_all(data)
        } else {
            self.file.write_all_at(data, offset)
        };
        outcome.inspect_err(|error| {
            let errno = Errno::from_io_error(error);
            if let Some(Errno::NOSPC | Errno::DQUOT | Errno::FBIG | Errno::IO) = errno {
                self.lost.set(errno);
            }
        })
    }

    /// Copies `length` bytes, or up to the end if that is zero.
    pub fn copy_to(
        &self,
        offset: u64,
        length: u64,
        to: &Self,
        to_offset: u64,
    ) -> Result<(), Status> {
        let (source, target) = (self.file.metadata()?, to.file.metadata()?);
        // A file copied onto its own end would grow until the disk is full.
        if (source.dev(), source.ino()) == (target.dev(), target.ino()) {
            return Err(Status::new(FAILURE, "Source and target are the same file"));
        }
        let wanted = if length == 0 { u64::MAX } else { length };
        let mut buffer = vec![0; MAX_DATA];
        let mut done = 0;
        while done < wanted {
            let chunk = &mut buffer[..(wanted - done).min(MAX_DATA as u64) as usize];
            match self.file.read_at(chunk, offset.saturating_add(done))? {
                0 if length == 0 => break,
                0 => return Err(Status::END_OF_FILE),
                count => {
                    to.write(&chunk[..count], to_offset.saturating_add(done))?;
                    done += count as u64;
                }
            }
        }
        Ok(())
    }

    pub fn close(self) -> Result<(), Errno> {
        if let Some(errno) = self.lost.get() {
            return Err(errno);
        }
        // NFS and FUSE may report a full disk only at close(2), whose result safe Rust cannot
        // see. Syncing first brings out the same error.
        if !self.written.get() || self.is_local() {
            return Ok(());
        }
        match rustix::fs::fdatasync(&self.file) {
            // Devices and pipes have nothing to sync.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(()),
            outcome => outcome,
        }
    }

    fn is_local(&self) -> bool {
        rustix::fs::fstatfs(&self.file)
            .is_ok_and(|fs| LOCAL_FILE_SYSTEMS.contains(&(fs.f_type as u32)))
    }
}
