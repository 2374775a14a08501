//! What labels cannot hold about a sandbox, in `state_dir/sandboxes`, by its id.

use std::path::PathBuf;
use std::{fs, io};

use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::store::state_dir::{self, StateDir, unwritable};

/// Marks a sandbox that is half made or half removed. It holds nothing that anyone could have
/// written and not asked to delete, so whoever finds it removes it.
const TOMBSTONE: &str = "unfinished";

pub struct MarkerStore(PathBuf);

impl MarkerStore {
    pub fn open(state: &StateDir) -> io::Result<Self> {
        let dir = state.path().join("sandboxes");
        state_dir::make_private_dir(&dir)?;
        Ok(Self(dir))
    }

    fn marker(&self, id: &SandboxId) -> PathBuf {
        self.0.join(format!("{id}.{TOMBSTONE}"))
    }

    /// The file is empty, so that a sandbox can be removed when the disk is full.
    pub fn write_tombstone(&self, id: &SandboxId) -> Result<(), Error> {
        fs::File::create(self.marker(id))
            .and_then(|_| fs::File::open(&self.0)?.sync_all())
            .map_err(unwritable)
    }

    pub fn remove_tombstone(&self, id: &SandboxId) -> Result<(), Error> {
        match fs::remove_file(self.marker(id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed
                .and_then(|()| fs::File::open(&self.0)?.sync_all())
                .map_err(unwritable),
        }
    }

    fn ran_marker(&self, id: &SandboxId) -> PathBuf {
        self.0.join(format!("{id}.ran"))
    }

    /// Whether its main terminal has ever run.
    pub fn has_run(&self, id: &SandboxId) -> bool {
        self.ran_marker(id).exists()
    }

    pub fn set_has_run(&self, id: &SandboxId, has_run: bool) -> io::Result<()> {
        if has_run {
            fs::write(self.ran_marker(id), "")
        } else {
            fs::remove_file(self.ran_marker(id))
        }
    }

    pub fn has_tombstone(&self, id: &SandboxId) -> bool {
        self.marker(id).exists()
    }

    pub fn unfinished(&self) -> Vec<SandboxId> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files
            .filter_map(|file| {
                file.file_name()
                    .to_str()?
                    .strip_suffix(TOMBSTONE)?
                    .strip_suffix('.')?
                    .parse()
                    .ok()
            })
            .collect()
    }
}
