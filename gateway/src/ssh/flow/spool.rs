//! Input that waits on disk because there is no room for it in memory.
//!
//! It lies in unlinked files of a few MiB. Each goes back to the disk and to the budget once the
//! last of it has been read, so a reader that stays behind is charged only for its backlog.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::budget::{Budget, Charge};
use crate::runtime::DiskQueue;

const SEGMENT_SIZE: u64 = 4 << 20;
const READ_SIZE: u64 = 256 << 10;
/// So that a channel's reads and writes can overlap.
const DISK_THREADS: usize = 2;

/// One user's space on disk, with a queue of its own for the I/O.
#[derive(Clone)]
pub struct Spool {
    dir: Arc<Path>,
    budget: Arc<Budget>,
    disk: DiskQueue,
}

/// One unlinked file.
struct Segment {
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    charge: Mutex<Charge>,
}

/// Bytes that lie in a [`Spool`].
#[derive(Clone)]
pub struct Extent {
    segment: Arc<Segment>,
    range: Range<u64>,
}

impl Spool {
    pub fn new(dir: Arc<Path>, budget: Arc<Budget>) -> Self {
        Self {
            dir,
            budget,
            disk: DiskQueue::new(DISK_THREADS),
        }
    }

    /// Stores `data`, right behind the extent that was written `last` if its file has room. `None`
    /// if the budget or the disk is full.
    pub async fn write(&self, last: Option<Extent>, data: &[u8]) -> Option<Extent> {
        let charge = self.budget.try_charge(data.len() as u64)?;
        let (segment, start) = match last.filter(|last| last.range.end < SEGMENT_SIZE) {
            Some(last) => (last.segment, last.range.end),
            None => (self.new_segment().await.ok()?, 0),
        };
        let range = start..start + data.len() as u64;
        let file = segment.file.clone()?;
        let data = data.to_vec();
        self.disk
            .run(move || file.write_all_at(&data, start))
            .await
            .ok()?;
        segment.charge.lock().absorb(charge);
        Some(Extent { segment, range })
    }

    /// Reads the first bytes of `extent`.
    pub async fn read(&self, extent: Extent) -> io::Result<Bytes> {
        let file = extent.segment.file.clone().ok_or(io::ErrorKind::NotFound)?;
        let start = extent.range.start;
        let length = extent.len().min(READ_SIZE) as usize;
        let reading = self.disk.run(move || {
            let mut data = vec![0; length];
            file.read_exact_at(&mut data, start)?;
            Ok(data.into())
        });
        reading.await
    }

    async fn new_segment(&self) -> io::Result<Arc<Segment>> {
        let dir = self.dir.clone();
        let file = self.disk.run(move || tempfile::tempfile_in(dir)).await?;
        Ok(Arc::new(Segment {
            file: Some(Arc::new(file)),
            charge: Mutex::new(self.budget.charge(0)),
        }))
    }
}

impl Extent {
    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Drops its first `bytes`.
    pub fn advance(&mut self, bytes: u64) {
        self.range.start += bytes;
    }

    /// Grows by `next`, if that lies right behind it, and says whether it did.
    pub fn extend(&mut self, next: &Self) -> bool {
        let is_adjacent =
            Arc::ptr_eq(&self.segment, &next.segment) && self.range.end == next.range.start;
        if is_adjacent {
            self.range.end = next.range.end;
        }
        is_adjacent
    }
}

impl Drop for Segment {
    /// Closing an unlinked file frees its blocks, which waits for the disk.
    fn drop(&mut self) {
        let file = self.file.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(file));
        }
    }
}
