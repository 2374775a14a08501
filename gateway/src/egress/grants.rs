//! Grants and preview tokens, in `state_dir/grants`: one file for each sandbox's id or profile.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::hosts::Pattern;
use crate::model::names::{ProfileName, SandboxId};
use crate::store::state_dir::{self, StateDir};

const FORMAT: u32 = 1;

/// Whom a grant is for.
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

/// By what right a host is granted.
#[derive(Clone, Copy)]
pub enum Grantor {
    Admin,
    /// The sandbox's owner, whose grants count only while its profile has `approvals`.
    Owner,
}

/// The grants and previews of one scope. No `Debug`: a token is a secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    format: u32,
    pub hosts: BTreeSet<Pattern>,
    /// Those of `hosts` that the owner granted and no admin did. Older records lack this field.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    need_approvals: BTreeSet<Pattern>,
    /// Tokens by port.
    pub previews: BTreeMap<u16, String>,
}

impl Record {
    /// A host that both an admin and the owner grant is the admin's grant, in either order.
    pub fn grant(&mut self, pattern: Pattern, grantor: Grantor) {
        let is_new = self.hosts.insert(pattern.clone());
        match grantor {
            Grantor::Admin => {
                self.need_approvals.remove(&pattern);
            }
            Grantor::Owner if is_new => {
                self.need_approvals.insert(pattern);
            }
            Grantor::Owner => {}
        }
    }

    /// False if there was no such grant.
    pub fn revoke(&mut self, pattern: &Pattern) -> bool {
        self.need_approvals.remove(pattern);
        self.hosts.remove(pattern)
    }

    pub fn hosts_in_force(&self, has_approvals: bool) -> impl Iterator<Item = &Pattern> {
        let hosts = self.hosts.iter();
        hosts.filter(move |host| has_approvals || !self.need_approvals.contains(*host))
    }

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

/// The records on disk, with a copy in memory so that a request never waits for the disk.
pub struct Grants {
    dir: PathBuf,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    records: HashMap<GrantScope, Arc<Record>>,
    /// The sandbox and port of each token, by its hash, so that a search's time tells nothing of it.
    previews: HashMap<Vec<u8>, (SandboxId, u16)>,
}

fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}

impl Memory {
    fn insert(&mut self, scope: GrantScope, record: Record) {
        self.remove(&scope);
        if let GrantScope::Sandbox(id) = &scope {
            for (port, token) in &record.previews {
                self.previews.insert(hash(token), (id.clone(), *port));
            }
        }
        self.records.insert(scope, Arc::new(record));
    }

    /// False if there was no such record.
    fn remove(&mut self, scope: &GrantScope) -> bool {
        let Some(record) = self.records.remove(scope) else {
            return false;
        };
        for token in record.previews.values() {
            self.previews.remove(&hash(token));
        }
        true
    }
}

impl Grants {
    /// Blocks on the disk.
    pub fn open(state: &StateDir) -> anyhow::Result<Self> {
        let dir = state.path().join("grants");
        state_dir::make_private_dir(&dir)?;
        let mut memory = Memory::default();
        for file in fs::read_dir(&dir)? {
            let file = file?;
            if let Some(scope) = file.file_name().to_str().and_then(GrantScope::of_file) {
                memory.insert(scope, Record::load(&file.path())?);
            }
        }
        let memory = Mutex::new(memory);
        Ok(Self { dir, memory })
    }

    pub fn get(&self, scope: &GrantScope) -> Arc<Record> {
        let record = self.memory.lock().records.get(scope).cloned();
        record.unwrap_or_default()
    }

    pub fn find_preview(&self, token: &str) -> Option<(SandboxId, u16)> {
        let hash = hash(token);
        self.memory.lock().previews.get(&hash).cloned()
    }

    /// Blocks on the disk. The record takes effect only once it is there.
    pub fn save(&self, scope: &GrantScope, mut record: Record) -> io::Result<()> {
        record.format = FORMAT;
        let path = self.dir.join(scope.file_name());
        state_dir::replace(&path, &serde_json::to_vec(&record)?)?;
        self.memory.lock().insert(scope.clone(), record);
        Ok(())
    }

    /// Blocks on the disk.
    pub fn remove(&self, scope: &GrantScope) -> io::Result<()> {
        let was_there = self.memory.lock().remove(scope);
        if was_there {
            state_dir::remove(&self.dir.join(scope.file_name()))?;
        }
        Ok(())
    }
}
