//! What labels cannot hold about a sandbox's clone, in `state_dir/repos/ID.json`.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state_dir::{self, StateDir, unwritable};
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::runtime::FairQueue;

const FORMAT: u32 = 1;
const THREADS: usize = 4;

/// It gives no right: what a sandbox may reach and push follows from its labels and the config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckoutRecord {
    /// The repository's page.
    pub url: String,
    pub branch: String,
    /// The branch that a pull request is for. `None` for a repository that was empty.
    pub base: Option<String>,
    /// The commit at which `branch` began.
    pub start: Option<String>,
    pub pull_request: Option<PullRequest>,
    pub devcontainer: Option<Needs>,
    /// What was skipped or ignored, as inert lines.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
}

/// What a repository's `devcontainer.json` asks for, beside its image.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub env: BTreeMap<String, String>,
    /// Shell commands, in order.
    pub commands: Vec<String>,
    pub ports: Vec<u16>,
}

#[derive(Serialize)]
struct Stored<'a> {
    format: u32,
    #[serde(flatten)]
    record: &'a CheckoutRecord,
}

/// The records on disk, with a copy in memory so that asking never waits.
pub struct Checkouts {
    dir: PathBuf,
    disk: FairQueue<SandboxId>,
    records: Mutex<HashMap<SandboxId, Arc<CheckoutRecord>>>,
}

impl Checkouts {
    /// Blocks on the disk.
    pub fn open(state: &StateDir) -> anyhow::Result<Arc<Self>> {
        let dir = state.path().join("repos");
        state_dir::make_private_dir(&dir)?;
        let mut records = HashMap::new();
        for file in fs::read_dir(&dir)? {
            let path = file?.path();
            let name = path
                .file_name()
                .and_then(|it| it.to_str()?.strip_suffix(".json"));
            let Some(id) = name.and_then(|it| it.parse().ok()) else {
                continue;
            };
            let shown = path.display();
            let damaged = || format!("cannot read {shown}; restore it, or remove it");
            let json: Value = serde_json::from_slice(&fs::read(&path)?).with_context(damaged)?;
            let format = &json["format"];
            ensure!(
                *format == FORMAT,
                "{shown} has format {format}; upgrade arq-gateway"
            );
            records.insert(
                id,
                Arc::new(serde_json::from_value(json).with_context(damaged)?),
            );
        }
        Ok(Arc::new(Self {
            dir,
            disk: FairQueue::new(THREADS, 1),
            records: Mutex::new(records),
        }))
    }

    pub fn get(&self, sandbox: &SandboxId) -> Option<Arc<CheckoutRecord>> {
        self.records.lock().get(sandbox).cloned()
    }

    pub async fn set(
        self: &Arc<Self>,
        sandbox: &SandboxId,
        record: CheckoutRecord,
    ) -> Result<(), Error> {
        self.change(sandbox, |_| Some(record)).await
    }

    pub async fn set_pull_request(
        self: &Arc<Self>,
        sandbox: &SandboxId,
        it: PullRequest,
    ) -> Result<(), Error> {
        let pull_request = Some(it);
        let change = |old: Option<CheckoutRecord>| {
            Some(CheckoutRecord {
                pull_request,
                ..old?
            })
        };
        self.change(sandbox, change).await
    }

    pub async fn add_note(
        self: &Arc<Self>,
        sandbox: &SandboxId,
        note: String,
    ) -> Result<(), Error> {
        let change = |mut record: CheckoutRecord| {
            record.notes.push(note);
            record
        };
        self.change(sandbox, |old| old.map(change)).await
    }

    pub async fn remove(self: &Arc<Self>, sandbox: &SandboxId) -> Result<(), Error> {
        match self.get(sandbox) {
            Some(_) => self.change(sandbox, |_| None).await,
            None => Ok(()),
        }
    }

    /// The file and the copy change in one job, so a caller who leaves cannot part them.
    async fn change(
        self: &Arc<Self>,
        sandbox: &SandboxId,
        change: impl FnOnce(Option<CheckoutRecord>) -> Option<CheckoutRecord> + Send + 'static,
    ) -> Result<(), Error> {
        let (this, id) = (self.clone(), sandbox.clone());
        let job = move || -> io::Result<()> {
            let path = this.dir.join(format!("{id}.json"));
            match change(this.get(&id).map(Arc::unwrap_or_clone)) {
                Some(record) => {
                    let stored = Stored {
                        format: FORMAT,
                        record: &record,
                    };
                    state_dir::replace(&path, &serde_json::to_vec(&stored)?)?;
                    this.records.lock().insert(id, Arc::new(record));
                }
                None => {
                    state_dir::remove(&path)?;
                    this.records.lock().remove(&id);
                }
            }
            Ok(())
        };
        self.disk.run(sandbox, job).await.map_err(unwritable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 1, which every later gateway must read.
    const STORED: &str = r#"{"format":1,"url":"https://example.com/a/b","branch":"x","base":"main",
        "start":"0a","pull_request":{"number":7,"url":"https://example.com/a/b/pull/7"},
        "devcontainer":{"env":{"A":"b"},"commands":["make"],"ports":[80]},"notes":["a note"]}"#;

    #[tokio::test]
    async fn format_1_is_read_and_written_whole_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let (state, id) = (StateDir::open(dir.path()).unwrap(), SandboxId::random());
        Checkouts::open(&state).unwrap();
        let path = dir.path().join(format!("repos/{id}.json"));
        fs::write(&path, STORED).unwrap();
        let store = Checkouts::open(&state).unwrap();
        store.change(&id, |it| it).await.unwrap();
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&fs::read_to_string(&path).unwrap()), json(STORED));

        fs::write(&path, r#"{"format":2}"#).unwrap();
        assert!(
            Checkouts::open(&state)
                .err()
                .unwrap()
                .to_string()
                .contains("upgrade")
        );
    }
}
