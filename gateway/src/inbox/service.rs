//! Every sandbox's [`Record`]: in memory, and soon after each change in `state_dir/inbox/ID.json`.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, ensure};
use arq_wire::agent::{AgentState, AgentStatus, Report};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::answers::Answers;
use super::item::{Item, Matter};
use super::record::{FORMAT, Record};
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::DiskQueue;
use crate::store::state_dir::{self, StateDir};

const RETRY: Duration = Duration::from_secs(5);

/// Changes with anything about a user's agents or items.
#[derive(Clone, Copy, Default)]
pub struct Change {
    /// Counts how often one of their sandboxes has been made, started, stopped or removed.
    pub roster: u64,
}

pub struct Inbox {
    dir: PathBuf,
    pub(super) answers: Answers,
    memory: Mutex<Memory>,
    has_unsaved: Notify,
    has_news: Notify,
}

#[derive(Default)]
struct Memory {
    records: HashMap<SandboxId, Record>,
    unsaved: HashSet<SandboxId>,
    changes: HashMap<UserName, watch::Sender<Change>>,
}

impl Memory {
    fn changes_of(&mut self, user: &UserName) -> &watch::Sender<Change> {
        self.changes.entry(user.clone()).or_default()
    }
}

impl Inbox {
    /// Blocks on the disk.
    pub fn open(state: &StateDir) -> anyhow::Result<Arc<Self>> {
        let dir = state.path().join("inbox");
        state_dir::make_private_dir(&dir)?;
        let mut memory = Memory::default();
        let paths = fs::read_dir(&dir)?.flatten().map(|file| file.path());
        for path in paths.filter(|path| path.extension().is_some_and(|it| it == "json")) {
            let shown = path.display();
            let damaged = || format!("cannot read {shown}; remove it");
            let json: Value = serde_json::from_slice(&fs::read(&path)?).with_context(damaged)?;
            let format = &json["format"];
            ensure!(
                *format == FORMAT,
                "{shown} has format {format}; upgrade arq-gateway"
            );
            let record: Record = serde_json::from_value(json).with_context(damaged)?;
            memory.records.insert(record.sandbox.id.clone(), record);
        }
        Ok(Arc::new(Self {
            answers: Answers::new(dir.clone()),
            dir,
            memory: Mutex::new(memory),
            has_unsaved: Notify::new(),
            has_news: Notify::new(),
        }))
    }

    /// The last that the sandbox's agent said of itself.
    pub fn report(&self, sandbox: &SandboxId) -> Option<Report> {
        self.memory.lock().records.get(sandbox)?.report.clone()
    }

    /// The state of each agent that runs.
    pub fn states(&self) -> Vec<AgentState> {
        let memory = self.memory.lock();
        let reports = memory.records.values().filter_map(|it| it.report.as_ref());
        reports.map(|it| it.state).collect()
    }

    /// Whether the sandbox is over its `disk`, or has no room left.
    pub fn is_full(&self, sandbox: &SandboxId, config: &Config) -> bool {
        let memory = self.memory.lock();
        memory
            .records
            .get(sandbox)
            .is_some_and(|it| it.is_full(config))
    }

    pub fn full_sandboxes(&self, config: &Config) -> usize {
        let memory = self.memory.lock();
        memory
            .records
            .values()
            .filter(|it| it.is_full(config))
            .count()
    }

    /// How the agent's last turn ended.
    pub fn outcome(&self, sandbox: &SandboxId) -> Option<Matter> {
        self.memory.lock().records.get(sandbox)?.outcome.clone()
    }

    /// The answer of the last turn that ended well.
    pub async fn kept_answer(&self, sandbox: &SandboxId) -> Option<String> {
        self.answers.get(sandbox).await
    }

    /// The most pressing first, and of those the oldest.
    pub fn items(&self, user: &UserName) -> Vec<(SandboxRef, Item)> {
        let memory = self.memory.lock();
        let own = memory
            .records
            .values()
            .filter(|it| it.sandbox.owner == *user);
        let items = own.flat_map(|it| {
            it.items
                .iter()
                .map(|item| (it.sandbox.clone(), item.clone()))
        });
        let mut items = Vec::from_iter(items);
        items.sort_by_key(|(sandbox, it)| (it.matter.rank(), it.since_ms, sandbox.name.clone()));
        items
    }

    pub fn changes(&self, user: &UserName) -> watch::Receiver<Change> {
        self.memory.lock().changes_of(user).subscribe()
    }

