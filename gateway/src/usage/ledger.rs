//! The figures in memory, so that neither a request nor `ls` waits for the disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::files::{DAY, DETAILED, Files, Key, MINUTE, Sums};
use super::tokens::Tokens;
use crate::audit::SandboxRef;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::DiskQueue;
use crate::store::state_dir::StateDir;

const RETRY: Duration = Duration::from_secs(5);

/// Sums by the model's name.
pub type ByModel = BTreeMap<String, Tokens>;

/// What one sandbox has used of one model.
pub struct Row {
    pub sandbox: SandboxRef,
    pub model: String,
    pub tokens: Tokens,
}

pub struct Ledger {
    files: Files,
    memory: Mutex<Memory>,
    added: Notify,
}

#[derive(Default)]
struct Memory {
    users: HashMap<UserName, Account>,
    /// What removed users have used. It counts against no later user of the same name.
    departed: Account,
    sandboxes: HashMap<SandboxId, ByModel>,
    /// Sums, so that a slow disk costs no memory for each request.
    unwritten: Sums,
}

#[derive(Default)]
struct Account {
    days: Sums,
    /// The same figures, for the latest days only.
    minutes: Sums,
}

impl Memory {
    fn add(&mut self, key: Key, tokens: &Tokens, now: i64) {
        let models = self.sandboxes.entry(key.sandbox.id.clone()).or_default();
        models.entry(key.model.clone()).or_default().add(tokens);
        let account = self.users.entry(key.sandbox.owner.clone()).or_default();
        account.days.entry(key.by_day()).or_default().add(tokens);
        account.minutes.entry(key).or_default().add(tokens);
        while let Some(old) =
            (account.minutes.first_entry()).filter(|it| it.key().time < now - DETAILED)
        {
            old.remove();
        }
    }
}

/// The latest sums, from the one that holds `time` on.
fn from(sums: &Sums, time: i64, length: i64) -> impl Iterator<Item = (&Key, &Tokens)> {
    sums.iter()
        .rev()
        .take_while(move |(key, _)| key.time + length > time)
}

impl Ledger {
    /// Blocks on the disk.
    pub fn open(state: &StateDir) -> anyhow::Result<Arc<Self>> {
        let files = Files::open(state)?;
        let (mut memory, now) = (Memory::default(), Timestamp::now().as_second());
        for (key, tokens) in files.read_all()? {
            memory.add(key, &tokens, now);
        }
        Ok(Arc::new(Self {
            files,
            memory: Mutex::new(memory),
            added: Notify::new(),
        }))
    }

    pub fn add(&self, sandbox: &SandboxRef, model: &str, tokens: &Tokens) {
        let now = Timestamp::now().as_second();
        let key = Key {
            time: now - now.rem_euclid(MINUTE),
            sandbox: sandbox.clone(),
            model: model.into(),
        };
        let mut memory = self.memory.lock();
        memory.unwritten.entry(key.clone()).or_default().add(tokens);
        memory.add(key, tokens, now);
        self.added.notify_one();
    }

    /// Takes these sandboxes out of `user`'s figures, and leaves them in everyone's.
    pub fn disown(&self, user: &UserName, sandboxes: &BTreeSet<SandboxId>) {
        let Memory {
            users, departed, ..
        } = &mut *self.memory.lock();
        if let Some(account) = users.get_mut(user) {
            let is_gone = |key: &Key, _: &mut Tokens| sandboxes.contains(&key.sandbox.id);
            departed.days.extend(account.days.extract_if(.., is_gone));
            departed
                .minutes
                .extend(account.minutes.extract_if(.., is_gone));
        }
    }

    /// The sum of all that is on record.
    pub fn total(&self) -> Tokens {
        let memory = self.memory.lock();
        let mut sum = Tokens::default();
        (memory.sandboxes.values().flat_map(ByModel::values)).for_each(|it| sum.add(it));
        sum
    }

    pub fn of_sandbox(&self, sandbox: &SandboxId) -> ByModel {
        let memory = self.memory.lock();
        memory.sandboxes.get(sandbox).cloned().unwrap_or_default()
    }

    /// The sum of all that a sandbox has used. `None` if it has made no request.
    pub fn total_of(&self, sandbox: &SandboxId) -> Option<Tokens> {
        self.of_sandbox(sandbox)
            .into_values()
            .reduce(|mut sum, more| {
                sum.add(&more);
                sum
            })
    }

    /// A user's figures from the start of the day `first` on.
    pub(super) fn of_user(&self, user: &UserName, first: Timestamp) -> ByModel {
        let memory = self.memory.lock();
        let mut models = ByModel::new();
        let accounts = memory.users.get(user).into_iter();
        for (key, tokens) in accounts.flat_map(|it| from(&it.days, first.as_second(), DAY)) {
            models.entry(key.model.clone()).or_default().add(tokens);
        }
        models
    }

    /// One user's, or everyone's. `since` is rounded down to its minute, or if it is old to its day.
    pub fn rows(&self, owner: Option<&UserName>, since: Option<Timestamp>) -> Vec<Row> {
        let since = since.map_or(i64::MIN, Timestamp::as_second);
        let is_recent = since > Timestamp::now().as_second() - DETAILED;
        let mut rows: BTreeMap<_, Tokens> = BTreeMap::new();
        let memory = self.memory.lock();
        let accounts = memory
            .users
            .iter()
            .filter(|(user, _)| owner.is_none_or(|it| it == *user));
        let departed = owner.is_none().then_some(&memory.departed);
        for account in accounts.map(|it| it.1).chain(departed) {
            let sums = match is_recent {
                true => from(&account.minutes, since, MINUTE),
                false => from(&account.days, since, DAY),
            };
            for (key, tokens) in sums {
                rows.entry((&key.sandbox, &key.model))
                    .or_default()
                    .add(tokens);
            }
        }
        let rows = rows.into_iter().map(|((sandbox, model), tokens)| Row {
            sandbox: sandbox.clone(),
            model: model.clone(),
            tokens,
        });
        rows.collect()
    }

    /// Writes figures as they come, and all that is left once `stopping` is cancelled.
    pub async fn keep_writing(self: Arc<Self>, stopping: CancellationToken) {
        let disk = DiskQueue::new(1);
        let mut compacted_on = None;
        loop {
            let is_last = stopping
                .run_until_cancelled(self.added.notified())
                .await
                .is_none();
            let now = Timestamp::now().as_second();
            let is_new_day = compacted_on.replace(now / DAY) != Some(now / DAY);
            let this = self.clone();
            if let Err(error) = disk
                .run(move || this.write(is_new_day.then_some(now)))
                .await
            {
                tracing::warn!(%error, "cannot write the usage; it is kept in memory, and tried again");
                stopping.run_until_cancelled(sleep(RETRY)).await;
                self.added.notify_one();
            }
            if is_last {
                return;
            }
        }
    }

    fn write(&self, compact_at: Option<i64>) -> std::io::Result<()> {
        let mut sums = std::mem::take(&mut self.memory.lock().unwritten);
        let written = self.files.append(&mut sums);
        for (key, tokens) in sums {
            self.memory
                .lock()
                .unwritten
                .entry(key)
                .or_default()
                .add(&tokens);
        }
        written?;
        compact_at.map_or(Ok(()), |now| {
            self.files.compact(now).map_err(std::io::Error::other)
        })
    }
}
