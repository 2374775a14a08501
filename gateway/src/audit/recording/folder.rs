//! Where recordings are: `recordings/OWNER/NAME@ID/MILLIS.cast`, with `-main` for a main terminal's.
//!
//! Every function here blocks on the disk.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Take, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cast::whole_length;
use crate::audit::sandbox_ref::SandboxRef;
use crate::model::names::UserName;
use crate::store::state_dir::make_private_dir;

const MAIN: &str = "-main";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TerminalKind {
    /// That of one SSH session.
    Session,
    Main,
}

/// A recording on the disk.
#[derive(Clone)]
pub struct Recording {
    pub id: String,
    pub time: Timestamp,
    pub size: u64,
    pub(super) kind: TerminalKind,
    pub(super) modified: SystemTime,
    path: PathBuf,
}

/// Held while a recording is being written, which keeps it from being pruned.
#[derive(Default)]
pub struct Lease {
    is_revoked: AtomicBool,
}

pub struct Folder {
    root: PathBuf,
    /// Locked while a file or a folder is made or removed, so that pruning takes none that is new.
    leases: Mutex<HashMap<PathBuf, Weak<Lease>>>,
    /// The bytes written since pruning was last called for.
    growth: AtomicU64,
    grown: Notify,
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            leases: Mutex::default(),
            growth: AtomicU64::new(0),
            grown: Notify::new(),
        }
    }

    fn dir_of(&self, sandbox: &SandboxRef) -> PathBuf {
        let name = format!("{}@{}", sandbox.name, sandbox.id);
        self.root.join(&*sandbox.owner).join(name)
    }

    /// The users who have recordings.
    pub fn owners(&self) -> io::Result<Vec<UserName>> {
        let names = names_in(&self.root)?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The sandboxes of `owner` that have a folder here.
    pub fn sandboxes(&self, owner: &UserName) -> io::Result<Vec<SandboxRef>> {
        let parse = |dir: &String| {
            let (name, id) = dir.split_once('@')?;
            Some(SandboxRef {
                id: id.parse().ok()?,
                owner: owner.clone(),
                name: name.parse().ok()?,
            })
        };
        let names = names_in(&self.root.join(&**owner))?;
        Ok(names.iter().filter_map(parse).collect())
    }

    /// Oldest first.
    pub fn recordings(&self, sandbox: &SandboxRef) -> io::Result<Vec<Recording>> {
        let dir = self.dir_of(sandbox);
        let mut recordings = Vec::new();
        for name in names_in(&dir)? {
            recordings.extend(Recording::at(&dir, &name)?);
        }
        Ok(recordings)
    }

    /// Fails if a recording of `sandbox` could not be written now.
    pub fn probe(&self, sandbox: &SandboxRef) -> io::Result<()> {
        let dir = self.dir_of(sandbox);
        let mut file = {
            let _unpruned = self.leases.lock();
            make_private_dir(&dir)?;
            tempfile::tempfile_in(&dir)?
        };
        // A full disk still has room for an empty file.
        file.write_all(&[0; 4096])
    }

    /// Makes a new file, and keeps it only if `begin` succeeds with it.
    pub fn create<T>(
        &self,
        sandbox: &SandboxRef,
        kind: TerminalKind,
        begin: impl FnOnce(File) -> io::Result<T>,
    ) -> io::Result<(T, Arc<Lease>)> {
        let dir = self.dir_of(sandbox);
        let suffix = if kind == TerminalKind::Main { MAIN } else { "" };
        let mut options = File::options();
        options.append(true).create_new(true).mode(0o600);

        let mut leases = self.leases.lock();
        make_private_dir(&dir)?;
        let mut millis = Timestamp::now().as_millisecond();
        let (file, path) = loop {
            let path = dir.join(format!("{millis}{suffix}.cast"));
            match options.open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => millis += 1,
                file => break (file?, path),
            }
        };
        let lease = grant(&mut leases, path.clone());
        drop(leases);

        let begun = begin(file).inspect_err(|_| {
            let _ = fs::remove_file(&path);
        })?;
        Ok((begun, lease))
    }

    /// Opens a recording to go on with it. `None` if it is still being written.
    pub fn reopen(&self, recording: &Recording) -> io::Result<Option<(File, Arc<Lease>)>> {
        let mut leases = self.leases.lock();
        if leases
            .get(&recording.path)
            .and_then(Weak::upgrade)
            .is_some()
        {
            return Ok(None);
        }
        let file = File::options()
            .read(true)
            .append(true)
            .open(&recording.path)?;
        Ok(Some((file, grant(&mut leases, recording.path.clone()))))
    }

    pub fn lease_of(&self, recording: &Recording) -> Option<Arc<Lease>> {
        self.leases.lock().get(&recording.path)?.upgrade()
    }

    /// Removes a recording unless it is being written, and tells whether it did.
    pub fn remove(&self, recording: &Recording) -> io::Result<bool> {
        // Freeing a large file is slow, so this handle puts it off until the lock is released.
        let _removed = File::open(&recording.path);
        let leases = self.leases.lock();
        if leases
            .get(&recording.path)
            .and_then(Weak::upgrade)
            .is_some()
        {
            return Ok(false);
        }
        fs::remove_file(&recording.path)?;
        Ok(true)
    }

    pub fn remove_if_empty(&self, sandbox: &SandboxRef) {
        let _unused = self.leases.lock();
        let _ = fs::remove_dir(self.dir_of(sandbox));
    }

    /// Notes that `bytes` were written, and calls for pruning after every `step` of them.
    pub fn note_growth(&self, bytes: u64, step: u64) {
        if self.growth.fetch_add(bytes, Ordering::Relaxed) + bytes > step {
            self.growth.store(0, Ordering::Relaxed);
            self.grown.notify_one();
        }
    }

    /// Returns when pruning has been called for.
    pub async fn grown(&self) {
        self.grown.notified().await;
    }
}

fn grant(leases: &mut HashMap<PathBuf, Weak<Lease>>, path: PathBuf) -> Arc<Lease> {
    let lease = Arc::default();
    leases.retain(|_, lease| lease.strong_count() > 0);
    leases.insert(path, Arc::downgrade(&lease));
    lease
}

impl Lease {
    /// Asks the writer to end the recording.
    pub fn revoke(&self) {
        self.is_revoked.store(true, Ordering::Relaxed);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Ordering::Relaxed)
    }
}

impl Recording {
    /// `None` if `name` is not that of a recording, or the file is gone.
    fn at(dir: &Path, name: &str) -> io::Result<Option<Self>> {
        let Some(id) = name.strip_suffix(".cast") else {
            return Ok(None);
        };
        let (millis, kind) = match id.strip_suffix(MAIN) {
            Some(millis) => (millis, TerminalKind::Main),
            None => (id, TerminalKind::Session),
        };
        let Ok(Ok(time)) = millis.parse().map(Timestamp::from_millisecond) else {
            return Ok(None);
        };
        let path = dir.join(name);
        let metadata = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            metadata => metadata?,
        };
        Ok(Some(Self {
            id: id.into(),
            time,
            size: metadata.len(),
            kind,
            modified: metadata.modified()?,
            path,
        }))
    }

    /// Its whole lines so far.
    pub(in crate::audit) fn open(&self) -> io::Result<Take<File>> {
        let file = File::open(&self.path)?;
        let length = whole_length(&file)?;
        Ok(file.take(length))
    }
}

/// The names in a folder, in order. What is not there, or is no folder, has none.
fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let entries = match fs::read_dir(dir) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(entry?.file_name().into_string());
    }
    names.sort();
    Ok(names)
}
