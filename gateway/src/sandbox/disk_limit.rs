//! Holds a running sandbox to its profile's `disk`, by measuring.
//!
//! Walking a large tree is costly. So it is walked only when its file system has grown by enough
//! to put it over, and now and then, since others may have freed space meanwhile.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Refusal, Reply, Request};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::activity::Activity;
use super::hooks::Shortage;
use super::mailbox::Snapshot;
use super::operations::Operations;
use super::spec;
use crate::config::{Profile, Size};
use crate::engine::SandboxMeta;
use crate::guest::{CallError, Link};
use crate::model::error::Error;
use crate::model::names::{ProfileName, SandboxId, UserName};
use crate::store::markers::Marker;

const TICK: Duration = Duration::from_secs(1);
const WALK_AT_LEAST_EVERY: Duration = Duration::from_secs(60);
/// A walk that takes too long is begun again with twice the time, up to this.
const LONGEST_WALK: Duration = Duration::from_secs(16 * 60);

/// What a sandbox that is over its limit may add, so that its owner can log in and clear up.
/// A database must write before it frees anything.
fn room_to_clear_up(limit: u64) -> u64 {
    (limit / 50).max(16 << 20)
}

/// The arithmetic, free of I/O.
#[derive(Default)]
struct Gauge {
    /// The least that any walk has found. It starts at 0 unless the owner is here to clear up.
    least: Option<u64>,
    /// What the last walk found, and all that the file system has grown by since.
    at_most: u64,
    filled: u64,
}

impl Gauge {
    fn ceiling(&self, limit: u64) -> u64 {
        match self.least {
            Some(least) if least > limit => least.saturating_add(room_to_clear_up(limit)),
            _ => limit,
        }
    }

    /// Returns whether the sandbox may be over its ceiling.
    fn take(&mut self, filled: u64, measured: Option<u64>, limit: u64) -> bool {
        let grown = filled.saturating_sub(std::mem::replace(&mut self.filled, filled));
        self.at_most = measured.unwrap_or(self.at_most.saturating_add(grown));
        self.least = self.least.into_iter().chain(measured).min();
        self.at_most > self.ceiling(limit)
    }
}

/// Returns the limit, once the sandbox has passed it.
pub async fn until_full(
    operations: Arc<Operations>,
    profile: ProfileName,
    activity: Arc<Activity>,
    snapshot: watch::Receiver<Snapshot>,
) -> Size {
    let mut configs = operations.config.subscribe();
    let (mut gauge, mut walk_at) = (Gauge::default(), Instant::now());
    let (mut has_warned, mut was_exhausted, mut patience) = (false, false, WALK_AT_LEAST_EVERY);
    // The last figure for what only the engine can measure.
    let mut outside = None;
    loop {
        let config = configs.borrow_and_update().clone();
        let limited = spec::profile(&config, &profile)
            .ok()
            .and_then(|it| Some((it, it.disk?)));
        let Some((profile, limit)) = limited else {
            let _ = configs.changed().await;
            continue;
        };
        let Snapshot {
            link, supervised, ..
        } = snapshot.borrow().clone();
        let (Some(link), Some(sandbox), Some(owner)) = (link, supervised, activity.owner()) else {
            // A spare may wait for long, whereas a link is about to come.
            sleep(if activity.owner().is_some() {
                TICK / 10
            } else {
                TICK
            })
            .await;
            continue;
        };
        let was_full = operations.markers.has(&sandbox.id, Marker::Full);
        if !was_full {
            gauge.least = Some(0);
        }
        let began = Instant::now();
        let skipping = (began >= walk_at).then(|| mounts_of(profile, &sandbox, owner));
        let Ok(answer) = timeout(patience, ask(&link, skipping)).await else {
            tracing::warn!(
                ?patience,
                "cannot measure the sandbox for its `disk` in time"
            );
            patience = (patience * 2).min(LONGEST_WALK);
            continue;
        };
        match answer {
            Ok((filled, mut measured, is_exhausted)) => {
                if let Some(inside) = measured
                    && (!profile.read_only || spec::size(&sandbox.recipe, profile) > 1)
                {
                    outside = ask_engine(&operations, &sandbox.id).await.or(outside);
                    // A part must not pass for the whole, or its owner would seem to have cleared up.
                    let figure = outside.or((!was_full).then_some(0));
                    measured = figure.map(|it| inside.saturating_add(it));
                }
                let is_over = gauge.take(filled, measured, limit.0);
                if let Some(measured) = measured {
                    was_exhausted = is_exhausted;
                    let over = Shortage::Over {
                        limit,
                        used: Size(measured),
                        is_mostly_outside: outside.is_some_and(|it| it > measured / 2),
                    };
                    let (shortage, pause) = match measured > limit.0 {
                        // So that its owner soon sees that they have cleared enough.
                        true => (Some(over), TICK * 3),
                        false => (
                            is_exhausted.then_some(Shortage::Exhausted),
                            WALK_AT_LEAST_EVERY,
                        ),
                    };
                    walk_at = began + pause;
                    record(&operations, &sandbox, owner, shortage).await;
                    if is_over {
                        return limit;
                    }
                } else if (is_over || is_exhausted != was_exhausted) && walk_at > began {
                    walk_at = began;
                    continue;
                }
            }
            Err(CallError::Refused(Refusal::Unsupported)) => {
                tracing::warn!(
                    "`disk` is not enforced until this sandbox is restarted: its guest is too old"
                );
                return std::future::pending().await;
            }
            Err(error) if link.is_open() && !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(
                    cause = Error::from(error).to_string(),
                    "cannot measure the sandbox for its `disk`"
                );
            }
            Err(_) => {}
        }
        // A walk gets at most half of the time.
        sleep_until(began + TICK.max(2 * began.elapsed())).await;
    }
}

