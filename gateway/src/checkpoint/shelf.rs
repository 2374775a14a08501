//! One user's checkpoints on the disk, in `state_dir/checkpoints/USER/`: `store/`, its `key.json`, and
//! `sandboxes/ID.json` for each catalog. A lock on that folder keeps a sweep apart from all other use.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use super::catalog::{Catalog, FORMAT};
use crate::audit::SandboxRef;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::snapshot::{Key, Store, Thrift};
use crate::store::file_lock::FileLock;
use crate::store::state_dir::{self, StateDir, make_private_dir};

const FOLDER: &str = "checkpoints";

pub type Catalogs = BTreeMap<SandboxId, Catalog>;

pub struct Shelf {
    dir: PathBuf,
    catalogs: Mutex<Catalogs>,
    /// Held while the catalogs are changed, or the store is made.
    changing: Mutex<()>,
}

/// A store in which no data is deleted for as long as this lives.
pub struct InUse {
    pub store: Store,
    _shared_lock: FileLock,
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        all => all?.map(|it| Ok(it?.path())).collect(),
    }
}

fn read_catalog(path: &Path) -> anyhow::Result<Catalog> {
    let shown = path.display();
    let damaged =
        || format!("cannot read {shown}; restore it, or remove it and lose its checkpoints");
    let json: Value = serde_json::from_slice(&fs::read(path)?).with_context(damaged)?;
    let format = &json["format"];
    ensure!(
        *format == FORMAT,
        "{shown} has format {format}; upgrade arq-gateway"
    );
    serde_json::from_value(json).with_context(damaged)
}

fn catalog_file(shelf: &Path, sandbox: &SandboxId) -> PathBuf {
    shelf.join(format!("sandboxes/{sandbox}.json"))
}

pub fn removed() -> Error {
    Error::not_found("the sandbox has been removed")
}

impl Shelf {
    fn new(dir: PathBuf, catalogs: Catalogs) -> Arc<Self> {
        Arc::new(Self {
            dir,
            catalogs: Mutex::new(catalogs),
            changing: Mutex::new(()),
        })
    }

    pub fn catalog(&self, sandbox: &SandboxId) -> Option<Catalog> {
        self.catalogs.lock().get(sandbox).cloned()
    }

    pub fn sandboxes(&self) -> Vec<SandboxId> {
        self.catalogs.lock().keys().cloned().collect()
    }

    /// Blocks. Starts a catalog if there is none. Once it has been removed, every edit of it fails.
    pub fn enrol(&self, sandbox: &SandboxRef) -> Catalog {
        let _changing = self.changing.lock();
        let mut catalogs = self.catalogs.lock();
        catalogs
            .entry(sandbox.id.clone())
            .or_insert_with(|| Catalog::new(sandbox.clone()))
            .clone()
    }

    /// Blocks. Nothing is changed if `edit` fails.
    pub fn edit_all<T>(&self, edit: impl FnOnce(&mut Catalogs) -> io::Result<T>) -> io::Result<T> {
        let _changing = self.changing.lock();
        let before = self.catalogs.lock().clone();
        let mut after = before.clone();
        let edited = edit(&mut after)?;
        for id in before.keys().filter(|id| !after.contains_key(*id)) {
            state_dir::remove(&catalog_file(&self.dir, id))?;
            self.catalogs.lock().remove(id);
        }
        for (id, catalog) in after
            .into_iter()
            .filter(|(id, it)| before.get(id) != Some(it))
        {
            let file = catalog_file(&self.dir, &id);
            make_private_dir(state_dir::dir_of(&file))?;
            state_dir::replace(&file, &serde_json::to_vec(&catalog)?)?;
            self.catalogs.lock().insert(id, catalog);
        }
        Ok(edited)
    }

    pub fn edit<T>(
        &self,
        sandbox: &SandboxId,
        edit: impl FnOnce(&mut Catalog) -> Result<T, Error>,
    ) -> io::Result<T> {
        self.edit_all(|all| Ok(edit(all.get_mut(sandbox).ok_or_else(removed)?)?))
    }

    fn store(&self) -> io::Result<Store> {
        Ok(Store {
            path: self.dir.join("store"),
            key: Key::from_master(&fs::read_to_string(self.dir.join("key.json"))?)?,
        })
    }

