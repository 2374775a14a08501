//! Watches a running sandbox for its profile's `idle_stop` and `max_runtime`.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Reply, Request};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::activity::Activity;
use super::machine::Limit;
use super::mailbox::Snapshot;
use super::spec;
use crate::config::LiveConfig;
use crate::guest::Link;
use crate::model::names::ProfileName;

/// Also how soon a reloaded setting applies.
const MAX_TICK: Duration = Duration::from_secs(15);
const MIN_TICK: Duration = Duration::from_millis(500);
/// Below this share of one core, a sandbox is waiting and not working.
const IDLE_SHARE: f64 = 0.02;
/// A guest counts processor time in steps of this size.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Returns when a limit is reached.
pub async fn until_limit(
    config: LiveConfig,
    profile: ProfileName,
    activity: Arc<Activity>,
    snapshot: watch::Receiver<Snapshot>,
) -> Limit {
    let mut meter = CpuMeter::default();
    loop {
        let (idle_stop, max_runtime) = spec::profile(&config.get(), &profile)
            .map(|profile| (profile.idle_stop, profile.max_runtime))
            .unwrap_or_default();
        let eighths = idle_stop
            .iter()
            .chain(&max_runtime)
            .map(|limit| limit.0 / 8);
        sleep(eighths.fold(MAX_TICK, Duration::min).max(MIN_TICK)).await;
        // A spare is never idle, and its time has not begun.
        if activity.owner().is_none() {
            continue;
        }
        if let Some(limit) = max_runtime.filter(|limit| activity.uptime() >= limit.0) {
            return Limit::MaxRuntime(limit);
        }
        if let Some(limit) = idle_stop {
            let link = snapshot.borrow().link.clone();
            if meter.is_working(link.as_deref()).await {
                activity.touch();
            }
            if activity.idle_for() >= limit.0 {
                return Limit::IdleStop(limit);
            }
        }
    }
}

/// The processor time that the guest last reported, and when.
#[derive(Default)]
struct CpuMeter(Option<(Duration, Instant)>);

impl CpuMeter {
    /// Whether the sandbox has used the processor since the last call. When in doubt, it has.
    async fn is_working(&mut self, link: Option<&Link>) -> bool {
        let Some(link) = link else {
            return true;
        };
        let asking = link.call(&Request::Status, |reply| match reply {
            Reply::Status { cpu_ms } => Some(Duration::from_millis(cpu_ms)),
            _ => None,
        });
        // A guest that never answers must not put off the check of `max_runtime`.
        let Ok(Ok((total, _))) = timeout(MAX_TICK, asking).await else {
            return true;
        };
        let Some((before, then)) = self.0.replace((total, Instant::now())) else {
            return true;
        };
        let used = total.abs_diff(before);
        used > CLOCK_TICK && used > then.elapsed().mul_f64(IDLE_SHARE)
    }
}
