//! A backup's folder: a restic repository, its `password`, and `manifest.json`, which says what each
//! snapshot is. The manifest is replaced last, so a backup that is cut short leaves the one before.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::{Naming, Part, SandboxMeta, sandbox_of};
use crate::model::names::Instance;
use crate::model::text;
use crate::snapshot::{Key, Snapshot, Store};
use crate::store::state_dir::{self, make_private_dir};

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const PASSWORD: &str = "password";
/// The root of the snapshots of the state folder.
pub const STATE: &str = "state";

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub instance: Instance,
    pub time: String,
    /// The host key's fingerprint, which tells a state folder from one that was made in its place.
    #[serde(default)]
    pub host_key: String,
    /// Together they make up the state folder.
    pub state: Vec<Snapshot>,
    pub config: Option<Snapshot>,
    pub volumes: Vec<Volume>,
}

/// One [`Part`] of one sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct Volume {
    /// As the engine keeps them. For a shared home, only the owner and the profile count.
    labels: BTreeMap<String, String>,
    pub part: Part,
    pub snapshot: Snapshot,
}

impl Naming for Manifest {
    fn instance(&self) -> &Instance {
        &self.instance
    }
}

impl Manifest {
    pub fn new(instance: Instance) -> Self {
        Self {
            format: FORMAT,
            instance,
            time: format!("{:.0}", jiff::Timestamp::now()),
            host_key: String::new(),
            state: Vec::new(),
            config: None,
            volumes: Vec::new(),
        }
    }

    pub fn add(&mut self, sandbox: &SandboxMeta, part: Part, snapshot: Snapshot) {
        let labels = self.labels(sandbox, "sandbox").into_iter().collect();
        self.volumes.push(Volume {
            labels,
            part,
            snapshot,
        });
    }

    pub fn find(&self, sandbox: &SandboxMeta, part: &Part) -> Option<&Snapshot> {
        let is_wanted =
            |it: &&Volume| it.part == *part && it.sandbox().is_ok_and(|it| it.id == sandbox.id);
        self.volumes.iter().find(is_wanted).map(|it| &it.snapshot)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.state
            .iter()
            .chain(&self.config)
            .chain(self.volumes.iter().map(|it| &it.snapshot))
    }
}

impl Volume {
    pub fn sandbox(&self) -> anyhow::Result<SandboxMeta> {
        sandbox_of(&self.labels.clone().into_iter().collect())
            .context("the backup's manifest is damaged")
    }
}

/// What a message, and a snapshot's tag, call some files.
pub fn name_of(sandbox: &SandboxMeta, part: &Part) -> String {
    let name = format!(
        "{}/{}",
        sandbox.owner.as_deref().unwrap_or_default(),
        sandbox.name
    );
    match part {
        Part::Own => name,
        Part::SharedHome => format!("{name}:home"),
        Part::Service(service) => format!("{name}:{service}"),
    }
}

/// A backup's folder, which no other process uses meanwhile.
pub struct Folder {
    path: PathBuf,
    pub store: Store,
    /// `None` until a backup into it has ended.
    pub manifest: Option<Manifest>,
    _lock: File,
}

impl Folder {
    /// Blocks.
    pub fn open_or_create(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        make_private_dir(path).with_context(|| format!("cannot make {shown}"))?;
        if !path.join(PASSWORD).try_exists()? {
            ensure!(
                is_empty(path)?,
                "{shown} holds other files, and is no backup; name a new or empty folder"
            );
            let password = hex::encode(rand::random::<[u8; 24]>());
            state_dir::create(&path.join(PASSWORD), format!("{password}\n").as_bytes())?;
        }
        Self::open_with(path, true)
    }

    /// Blocks.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        ensure!(
            path.join(MANIFEST).exists(),
            "{} holds no finished backup",
            path.display()
        );
        Self::open_with(path, false)
    }

    fn open_with(path: &Path, may_create: bool) -> anyhow::Result<Self> {
        let shown = path.display();
        let lock = File::open(path)?;
        if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another backup or restore is using {shown}");
        }
        let manifest = match path.join(MANIFEST).try_exists()? {
            true => Some(read_manifest(&path.join(MANIFEST))?),
            false => None,
        };
        let password = text::read(&path.join(PASSWORD))
            .with_context(|| format!("cannot read {shown}/{PASSWORD}"))?;
        let store = Store {
            path: path.into(),
            key: Key::from_password(password.trim()),
        };
        if may_create && manifest.is_none() && !store.exists()? {
            // A key that an earlier attempt left is for another repository.
            let _ = fs::remove_dir_all(path.join("keys"));
            store.create()?;
        }
        Ok(Self {
            path: path.into(),
            store: store
                .unlocked()
                .with_context(|| format!("cannot open the backup in {shown}"))?,
            manifest,
            _lock: lock,
        })
    }

    /// Blocks.
    pub fn commit(&self, manifest: &Manifest) -> std::io::Result<()> {
        state_dir::replace(
            &self.path.join(MANIFEST),
            &serde_json::to_vec_pretty(manifest)?,
        )
    }
}

/// The top of a new file system counts as empty.
pub fn is_empty(path: &Path) -> std::io::Result<bool> {
    Ok(fs::read_dir(path)?
        .flatten()
        .all(|it| it.file_name() == "lost+found"))
}

fn read_manifest(path: &Path) -> anyhow::Result<Manifest> {
    let damaged = || format!("cannot read {}", path.display());
    let json: Value = serde_json::from_slice(&fs::read(path)?).with_context(damaged)?;
    let format = &json["format"];
    ensure!(
        *format == FORMAT,
        "the backup has format {format}; upgrade arq-gateway"
    );
    serde_json::from_value(json).with_context(damaged)
}
