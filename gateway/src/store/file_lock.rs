//! A `flock` that ends when its owner drops it.
//!
//! Closing the file is not enough: a child process that another thread is starting has a copy of the
//! descriptor until its `exec`, and the lock lasts as long as any copy.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

pub struct FileLock(File);

impl FileLock {
    /// Blocks for as long as anyone has the exclusive lock.
    pub fn shared(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        file.lock_shared()?;
        Ok(Self(file))
    }

    /// `None` if anyone has either lock.
    pub fn try_exclusive(path: &Path) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_descriptor_does_not_keep_the_lock() {
        let dir = tempfile::tempdir().unwrap();
        let is_free = || FileLock::try_exclusive(dir.path()).unwrap().is_some();
        let lock = FileLock::shared(dir.path()).unwrap();
        let _copy = lock.0.try_clone().unwrap();
        assert!(!is_free());
        drop(lock);
        assert!(is_free());
    }
}
