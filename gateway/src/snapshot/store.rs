//! Makes, opens and prunes a repository.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use rustic_core::repofile::{Chunker, MasterKey, SnapshotId};
use rustic_core::{
    ConfigOptions, Credentials, IndexedFullStatus, KeyOptions, LimitOption, OpenStatus,
    PruneOptions, Repository, RepositoryBackends, RepositoryOptions, RusticError, TreeId,
};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::backend::{Allowance, Folder};
use crate::model::error::Error;
use crate::store::state_dir::{self, make_private_dir};

/// Chunks of one size are much cheaper to cut, and most files are smaller than one.
const CHUNK_SIZE: &str = "1MiB";
/// Several packs at a time are in memory.
const PACK_SIZE: &str = "4MiB";

/// What opens a repository. Opening by a password is slow on purpose, and restic needs one.
#[derive(Clone)]
pub struct Key(Credentials);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub(super) tree: TreeId,
    /// That of the listing that it was made from. `None` if files changed meanwhile, in which case
    /// its folders' digests are not to be trusted either.
    pub digest: Option<u64>,
}

#[derive(Clone)]
pub struct Store {
    pub path: PathBuf,
    pub key: Key,
}

/// A store with its index in memory. It does not know what is written after it was opened.
pub struct Repo {
    pub(super) inner: Repository<IndexedFullStatus>,
    pub(super) folder: Arc<Folder>,
}

/// How much garbage a sweep may leave, to spare itself the copying of packs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thrift {
    Some,
    None,
}

#[allow(clippy::boxed_local)] // The library's errors come so.
pub(super) fn failed(error: Box<RusticError>) -> io::Error {
    Error::unavailable(format!(
        "the store of snapshots has failed ({:.300})",
        error.display_log()
    ))
    .into()
}

impl Key {
    /// The text of a new master key, for [`Self::from_master`].
    pub fn new_master() -> io::Result<String> {
        Ok(serde_json::to_string(&MasterKey::new())?)
    }

    pub fn from_master(text: &str) -> io::Result<Self> {
        Ok(Self(Credentials::Masterkey(serde_json::from_str(text)?)))
    }

    pub fn from_password(password: &str) -> Self {
        Self(Credentials::password(password))
    }
}

impl Store {
    pub fn exists(&self) -> io::Result<bool> {
        self.path.join("config").try_exists()
    }

    /// Its `config` is written last, and it does not exist without that.
    pub fn create(&self) -> io::Result<()> {
        make_private_dir(&self.path)?;
        let mut options = ConfigOptions::default();
        options.set_chunker = Some(Chunker::FixedSize);
        options.set_chunk_size = CHUNK_SIZE.parse().ok();
        options.set_datapack_size = PACK_SIZE.parse().ok();
        options.set_datapack_growfactor = Some(0);
        options.set_extra_verify = Some(false);
        let (unopened, _) = self.unopened(Allowance::ANY)?;
        unopened
            .init(&self.key.0, &KeyOptions::default(), &options)
            .map_err(failed)?;
        Ok(())
    }

    /// Deletes it, or what is left of it.
    pub fn destroy(&self) -> io::Result<()> {
        if self.path.try_exists()? {
            state_dir::remove(&self.path.join("config"))?;
            fs::remove_dir_all(&self.path)?;
        }
        Ok(())
    }

    /// The same store, with the key that its password leads to.
    pub fn unlocked(self) -> io::Result<Self> {
        let key = self.opened(Allowance::NOTHING)?.0.key();
        Ok(Self {
            key: Key(Credentials::Masterkey(key)),
            ..self
        })
    }

    fn unopened(&self, allowance: Allowance) -> io::Result<(Repository<()>, Arc<Folder>)> {
        let folder = Arc::new(Folder::new(&self.path, allowance));
        let options = RepositoryOptions::default().no_cache(true);
        let backends = RepositoryBackends::new(folder.clone(), None);
        Ok((
            Repository::new(&options, &backends).map_err(failed)?,
            folder,
        ))
    }

    fn opened(&self, allowance: Allowance) -> io::Result<(Repository<OpenStatus>, Arc<Folder>)> {
        let (unopened, folder) = self.unopened(allowance)?;
        Ok((unopened.open(&self.key.0).map_err(failed)?, folder))
    }

    pub fn open(&self, allowance: Allowance) -> io::Result<Repo> {
        let (opened, folder) = self.opened(allowance)?;
        let inner = opened.to_indexed().map_err(failed)?;
        Ok(Repo { inner, folder })
    }

    /// The bytes that it takes on the disk.
    pub fn size(&self) -> u64 {
        let files = WalkDir::new(&self.path).into_iter().flatten();
        let files = files.filter(|it| it.file_type().is_file());
        files.filter_map(|it| Some(it.metadata().ok()?.len())).sum()
    }

    /// Deletes all but `kept`, and frees the space. Nothing else may use the store meanwhile.
    pub fn sweep(
        &self,
        kept: &HashSet<SnapshotId>,
        thrift: Thrift,
        reserve: u64,
    ) -> io::Result<()> {
        state_dir::remove_staged(WalkDir::new(&self.path));
        let prune = |max_repack| -> io::Result<()> {
            let (repo, folder) = self.opened(Allowance {
                reserve,
                ..Allowance::ANY
            })?;
            let all = repo.list::<SnapshotId>().map_err(failed)?;
            let unlisted = Vec::from_iter(all.filter(|id| !kept.contains(id)));
            repo.delete_snapshots(&unlisted).map_err(failed)?;
            let options = PruneOptions::default()
                .instant_delete(true)
                .keep_delete(rustic_core::jiff::Span::new())
                .fast_repack(true)
                .max_repack(max_repack)
                .max_unused(LimitOption::Percentage(if thrift == Thrift::None {
                    0
                } else {
                    5
                }));
            let plan = repo.prune_plan(&options).map_err(failed)?;
            let pruned = repo.prune(&options, plan).map_err(failed);
            folder.check().and(pruned)
        };
        // Where there is no room to copy a pack, those that are all garbage can still go.
        prune(LimitOption::Unlimited).or_else(|_| prune(LimitOption::Percentage(0)))
    }
}

impl Repo {
    /// The bytes that have been written through it.
    pub fn written(&self) -> u64 {
        self.folder.written()
    }
}
