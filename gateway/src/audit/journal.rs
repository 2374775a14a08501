//! The files of the audit log: appends whole lines, and rotates.

use std::fs::{self, File};
use std::io::{self, Read, Take, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::retention;
use crate::config::AuditSettings;

const CURRENT: &str = "audit.jsonl";
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
/// So that `keep` also reaches the lines of a quiet gateway.
const MAX_FILE_AGE: Duration = Duration::from_secs(86_400);

pub struct Journal {
    dir: PathBuf,
    lost: u64,
    complained: Option<Instant>,
}

impl Journal {
    pub fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            lost: 0,
            complained: None,
        }
    }

    pub fn append(&mut self, line: &str, settings: &AuditSettings) -> io::Result<()> {
        let written = self.write(line, settings);
        match &written {
            Ok(()) if self.lost > 0 => {
                tracing::warn!(
                    lost = std::mem::take(&mut self.lost),
                    "the audit log is being written again"
                );
                self.complained = None;
            }
            Ok(()) => {}
            Err(error) => {
                self.lost += 1;
                if self
                    .complained
                    .is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY)
                {
                    self.complained = Some(Instant::now());
                    tracing::error!(%error, lost = self.lost, dir = %self.dir.display(), "cannot write the audit log");
                }
            }
        }
        written
    }

    /// Opened afresh each time, so that it follows an operator who moves or removes the file.
    fn write(&self, line: &str, settings: &AuditSettings) -> io::Result<()> {
        let open = || {
            File::options()
                .read(true)
                .append(true)
                .create(true)
                .mode(0o600)
                .open(self.dir.join(CURRENT))
        };
        let mut file = open()?;
        let metadata = file.metadata()?;
        let mut length = metadata.len();
        let is_old = metadata
            .created()
            .ok()
            .and_then(|made| made.elapsed().ok())
            .is_some_and(|age| age > MAX_FILE_AGE);
        if length > 0
            && (is_old
                || length + line.len() as u64 > settings.file_size.0.min(settings.max_size.0))
        {
            let names = (Timestamp::now().as_millisecond()..)
                .map(|time| self.dir.join(format!("audit-{time}.jsonl")));
            fs::rename(
                self.dir.join(CURRENT),
                names
                    .take(1000)
                    .find(|path| !path.exists())
                    .ok_or(io::ErrorKind::AlreadyExists)?,
            )?;
            self.prune(settings);
            (file, length) = (open()?, 0);
        }
        // A line that a crash or a full disk tore stays apart from this one.
        let mut last = [b'\n'];
        if length > 0 {
            file.read_exact_at(&mut last, length - 1)?;
        }
        file.write_all(
            if last == [b'\n'] {
                line.to_owned()
            } else {
                format!("\n{line}")
            }
            .as_bytes(),
        )
    }

    /// Oldest first.
    fn rotated(&self) -> Vec<PathBuf> {
        let is_ours = |name: &str| name.starts_with("audit-") && name.ends_with(".jsonl");
        let mut paths = retention::children(&self.dir);
        paths.retain(|path| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(is_ours)
        });
        paths
    }

    pub fn prune(&self, settings: &AuditSettings) {
        retention::prune(
            self.rotated(),
            settings.max_size.0.saturating_sub(settings.file_size.0),
            settings.keep.0,
        );
    }

    /// Every line so far, oldest first, whatever is appended or rotated afterwards.
    pub fn snapshot(&self) -> impl Iterator<Item = Take<File>> + Send + use<> {
        let open = |path: PathBuf| {
            File::open(path)
                .and_then(|file| Ok((file.metadata()?.len(), file)))
                .map(|(length, file)| file.take(length))
                .ok()
        };
        self.rotated()
            .into_iter()
            .filter_map(open)
            .chain(open(self.dir.join(CURRENT)))
    }
}
