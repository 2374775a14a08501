//! Grants and preview tokens, in `state_dir/grants`: one file for each sandbox's id, profile or user.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::model::hosts::Pattern;
use crate::model::names::{ProfileName, SandboxId, UserName};
use crate::store::state_dir::{self, StateDir};

const FORMAT: u32 = 1;

/// Whom a grant is for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum GrantScope {
    Sandbox(SandboxId),
    Profile(ProfileName),
    /// All of a user's sandboxes, in the profiles that have `approvals`.
    User(UserName),
}

impl GrantScope {
    fn file_name(&self) -> String {
        match self {
            Self::Sandbox(id) => format!("sandbox-{id}.json"),
            Self::Profile(name) => format!("profile-{name}.json"),
            Self::User(name) => format!("user-{name}.json"),
        }
    }

    fn of_file(name: &str) -> Option<Self> {
        match name.strip_suffix(".json")?.split_once('-')? {
            ("sandbox", id) => id.parse().ok().map(Self::Sandbox),
            ("profile", name) => name.parse().ok().map(Self::Profile),
            ("user", name) => name.parse().ok().map(Self::User),
            _ => None,
        }
    }
}

/// By what right a host is granted.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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
    /// The grants that last until they are revoked.
    hosts: BTreeSet<Pattern>,
    /// Those of `hosts` that the owner granted and no admin did. Older records lack this field.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    need_approvals: BTreeSet<Pattern>,
    /// The grants that end by themselves. They stand apart, so that an older gateway does not take
    /// them for lasting ones.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    timed: BTreeMap<Pattern, TimedGrant>,
    /// Tokens by port.
    pub previews: BTreeMap<u16, String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct TimedGrant {
    by: Grantor,
    /// In milliseconds since 1970.
    until_ms: i64,
}

impl TimedGrant {
    fn holds_at(&self, now: Timestamp) -> bool {
        now.as_millisecond() < self.until_ms
    }
}

impl Record {
    /// A host that both an admin and the owner grant is the admin's grant, in either order.
    pub fn grant(&mut self, pattern: Pattern, grantor: Grantor) {
        self.timed.remove(&pattern);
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

    /// Takes the place of any earlier grant of `pattern`.
    pub fn grant_until(&mut self, pattern: Pattern, by: Grantor, until: Timestamp) {
        self.revoke(&pattern);
        let until_ms = until.as_millisecond();
        self.timed.insert(pattern, TimedGrant { by, until_ms });
    }

    /// False if there was no such grant.
    pub fn revoke(&mut self, pattern: &Pattern) -> bool {
        self.need_approvals.remove(pattern);
        self.hosts.remove(pattern) | self.timed.remove(pattern).is_some()
    }

    pub fn count(&self) -> usize {
        self.hosts.len() + self.timed.len()
    }

    /// Without `with_owners`, only those that an admin granted.
    pub fn hosts_in_force(
        &self,
        with_owners: bool,
        now: Timestamp,
    ) -> impl Iterator<Item = &Pattern> {
        let lasting = self.hosts.iter();
        let lasting = lasting.filter(move |it| with_owners || !self.need_approvals.contains(*it));
        let timed = self.timed.iter().filter(move |(_, grant)| {
            grant.holds_at(now) && (with_owners || grant.by == Grantor::Admin)
        });
        lasting.chain(timed.map(|(pattern, _)| pattern))
    }

    pub fn end_of(&self, pattern: &Pattern) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.timed.get(pattern)?.until_ms).ok()
    }

    pub fn drop_expired(&mut self, now: Timestamp) {
        self.timed.retain(|_, grant| grant.holds_at(now));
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

    /// The scopes that have a grant whose time is up.
    pub fn with_expired(&self, now: Timestamp) -> Vec<GrantScope> {
        let memory = self.memory.lock();
        let has_expired = |record: &Record| record.timed.values().any(|it| !it.holds_at(now));
        let expired = memory.records.iter().filter(|(_, it)| has_expired(it));
        expired.map(|(scope, _)| scope.clone()).collect()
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
