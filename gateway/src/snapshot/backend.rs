//! A restic repository's files in a folder: each whole or absent, and written only within an allowance.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytes::Bytes;
use rustic_core::{
    BytesList, ErrorKind, FileType, Id, ReadBackend, RusticError, RusticResult, WriteBackend,
};
use walkdir::WalkDir;

use crate::store::state_dir::{self, dir_of, make_private_dir};

/// What may be written.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub bytes: u64,
    /// How much of the disk must stay free.
    pub reserve: u64,
}

/// Why a write was not made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is too large")]
    Size,
    #[error("the disk is nearly full")]
    Reserve,
    #[error("{0}")]
    Failed(String),
}

impl Allowance {
    pub const NOTHING: Self = Self {
        bytes: 0,
        reserve: 0,
    };
    pub const ANY: Self = Self {
        bytes: u64::MAX,
        reserve: 0,
    };
}

pub struct Folder {
    path: PathBuf,
    allowance: Allowance,
    written: AtomicU64,
    /// The first. The library may never tell of it.
    refusal: OnceLock<Refusal>,
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Box<RusticError> {
    RusticError::new(ErrorKind::Backend, error.to_string())
}

impl Folder {
    pub fn new(path: &Path, allowance: Allowance) -> Self {
        Self {
            path: path.into(),
            allowance,
            written: AtomicU64::new(0),
            refusal: OnceLock::new(),
        }
    }

    pub fn written(&self) -> u64 {
        self.written.load(SeqCst)
    }

    /// Fails with a [`Refusal`] if any write has.
    pub fn check(&self) -> io::Result<()> {
        self.refusal
            .get()
            .map_or(Ok(()), |it| Err(io::Error::other(it.clone())))
    }

    fn file(&self, kind: FileType, id: &Id) -> PathBuf {
        let name = id.to_hex();
        let folder = self.path.join(kind.dirname());
        match kind {
            FileType::Config => folder,
            FileType::Pack => folder.join(&name[..2]).join(name.as_str()),
            _ => folder.join(name.as_str()),
        }
    }

    fn write(&self, file: &Path, content: &[Bytes]) -> Result<(), Refusal> {
        let failed = |error: io::Error| Refusal::Failed(error.to_string());
        let size: u64 = content.iter().map(|it| it.len() as u64).sum();
        let disk = rustix::fs::statvfs(&self.path).map_err(|it| failed(it.into()))?;
        if self.written.fetch_add(size, SeqCst) + size > self.allowance.bytes {
            return Err(Refusal::Size);
        } else if disk.f_bavail.saturating_mul(disk.f_frsize)
            < self.allowance.reserve.saturating_add(size)
        {
            return Err(Refusal::Reserve);
        }
        let folder = dir_of(file);
        if !folder.exists() {
            make_private_dir(folder).map_err(failed)?;
            File::open(dir_of(folder))
                .and_then(|it| it.sync_all())
                .map_err(failed)?;
        }
        state_dir::replace_from(file, content).map_err(failed)
    }
}

impl ReadBackend for Folder {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    /// A list that lacks a file could have data pruned, so any error is one.
    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        let top = self.path.join(kind.dirname());
        if !top.try_exists().map_err(failed)? {
            return Ok(Vec::new());
        }
        let mut found = Vec::new();
        for file in WalkDir::new(top) {
            let file = file.map_err(failed)?;
            let id = match kind {
                FileType::Config => Some(Id::default()),
                _ => file
                    .file_name()
                    .to_str()
                    .filter(|it| it.len() == 64)
                    .and_then(|it| it.parse().ok()),
            };
            if let Some(id) = id {
                found.push((id, file.metadata().map_err(failed)?.len() as u32));
            }
        }
        Ok(found)
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        Ok(fs::read(self.file(kind, id)).map_err(failed)?.into())
    }

    fn read_partial(
        &self,
        kind: FileType,
        id: &Id,
        _: bool,
        offset: u32,
        length: u32,
    ) -> RusticResult<Bytes> {
        let mut bytes = vec![0; length as usize];
        let file = File::open(self.file(kind, id)).map_err(failed)?;
        file.read_exact_at(&mut bytes, offset.into())
            .map_err(failed)?;
        Ok(bytes.into())
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        self.file(kind, id).display().to_string()
    }
}

impl WriteBackend for Folder {
    fn create(&self) -> RusticResult<()> {
        let kinds = [
            FileType::Pack,
            FileType::Index,
            FileType::Key,
            FileType::Snapshot,
        ];
        kinds
            .iter()
            .try_for_each(|it| make_private_dir(&self.path.join(it.dirname())))
            .map_err(failed)
    }

    /// After a refusal nothing is written, so no index can name a pack that is missing.
    fn write_bytes(
        &self,
        kind: FileType,
        id: &Id,
        _: bool,
        content: BytesList,
    ) -> RusticResult<()> {
        self.check().map_err(failed)?;
        let written = self.write(&self.file(kind, id), content.slice());
        written.map_err(|why| failed(self.refusal.get_or_init(|| why).clone()))
    }

    fn remove(&self, kind: FileType, id: &Id, _: bool) -> RusticResult<()> {
        self.check().map_err(failed)?;
        let file = self.file(kind, id);
        // A pack that comes back after a power cut is only garbage.
        match kind {
            FileType::Pack => fs::remove_file(file).map_err(failed),
            _ => state_dir::remove(&file).map(drop).map_err(failed),
        }
    }
}