    pub fn add(&self, sandbox: &SandboxRef, matter: Matter) {
        self.edit(sandbox, |record| record.add(matter));
    }

    /// Takes out the sandbox's items that `is_settled` picks.
    pub fn settle(&self, sandbox: &SandboxRef, is_settled: impl Fn(&Item) -> bool) {
        self.edit(sandbox, |record| record.items.retain(|it| !is_settled(it)));
    }

    pub fn note_notified(&self, sandbox: &SandboxRef, item: &Item) {
        self.edit(sandbox, |record| {
            let same = record.items.iter_mut().filter(|it| *it == item);
            same.for_each(|it| it.is_notified = true);
        });
    }

    /// The users who have items that their webhooks have not been dealt with for.
    pub fn with_news(&self) -> BTreeSet<UserName> {
        let memory = self.memory.lock();
        let has_news = |it: &&Record| it.items.iter().any(|item| !item.is_notified);
        memory
            .records
            .values()
            .filter(has_news)
            .map(|it| it.sandbox.owner.clone())
            .collect()
    }

    /// Returns once [`Self::with_news`] may have grown. It is for one caller.
    pub async fn news(&self) {
        self.has_news.notified().await;
    }

    /// Returns whether the agent has come to a new state.
    pub(super) fn take_status(&self, sandbox: &SandboxRef, status: &AgentStatus) -> bool {
        self.edit(sandbox, |record| record.take_status(status))
    }

    pub fn note_stopped(&self, sandbox: &SandboxRef) {
        self.edit(sandbox, Record::note_stopped);
    }

    pub(super) fn note_roster_change(&self, user: &UserName) {
        self.memory
            .lock()
            .changes_of(user)
            .send_modify(|it| it.roster += 1);
    }

    pub(super) fn forget(&self, sandbox: &SandboxId) {
        let mut memory = self.memory.lock();
        if let Some(record) = memory.records.remove(sandbox) {
            memory.unsaved.insert(sandbox.clone());
            memory.changes_of(&record.sandbox.owner).send_modify(|_| {});
            self.has_unsaved.notify_one();
        }
    }

    fn edit<T>(&self, sandbox: &SandboxRef, edit: impl FnOnce(&mut Record) -> T) -> T {
        let mut memory = self.memory.lock();
        let before = memory.records.get(&sandbox.id).cloned();
        let before = before.unwrap_or_else(|| Record::new(sandbox.clone()));
        let mut record = before.clone();
        let edited = edit(&mut record);
        if record == before {
            return edited;
        }
        // A working agent's message changes at each step, and its guest gives it again.
        let working_since = |it: &Record| {
            let report = it
                .report
                .as_ref()
                .filter(|it| it.state == AgentState::Working);
            report.map(|it| it.since_ms)
        };
        let goes_on =
            working_since(&record).is_some() && working_since(&record) == working_since(&before);
        if !goes_on || record.items != before.items {
            memory.unsaved.insert(sandbox.id.clone());
            self.has_unsaved.notify_one();
            self.has_news.notify_one();
        }
        memory.records.insert(sandbox.id.clone(), record);
        memory.changes_of(&sandbox.owner).send_modify(|_| {});
        edited
    }

    /// Saves records as they change, and all that are left once `stopping` is cancelled.
    pub async fn keep_saving(self: Arc<Self>, stopping: CancellationToken) {
        let disk = DiskQueue::new(1);
        loop {
            let is_last = stopping
                .run_until_cancelled(self.has_unsaved.notified())
                .await
                .is_none();
            let this = self.clone();
            if let Err(error) = disk.run(move || this.save()).await {
                tracing::warn!(%error, "cannot save the inbox; it is kept in memory, and tried again");
                stopping.run_until_cancelled(sleep(RETRY)).await;
                self.has_unsaved.notify_one();
            }
            if is_last {
                return;
            }
        }
    }

    fn save(&self) -> io::Result<()> {
        let unsaved = std::mem::take(&mut self.memory.lock().unsaved);
        let mut saved = Ok(());
        for id in unsaved {
            let path = self.dir.join(format!("{id}.json"));
            let record = self.memory.lock().records.get(&id).cloned();
            let written = match record {
                Some(record) => state_dir::replace(&path, &serde_json::to_vec(&record)?),
                None => state_dir::remove(&path).map(drop),
            };
            if written.is_err() {
                self.memory.lock().unsaved.insert(id);
                saved = written;
            }
        }
        saved
    }
}
