//! Keeps recordings within `keep` and `recordings_size`, at the cost of those who hold the most.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::folder::{Folder, Recording, TerminalKind};
use crate::audit::account::{self, Account, Usage};
use crate::audit::event::Event;
use crate::audit::log::{Draft, Log};
use crate::audit::sandbox_ref::SandboxRef;
use crate::config::{AuditSettings, LiveConfig};
use crate::runtime::DiskQueue;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// The least that a recording counts for, since even a short one takes a block of the disk.
const MIN_COST: u64 = 4096;

/// Prunes now, whenever the recordings have grown by much, and once a minute.
pub async fn keep_pruning(folder: Arc<Folder>, config: LiveConfig, log: Log) {
    let disk = DiskQueue::new(1);
    loop {
        let pass = Pass {
            folder: folder.clone(),
            settings: config.get().audit.clone(),
            log: log.clone(),
        };
        if let Err(error) = disk.run(move || pass.run()).await {
            tracing::error!(%error, "cannot prune the recordings");
        }
        tokio::time::sleep(MIN_INTERVAL).await;
        let _ = tokio::time::timeout(MAX_INTERVAL - MIN_INTERVAL, folder.grown()).await;
    }
}

/// One account's recordings.
type Holdings = Vec<(SandboxRef, Recording)>;

/// One pruning of the whole folder. Its methods block on the disk.
struct Pass {
    folder: Arc<Folder>,
    settings: AuditSettings,
    log: Log,
}

impl Pass {
    fn run(&self) -> io::Result<()> {
        let mut accounts = self.remove_expired()?;
        let usage: Usage<Account> = accounts
            .iter()
            .map(|(account, holdings)| {
                (
                    account.clone(),
                    holdings.iter().map(|(_, it)| cost(it)).sum(),
                )
            })
            .collect();
        for (account, excess) in account::excess(&usage, self.settings.recordings_size.0) {
            let mut holdings = accounts.remove(&account).unwrap_or_default();
            self.remove_oldest(&mut holdings, excess);
            self.end_largest(&mut holdings);
        }
        Ok(())
    }

    /// Returns what is left.
    fn remove_expired(&self) -> io::Result<BTreeMap<Account, Holdings>> {
        let mut accounts = BTreeMap::<Account, Holdings>::new();
        for owner in self.folder.owners()? {
            for sandbox in self.folder.sandboxes(&owner)? {
                let mut left = self.folder.recordings(&sandbox)?;
                left.retain(|it| !(self.settings.has_expired(it.modified) && self.remove(it)));
                if left.is_empty() {
                    self.folder.remove_if_empty(&sandbox);
                }
                for recording in left {
                    let account = match recording.kind {
                        TerminalKind::Session => Account::User(owner.clone()),
                        TerminalKind::Main => Account::SandboxesOf(owner.clone()),
                    };
                    accounts
                        .entry(account)
                        .or_default()
                        .push((sandbox.clone(), recording));
                }
            }
        }
        Ok(accounts)
    }

    /// Frees `excess` bytes from the sandboxes that hold the most, and says so in the timeline of
    /// each that loses a recording.
    fn remove_oldest(&self, holdings: &mut Holdings, mut excess: u64) {
        holdings.sort_by_key(|(_, recording)| recording.modified);
        let mut held = Usage::new();
        for (sandbox, recording) in &*holdings {
            *held.entry(&sandbox.id).or_default() += cost(recording);
        }
        let mut owed = account::divide(&held, excess);
        let mut removed = BTreeMap::<&SandboxRef, u64>::new();
        for (sandbox, recording) in &*holdings {
            let Some(owed) = owed.get_mut(&sandbox.id) else {
                continue;
            };
            // A recording goes whole, so the account may fit before each sandbox has given its part.
            if excess > 0 && *owed > 0 && self.remove(recording) {
                *owed = owed.saturating_sub(cost(recording));
                excess = excess.saturating_sub(cost(recording));
                *removed.entry(sandbox).or_default() += 1;
            }
        }
        for (sandbox, count) in removed {
            self.log.push(Draft::new(
                Some(sandbox),
                &Event::RecordingsDropped { count },
            ));
        }
    }

    /// Ends the largest open recordings of an account whose open ones alone exceed the limit for
    /// all. They are not pruned, so enough terminals could otherwise fill the disk.
    fn end_largest(&self, holdings: &mut Holdings) {
        holdings.sort_by_key(|(_, recording)| Reverse(recording.size));
        let open: Vec<_> = holdings
            .iter()
            .filter_map(|(_, recording)| Some((recording.size, self.folder.lease_of(recording)?)))
            .collect();
        let mut total: u64 = open.iter().map(|(size, _)| size).sum();
        for (size, lease) in open {
            if total > self.settings.recordings_size.0 {
                lease.revoke();
                total -= size;
            }
        }
    }

    /// Tells whether it was removed. One file that cannot be does not stop the pass.
    fn remove(&self, recording: &Recording) -> bool {
        self.folder.remove(recording).unwrap_or_else(|error| {
            tracing::error!(%error, id = recording.id, "cannot prune a recording");
            false
        })
    }
}

fn cost(recording: &Recording) -> u64 {
    recording.size.max(MIN_COST)
}