async fn ask_engine(operations: &Operations, id: &SandboxId) -> Option<u64> {
    match timeout(WALK_AT_LEAST_EVERY, operations.engine.disk_use_outside(id)).await {
        Ok(Ok(found)) => Some(found),
        failed => {
            tracing::warn!(?failed, "cannot measure a root or a service for `disk`");
            None
        }
    }
}

async fn record(
    operations: &Operations,
    sandbox: &SandboxMeta,
    owner: &UserName,
    shortage: Option<Shortage>,
) {
    for hook in &operations.hooks {
        hook.on_measured(sandbox, owner, shortage);
    }
    let noted = match shortage {
        Some(Shortage::Over { .. }) => operations.markers.set(&sandbox.id, Marker::Full).await,
        _ => operations.markers.clear(&sandbox.id, Marker::Full).await,
    };
    if let Err(error) = noted {
        tracing::warn!(%error, "cannot note whether a sandbox is full");
    }
}

fn mounts_of(profile: &Profile, sandbox: &SandboxMeta, owner: &UserName) -> Vec<String> {
    let name = sandbox.name.to_string();
    (profile
        .mounts
        .iter()
        .map(|it| it.target.expand(owner, &name)))
    .collect()
}

async fn ask(
    link: &Link,
    skipping: Option<Vec<String>>,
) -> Result<(u64, Option<u64>, bool), CallError> {
    let expected = |reply| match reply {
        Reply::Disk {
            filled,
            measured,
            is_exhausted,
        } => Some((filled, measured, is_exhausted)),
        _ => None,
    };
    Ok(link.call(&Request::Disk { skipping }, expected).await?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Each step is what the file system holds, what a walk found, and whether that may be over 100.
    fn play(steps: &[(u64, Option<u64>, bool)]) {
        let mut gauge = Gauge::default();
        for &(filled, measured, is_over) in steps {
            let verdict = gauge.take(filled * MIB, measured.map(|it| it * MIB), 100 * MIB);
            assert_eq!(verdict, is_over, "at {filled}, {measured:?}");
        }
    }

    #[test]
    fn growth_of_the_file_system_calls_for_a_walk_whatever_others_have_freed() {
        play(&[
            (1000, Some(60), false),
            (1030, None, false),
            (500, None, false),
            (520, None, true),
            (520, Some(70), false),
            (560, Some(101), true),
        ]);
    }

    #[test]
    fn one_that_starts_over_its_limit_may_shrink_and_not_grow() {
        play(&[
            (0, Some(300), false),
            (0, Some(310), false),
            (0, Some(200), false),
            (0, Some(220), true),
        ]);
        play(&[
            (0, Some(300), false),
            (0, Some(10), false),
            (0, Some(100), false),
            (0, Some(101), true),
        ]);
    }
}
