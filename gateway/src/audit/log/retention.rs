//! Keeps the log within `keep` and `max_size`, at the cost of those who wrote the most.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio_util::sync::CancellationToken;

use super::files::{LogFiles, MAX_FILE_AGE, Segment};
use super::thinning::{self, Tally};
use crate::audit::account::{self, Account, Subaccount, Usage};
use crate::config::{AuditSettings, LiveConfig};
use crate::runtime::DiskQueue;

const INTERVAL: Duration = Duration::from_secs(60);
/// One part in so many is set aside for lines without a user, which get no more of a full log.
const ANONYMOUS_PART: u64 = 16;
/// The name of a thinned segment until it is whole.
const STAGED: &str = "thinning.tmp";

/// Prunes now, after each rotation, and once a minute. It is apart from the writer, which a long
/// pass therefore does not hold up.
pub async fn keep_pruning(files: Arc<LogFiles>, config: LiveConfig) {
    let disk = DiskQueue::new(1);
    let cancelled = CancellationToken::new();
    let _cancels_with_this_task = cancelled.clone().drop_guard();
    let mut pruner = Pruner {
        files: files.clone(),
        tallies: BTreeMap::new(),
        cancelled,
    };
    loop {
        let settings = config.get().audit.clone();
        let pruning = disk.run(move || {
            if let Err(error) = pruner.prune(&settings) {
                tracing::error!(%error, "cannot prune the audit log");
            }
            Ok(pruner)
        });
        pruner = match pruning.await {
            Ok(pruner) => pruner,
            Err(error) => return tracing::error!(%error, "the audit log's pruner has failed"),
        };
        let _ = tokio::time::timeout(INTERVAL, files.rotated()).await;
    }
}

/// Its methods block on the disk.
struct Pruner {
    files: Arc<LogFiles>,
    /// A segment does not change, so it is read once, and only when the log is full.
    tallies: BTreeMap<Segment, Tally>,
    cancelled: CancellationToken,
}

impl Pruner {
    fn prune(&mut self, settings: &AuditSettings) -> io::Result<()> {
        for segment in self.files.segments()? {
            if settings.has_expired(segment.modified) {
                self.files.remove(&segment)?;
            }
        }
        // The current file may grow to its full size before the next pass.
        let limit = settings.max_size.0 - settings.rotation_size();
        // Marks take room too, so one round may not be enough.
        loop {
            let segments = self.files.segments()?;
            if segments.iter().map(|segment| segment.size).sum::<u64>() <= limit {
                return Ok(());
            }
            let Some(usage) = self.usage(&segments)? else {
                return Ok(());
            };
            let mut excess = self.by_subaccount(&excess(usage, limit));
            let before = excess.clone();
            self.drop_excess(segments, &mut excess, settings.rotation_size())?;
            if excess == before {
                return Ok(());
            }
        }
    }

    /// `None` if the pass is cancelled.
    fn usage(&mut self, segments: &[Segment]) -> io::Result<Option<Usage<Account>>> {
        self.tallies
            .retain(|segment, _| segments.binary_search(segment).is_ok());
        for segment in segments {
            if self.cancelled.is_cancelled() {
                return Ok(None);
            }
            if !self.tallies.contains_key(segment) {
                self.tallies.insert(segment.clone(), Tally::of(segment)?);
            }
        }
        let mut usage = Usage::new();
        for (account, bytes) in self.tallies.values().flat_map(|tally| &tally.all) {
            *usage.entry(account.clone()).or_default() += bytes;
        }
        Ok(Some(usage))
    }

    /// Divides what each account must give up among its parts.
    fn by_subaccount(&self, excess: &Usage<Account>) -> Usage<Subaccount> {
        let mut accounts = BTreeMap::<&Account, Usage<Subaccount>>::new();
        for (part, bytes) in self.tallies.values().flat_map(|tally| &tally.droppable) {
            let parts = accounts.entry(&part.account).or_default();
            *parts.entry(part.clone()).or_default() += bytes;
        }
        let divided = excess
            .iter()
            .filter_map(|(account, amount)| Some(account::divide(accounts.get(account)?, *amount)));
        divided.flatten().collect()
    }

    /// Thins the segments that hold the oldest lines of the subaccounts in `excess`, and no others.
    fn drop_excess(
        &self,
        segments: Vec<Segment>,
        excess: &mut Usage<Subaccount>,
        file_size: u64,
    ) -> io::Result<()> {
        let mut previous: Option<Segment> = None;
        for segment in segments {
            let dropped = self.bytes_to_drop(&segment, excess);
            if dropped == 0 || self.cancelled.is_cancelled() {
                previous = Some(segment);
                continue;
            }
            // What is left joins the segment before it, or a flood would leave countless small files.
            let left = segment.size.saturating_sub(dropped);
            let joined = previous.filter(|it| {
                let has_room = left == 0 || it.size + left <= file_size;
                it.is_thinned && has_room && day(it) == day(&segment)
            });
            let thinned = match &joined {
                Some(first) => self.thin(first, Some(&segment), excess),
                None => self.thin(&segment, None, excess),
            };
            previous = match thinned {
                // Lowering `max_size` must free a disk that has no room even for a mark.
                Err(error) if error.kind() == io::ErrorKind::StorageFull && left == 0 => {
                    tracing::warn!(file = %segment.path.display(), "the disk is full; pruned without a mark");
                    return self.files.remove(&segment);
                }
                thinned => thinned?,
            };
        }
        Ok(())
    }

    fn bytes_to_drop(&self, segment: &Segment, excess: &Usage<Subaccount>) -> u64 {
        let held = self
            .tallies
            .get(segment)
            .into_iter()
            .flat_map(|tally| &tally.droppable);
        held.filter_map(|(part, bytes)| Some(bytes.min(excess.get(part)?)))
            .sum()
    }

    fn thin(
        &self,
        first: &Segment,
        second: Option<&Segment>,
        excess: &mut Usage<Subaccount>,
    ) -> io::Result<Option<Segment>> {
        let staged = self.files.dir().join(STAGED);
        let mut stage_and_replace = || {
            let mut options = File::options();
            options.write(true).create(true).truncate(true).mode(0o600);
            let mut output = options.open(&staged)?;
            let segments = [first].into_iter().chain(second);
            thinning::thin(segments, excess, self.files.dir(), &mut output)?;
            // `keep` goes by this time.
            output.set_modified(second.unwrap_or(first).modified)?;
            output.sync_all()?;
            self.files.replace(first, second, &staged)
        };
        stage_and_replace().inspect_err(|_| {
            let _ = fs::remove_file(&staged);
        })
    }
}

/// What each account must give up. Strangers have a fixed part, so they take nothing from users.
fn excess(mut usage: Usage<Account>, limit: u64) -> Usage<Account> {
    let anonymous = usage.remove(&Account::Anonymous).unwrap_or(0);
    let set_aside = limit / ANONYMOUS_PART;
    let mut excess = account::excess(&usage, limit - set_aside);
    excess.insert(Account::Anonymous, anonymous.saturating_sub(set_aside));
    excess
}

/// Only segments of one day are joined, so that no line outlasts `keep` by much.
fn day(segment: &Segment) -> u64 {
    let since_epoch = segment
        .modified
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    since_epoch.as_secs() / MAX_FILE_AGE.as_secs()
}
