//! Input that waits in an unlinked file because its channel's memory is full.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use rustix::fs::{FallocateFlags, fallocate};

const READ_SIZE: u64 = 64 << 10;

/// The disk space that all spools share.
pub struct DiskBudget {
    dir: PathBuf,
    free: AtomicU64,
}

impl DiskBudget {
    pub fn new(dir: &Path, size: u64) -> Self {
        Self {
            dir: dir.to_owned(),
            free: AtomicU64::new(size),
        }
    }
}

pub struct Spool {
    space: Arc<DiskBudget>,
    file: Option<File>,
    written: u64,
    read: u64,
    /// How much of what was read has gone back to the disk and the space.
    released: u64,
}

impl Spool {
    pub fn new(space: Arc<DiskBudget>) -> Self {
        Self {
            space,
            file: None,
            written: 0,
            read: 0,
            released: 0,
        }
    }

    pub fn len(&self) -> u64 {
        self.written - self.read
    }

    /// False, with nothing taken, when the space or the disk is full.
    pub fn push(&mut self, data: &[u8]) -> bool {
        let length = data.len() as u64;
        if self
            .space
            .free
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(length))
            .is_err()
        {
            return false;
        }
        if self.file.is_none() {
            self.file = tempfile::tempfile_in(&self.space.dir).ok();
        }
        let stored = self
            .file
            .as_ref()
            .is_some_and(|file| file.write_all_at(data, self.written).is_ok());
        if stored {
            self.written += length;
        } else {
            self.space.free.fetch_add(length, Relaxed);
        }
        stored
    }

    pub fn pop(&mut self) -> io::Result<Option<Bytes>> {
        let Some(file) = self.file.as_ref().filter(|_| self.len() > 0) else {
            return Ok(None);
        };
        let mut data = vec![0; self.len().min(READ_SIZE) as usize];
        file.read_exact_at(&mut data, self.read)?;
        self.read += data.len() as u64;
        if self.len() == 0 {
            self.clear();
        } else if punch_hole(file, self.read) {
            self.space
                .free
                .fetch_add(self.read - self.released, Relaxed);
            self.released = self.read;
        }
        Ok(Some(data.into()))
    }

    pub fn clear(&mut self) {
        self.space
            .free
            .fetch_add(self.written - self.released, Relaxed);
        (self.file, self.written, self.read, self.released) = (None, 0, 0, 0);
    }
}

fn punch_hole(file: &File, length: u64) -> bool {
    fallocate(
        file,
        FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
        0,
        length,
    )
    .is_ok()
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_stays_behind_is_charged_only_for_its_backlog() {
        let dir = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(Arc::new(DiskBudget::new(dir.path(), 2 * READ_SIZE)));
        let piece = |n: u8| vec![n; READ_SIZE as usize];
        assert!(spool.push(&piece(0)));
        for n in 1..10 {
            assert!(spool.push(&piece(n)) && !spool.push(b"x"));
            assert!(spool.pop().unwrap().unwrap() == piece(n - 1));
        }
    }
}