    /// Blocks, also for as long as a sweep takes. Makes the store if there is none.
    pub fn use_store(&self) -> io::Result<InUse> {
        make_private_dir(&self.dir.join("sandboxes"))?;
        let lock = FileLock::shared(&self.dir)?;
        if let Ok(store) = self.store()
            && store.exists()?
        {
            return Ok(InUse {
                store,
                _shared_lock: lock,
            });
        }
        let _changing = self.changing.lock();
        // Then the store has been damaged, and what is left of it may still be of use.
        if self
            .catalogs
            .lock()
            .values()
            .any(|it| it.snapshots().next().is_some())
        {
            let store = self.store()?;
            return Ok(InUse {
                store,
                _shared_lock: lock,
            });
        }
        let key = self.dir.join("key.json");
        if !key.try_exists()? {
            state_dir::create(&key, Key::new_master()?.as_bytes())?;
            File::open(state_dir::dir_of(&self.dir))?.sync_all()?;
        }
        let store = self.store()?;
        if !store.exists()? {
            store.destroy()?;
            store.create()?;
        }
        Ok(InUse {
            store,
            _shared_lock: lock,
        })
    }

    /// Blocks. Frees what no catalog lists. False if the store is in use, and nothing was done.
    pub fn sweep(&self, thrift: Thrift, reserve: u64) -> io::Result<bool> {
        if !self.dir.join("store").try_exists()? {
            return Ok(true);
        }
        let Some(_lock) = FileLock::try_exclusive(&self.dir)? else {
            return Ok(false);
        };
        let kept: HashSet<_> = (self.catalogs.lock().values())
            .flat_map(|it| it.snapshots().map(|it| it.id))
            .collect();
        match kept.is_empty() {
            true => self.store()?.destroy()?,
            // Half of the reserve is for this, as nothing else can free the rest of the disk.
            false => self.store()?.sweep(&kept, thrift, reserve / 2)?,
        }
        Ok(true)
    }
}

/// Every user's shelf.
pub struct Shelves {
    dir: PathBuf,
    all: Mutex<HashMap<UserName, Arc<Shelf>>>,
}

impl Shelves {
    /// Blocks on the disk.
    pub fn open(state: &StateDir) -> anyhow::Result<Self> {
        let dir = state.path().join(FOLDER);
        let mut all = HashMap::new();
        for shelf in entries(&dir)? {
            let Some(Ok(user)) = shelf.file_name().and_then(|it| it.to_str()).map(str::parse)
            else {
                continue;
            };
            let mut catalogs = Catalogs::new();
            for file in entries(&shelf.join("sandboxes"))? {
                if file.extension().is_some_and(|it| it == "json") {
                    let catalog = read_catalog(&file)?;
                    catalogs.insert(catalog.sandbox.id.clone(), catalog);
                }
            }
            all.insert(user, Shelf::new(shelf, catalogs));
        }
        Ok(Self {
            dir,
            all: Mutex::new(all),
        })
    }

    pub(super) fn of(&self, user: &UserName) -> Arc<Shelf> {
        let mut all = self.all.lock();
        let new = || Shelf::new(self.dir.join(&**user), Catalogs::new());
        all.entry(user.clone()).or_insert_with(new).clone()
    }

    pub(super) fn all(&self) -> Vec<(UserName, Arc<Shelf>)> {
        self.all.lock().clone().into_iter().collect()
    }

    /// Blocks. Forgets the checkpoints of all sandboxes but these.
    pub fn keep_only(&self, sandboxes: &HashSet<SandboxId>) -> io::Result<()> {
        for (_, shelf) in self.all() {
            shelf.edit_all(|all| {
                all.retain(|id, _| sandboxes.contains(id));
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// The shelves of a gateway that may be running, as another process sees them.
pub struct ShelvesOnDisk(PathBuf);

impl ShelvesOnDisk {
    /// The parts of `state_dir` to copy one after another, each as the globs that it leaves out of
    /// a tree with one root. Each part names only what is there by the time that the next is listed.
    pub const PASSES: [&[&str]; 3] = [
        &["*/checkpoints/*/store"],
        &[
            "*/[!c]*",
            "*/checkpoints/*/{sandboxes,key.json}",
            "*/checkpoints/*/store/data",
        ],
        &[
            "*/[!c]*",
            "*/checkpoints/*/{sandboxes,key.json}",
            "*/checkpoints/*/store/{config,index,keys,snapshots}",
        ],
    ];

    pub fn new(state: &StateDir) -> Self {
        Self(state.path().join(FOLDER))
    }

    /// Blocks. No store loses any data while the result lives.
    pub fn keep_from_sweeps(&self) -> io::Result<Vec<FileLock>> {
        entries(&self.0)?
            .iter()
            .map(|it| FileLock::shared(it))
            .collect()
    }

    /// How many rewinds of a sandbox have begun, and whether the last is unfinished.
    pub fn rewinds(&self, owner: &UserName, sandbox: &SandboxId) -> (u32, bool) {
        let catalog = read_catalog(&catalog_file(&self.0.join(&**owner), sandbox));
        catalog.map_or((0, false), |it| (it.rewinds, it.rewinding.is_some()))
    }
}
