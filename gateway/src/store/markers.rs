//! What labels cannot hold about a sandbox: empty files named `state_dir/sandboxes/ID.MARKER`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::state_dir::{self, StateDir, unwritable};
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::runtime::DiskQueue;

const THREADS: usize = 4;

/// A fact about one sandbox. Its file is empty, so that a full disk can still take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Marker {
    /// The sandbox is half made or half removed. It holds nothing that anyone wrote and has not
    /// asked to delete, so it is never shown, and whoever finds it removes it.
    Tombstone,
    /// A program has run on its main terminal, so the next one resumes.
    HasRun,
    /// Its latest set-up failed, or could not run.
    SetupFailed,
    /// A backup holds it, and must not drop it until this is gone. The backup's process sets it.
    BackedUp,
    /// It has been stopped at its `disk`, and has not been found below that since.
    Full,
}

impl Marker {
    pub const ALL: [Self; 5] = [
        Self::Tombstone,
        Self::HasRun,
        Self::SetupFailed,
        Self::BackedUp,
        Self::Full,
    ];

    fn extension(self) -> &'static str {
        match self {
            Self::Tombstone => "unfinished",
            Self::HasRun => "ran",
            Self::SetupFailed => "setup-failed",
            Self::BackedUp => "backed-up",
            Self::Full => "full",
        }
    }
}

/// The markers on disk, with a copy in memory so that asking never waits.
pub struct MarkerStore {
    dir: PathBuf,
    disk: DiskQueue,
    present: Mutex<HashSet<(SandboxId, Marker)>>,
}

impl MarkerStore {
    /// Blocks on the disk.
    pub fn open(state: &StateDir) -> io::Result<Self> {
        let dir = state.path().join("sandboxes");
        state_dir::make_private_dir(&dir)?;
        let mut present = HashSet::new();
        for file in fs::read_dir(&dir)? {
            present.extend(file?.file_name().to_str().and_then(parse_file_name));
        }
        Ok(Self {
            dir,
            disk: DiskQueue::new(THREADS),
            present: Mutex::new(present),
        })
    }

    pub fn has(&self, id: &SandboxId, marker: Marker) -> bool {
        self.present.lock().contains(&(id.clone(), marker))
    }

    /// The sandboxes that have `marker`.
    pub fn all_with(&self, marker: Marker) -> Vec<SandboxId> {
        let present = self.present.lock();
        let marked = present.iter().filter(|(_, other)| *other == marker);
        marked.map(|(id, _)| id.clone()).collect()
    }

    /// Returns once the marker would outlast a power cut.
    pub async fn set(&self, id: &SandboxId, marker: Marker) -> Result<(), Error> {
        if self.has(id, marker) {
            return Ok(());
        }
        // Also if the disk has no room for it, or the owner could never get in to make some.
        if marker == Marker::Full {
            self.present.lock().insert((id.clone(), marker));
        }
        let path = self.path(id, marker);
        let writing = self.disk.run(move || {
            File::create(&path)?;
            // A tombstone that stayed after a reported failure would delete files at the next start.
            sync_dir_of(&path).inspect_err(|_| {
                let _ = fs::remove_file(&path);
            })
        });
        writing.await.map_err(unwritable)?;
        self.present.lock().insert((id.clone(), marker));
        Ok(())
    }

    /// Returns once no power cut could bring the marker back.
    pub async fn clear(&self, id: &SandboxId, marker: Marker) -> Result<(), Error> {
        if !self.has(id, marker) && marker != Marker::BackedUp {
            return Ok(());
        }
        let path = self.path(id, marker);
        let removing = self.disk.run(move || match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync_dir_of(&path)),
        });
        removing.await.map_err(unwritable)?;
        self.present.lock().remove(&(id.clone(), marker));
        Ok(())
    }

    fn path(&self, id: &SandboxId, marker: Marker) -> PathBuf {
        self.dir.join(format!("{id}.{}", marker.extension()))
    }
}

fn parse_file_name(name: &str) -> Option<(SandboxId, Marker)> {
    let (id, extension) = name.split_once('.')?;
    let marker = Marker::ALL
        .into_iter()
        .find(|marker| marker.extension() == extension)?;
    Some((id.parse().ok()?, marker))
}

fn sync_dir_of(path: &Path) -> io::Result<()> {
    File::open(state_dir::dir_of(path))?.sync_all()
}
