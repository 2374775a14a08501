//! The files of the log. Every function here blocks on the disk.
//!
//! Lines are appended to `audit.jsonl`, which is rotated to `audit-MILLIS.jsonl`. Operators' tools
//! ship and copy those, so they are never rewritten. What pruning leaves of one becomes
//! `kept-MILLIS.ndjson`, a name that the tools' patterns do not match.

use std::fs::{self, File};
use std::io::{self, Read, Take, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::followers::{Follower, Followers};
use crate::audit::subject::Subject;
use crate::model::names::SandboxId;

const CURRENT: &str = "audit.jsonl";
/// The age at which the current file is rotated, so that `keep` reaches a quiet gateway's lines.
pub const MAX_FILE_AGE: Duration = Duration::from_secs(86_400);

pub struct LogFiles {
    dir: PathBuf,
    /// Locked for every change to the folder, so that a reader gets each line exactly once.
    followers: Mutex<Followers>,
    rotated: Notify,
}

/// A file of the log that is no longer appended to. Segments sort oldest first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    /// The `MILLIS` of its name.
    stamp: String,
    pub path: PathBuf,
    pub is_thinned: bool,
    pub size: u64,
    pub modified: SystemTime,
}

/// Every line up to one moment, oldest file first, whatever becomes of the files afterwards.
pub type Snapshot = Vec<Take<File>>;

impl LogFiles {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            followers: Mutex::default(),
            rotated: Notify::new(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns when the log has been rotated since the last call.
    pub async fn rotated(&self) {
        self.rotated.notified().await;
    }

    /// Appends a whole line, which the followers of its sandbox get even if that fails.
    pub fn append(
        &self,
        line: &[u8],
        sandbox: Option<SandboxId>,
        file_size: u64,
    ) -> io::Result<()> {
        let mut followers = self.followers.lock();
        let written = self.write(line, file_size);
        if let Some(sandbox) = sandbox {
            followers.publish(&sandbox, line);
        }
        written
    }

    fn write(&self, line: &[u8], file_size: u64) -> io::Result<()> {
        let mut file = self.open_current()?;
        let metadata = file.metadata()?;
        let Some(last) = metadata.len().checked_sub(1) else {
            return file.write_all(line);
        };
        let age = metadata.created().ok().and_then(|made| made.elapsed().ok());
        if age > Some(MAX_FILE_AGE) || metadata.len() + line.len() as u64 > file_size {
            self.rotate()?;
            return self.open_current()?.write_all(line);
        }
        // A line that a crash or a full disk tore stays apart from this one.
        let mut last_byte = [0];
        file.read_exact_at(&mut last_byte, last)?;
        if last_byte != *b"\n" {
            file.write_all(b"\n")?;
        }
        file.write_all(line)
    }

    /// It is opened for each line, so that the log follows an operator who moves or removes it.
    fn open_current(&self) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).append(true).create(true).mode(0o600);
        options.open(self.dir.join(CURRENT))
    }

    fn rotate(&self) -> io::Result<()> {
        let mut stamp = Timestamp::now().as_millisecond();
        while self.rotated_path(stamp).try_exists()? || self.thinned_path(stamp).try_exists()? {
            stamp += 1;
        }
        fs::rename(self.dir.join(CURRENT), self.rotated_path(stamp))?;
        self.rotated.notify_one();
        Ok(())
    }

    fn rotated_path(&self, stamp: i64) -> PathBuf {
        self.dir.join(format!("audit-{stamp}.jsonl"))
    }

    fn thinned_path(&self, stamp: impl std::fmt::Display) -> PathBuf {
        self.dir.join(format!("kept-{stamp}.ndjson"))
    }

    /// Oldest first.
    pub fn segments(&self) -> io::Result<Vec<Segment>> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            segments.extend(Segment::at(entry?.path())?);
        }
        segments.sort();
        Ok(segments)
    }

    pub fn remove(&self, segment: &Segment) -> io::Result<()> {
        // Freeing a large file is slow, so this handle puts it off until the lock is released.
        let _removed = File::open(&segment.path);
        let _unchanging = self.followers.lock();
        fs::remove_file(&segment.path)
    }

    /// Puts the file at `thinned` in the place of `first`, and of `second` if it holds both.
    /// A crash in between loses no line, though it may leave some of `second` twice.
    pub fn replace(
        &self,
        first: &Segment,
        second: Option<&Segment>,
        thinned: &Path,
    ) -> io::Result<Option<Segment>> {
        let path = self.thinned_path(&first.stamp);
        // Freeing a large file is slow, so these handles put it off until the lock is released.
        let _replaced = File::open(&first.path)?;
        let _removed = second.map(|it| File::open(&it.path)).transpose()?;
        let _unchanging = self.followers.lock();
        fs::rename(&first.path, &path)?;
        fs::rename(thinned, &path)?;
        if let Some(second) = second {
            fs::remove_file(&second.path)?;
        }
        Segment::at(path)
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let _unchanging = self.followers.lock();
        self.open_all()
    }

    /// A snapshot, and a follower that gets every later line about `subject`.
    pub fn follow(&self, subject: Subject) -> io::Result<(Snapshot, Follower)> {
        let mut followers = self.followers.lock();
        Ok((self.open_all()?, followers.add(subject)))
    }

    fn open_all(&self) -> io::Result<Snapshot> {
        let segments = self.segments()?.into_iter().map(|segment| segment.path);
        let mut snapshot = Vec::new();
        for path in segments.chain([self.dir.join(CURRENT)]) {
            match File::open(path) {
                Ok(file) => {
                    let length = file.metadata()?.len();
                    snapshot.push(file.take(length));
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(snapshot)
    }
}

impl Segment {
    /// `None` if the name is not that of a segment, or the file is gone.
    fn at(path: PathBuf) -> io::Result<Option<Self>> {
        let name = path
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default();
        let between = |start, end| Some(name.strip_prefix(start)?.strip_suffix(end)?.to_owned());
        let thinned = between("kept-", ".ndjson");
        let is_thinned = thinned.is_some();
        let Some(stamp) = thinned.or_else(|| between("audit-", ".jsonl")) else {
            return Ok(None);
        };
        let metadata = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        Ok(Some(Self {
            stamp,
            path,
            is_thinned,
            size: metadata.len(),
            modified: metadata.modified()?,
        }))
    }
}
