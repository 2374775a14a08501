//! Grants and preview tokens, in `state_dir/grants`: one file for each sandbox's id or profile.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::model::error::Error;
use crate::model::hosts::Pattern;
use crate::model::names::{ProfileName, SandboxId};
use crate::store::state_dir::{self, StateDir};
use parking_lot::Mutex;

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum GrantScope {
    Sandbox(SandboxId),
    Profile(ProfileName),
}

impl GrantScope {
    fn file_name(&self) -> String {
        match self {
            Self::Sandbox(id) => format!("sandbox-{id}.json"),
            Self::Profile(name) => format!("profile-{name}.json"),
        }
    }

    fn of_file(name: &str) -> Option<Self> {
        match name.strip_suffix(".json")?.split_once('-')? {
            ("sandbox", id) => id.parse().ok().map(Self::Sandbox),
            ("profile", name) => name.parse().ok().map(Self::Profile),
            _ => None,
        }
    }
}

/// No `Debug`: a token is a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    format: u32,
    pub hosts: BTreeSet<Pattern>,
    /// Tokens by port.
    pub previews: BTreeMap<u16, String>,
}

impl Record {
    /// The format is read first, as a newer record need not have this one's shape.
    fn load(path: &Path) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let shown = path.display();
        let damaged = || format!("cannot read {shown}; restore it, or remove it and its grants");
        let json = fs::read(path).with_context(damaged)?;
        let Versioned { format } = serde_json::from_slice(&json).with_context(damaged)?;
        ensure!(
            format == FORMAT,
            "{shown} has format {format}; upgrade arq-gateway"
        );
        serde_json::from_slice(&json).with_context(damaged)
    }
}

pub struct Grants {
    dir: PathBuf,
    records: Mutex<HashMap<GrantScope, Record>>,
    /// Held through a write, so that readers of `records` never wait for the disk.
    writing: Mutex<()>,
}

impl Grants {
    pub fn open(state: &StateDir) -> anyhow::Result<Self> {
        let dir = state.path().join("grants");
        state_dir::make_private_dir(&dir)?;
        let mut records = HashMap::new();
        for file in fs::read_dir(&dir)? {
            let file = file?;
            let (Some(scope), path) = (
                file.file_name().to_str().and_then(GrantScope::of_file),
                file.path(),
            ) else {
                continue;
            };
            records.insert(scope, Record::load(&path)?);
        }
        Ok(Self {
            dir,
            records: Mutex::new(records),
            writing: Mutex::default(),
        })
    }

    pub fn read<T>(&self, scope: &GrantScope, look: impl FnOnce(&Record) -> T) -> T {
        look(self.records.lock().get(scope).unwrap_or(&Record::default()))
    }

    /// The change takes effect only once it is on disk.
    pub fn change<T>(
        &self,
        scope: &GrantScope,
        edit: impl FnOnce(&mut Record) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _writing = self.writing.lock();
        let mut record = Record {
            format: FORMAT,
            ..self.read(scope, Record::clone)
        };
        let result = edit(&mut record)?;
        let json = serde_json::to_vec(&record).map_err(Error::internal)?;
        state_dir::replace(&self.dir.join(scope.file_name()), &json)
            .map_err(state_dir::unwritable)?;
        self.records.lock().insert(scope.clone(), record);
        Ok(result)
    }

    pub fn forget(&self, scope: &GrantScope) {
        let _writing = self.writing.lock();
        if self.records.lock().remove(scope).is_some() {
            let _ = fs::remove_file(self.dir.join(scope.file_name()));
        }
    }

    pub fn preview(&self, token: &str) -> Option<(SandboxId, u16)> {
        let is_it = |known: &String| {
            aws_lc_rs::constant_time::verify_slices_are_equal(known.as_bytes(), token.as_bytes())
                .is_ok()
        };
        self.records
            .lock()
            .iter()
            .find_map(|(scope, record)| match scope {
                GrantScope::Sandbox(id) => record
                    .previews
                    .iter()
                    .find(|(_, known)| is_it(known))
                    .map(|(port, _)| (id.clone(), *port)),
                GrantScope::Profile(_) => None,
            })
    }
}
