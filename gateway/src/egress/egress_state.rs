//! One sandbox's traffic: its caps, its open passages and its counts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::guest::Link;
use crate::model::hosts::Target;
use crate::sandbox::{ActivityGuard, SandboxHandle};
use parking_lot::Mutex;

const MAX_HOSTS: usize = 256;
/// A look-up takes a thread, and cannot be cancelled.
const MAX_LOOK_UPS: usize = 4;
const LOG_LINES: u32 = 100;
const LOG_PERIOD: Duration = Duration::from_secs(10);

pub struct EgressState {
    pub outward: Arc<Semaphore>,
    pub inward: Arc<Semaphore>,
    pub look_ups: Arc<Semaphore>,
    /// Set while it has a link.
    pub running: Mutex<Option<(SandboxHandle, Arc<Link>)>>,
    flows: Mutex<HashMap<u64, (FlowKind, CancellationToken)>>,
    counts: Mutex<Counts>,
    /// When the period began, and how many lines it has had.
    logged: Mutex<(Instant, u32)>,
}

#[derive(Clone, Default)]
pub struct Counts {
    /// By host and port.
    pub hosts: BTreeMap<(String, u16), Count>,
    /// Requests that did not fit in `hosts`.
    pub unlisted: u64,
    /// How many of those were let through.
    pub unlisted_reached: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub reached: u64,
    pub refused: u64,
    last: Option<Instant>,
}

/// What lets a passage be open, and can be taken away.
#[derive(Clone, PartialEq)]
pub enum FlowKind {
    Host(Target),
    Preview(u16),
    Fixed,
}

/// An open tunnel or request. It keeps its sandbox from being idle.
pub struct Flow {
    egress_state: Arc<EgressState>,
    id: u64,
    _busy: ActivityGuard,
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.egress_state.flows.lock().remove(&self.id);
    }
}

impl EgressState {
    pub fn new(connections: usize) -> Arc<Self> {
        let permits = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        let (running, flows, counts) = Default::default();
        let logged = Mutex::new((Instant::now(), 0));
        Arc::new(Self {
            outward: permits(connections),
            inward: permits(connections),
            look_ups: permits(MAX_LOOK_UPS),
            running,
            flows,
            counts,
            logged,
        })
    }

    /// Waits until it has a link.
    pub async fn linked(&self) -> (SandboxHandle, Arc<Link>) {
        loop {
            if let Some(running) = self.running.lock().clone() {
                return running;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// `cut` is cancelled if the purpose is taken away.
    pub fn open(
        self: &Arc<Self>,
        handle: &SandboxHandle,
        kind: FlowKind,
        cancel: &CancellationToken,
    ) -> Flow {
        let id = rand::random();
        self.flows.lock().insert(id, (kind, cancel.clone()));
        Flow {
            egress_state: self.clone(),
            id,
            _busy: handle.busy(),
        }
    }

    pub fn cancel(&self, is_gone: impl Fn(&FlowKind) -> bool) {
        let open: Vec<_> = self.flows.lock().values().cloned().collect();
        open.iter()
            .filter(|(kind, _)| is_gone(kind))
            .for_each(|(_, cancel)| cancel.cancel());
    }

    pub fn count(&self, host: &str, port: u16, reached: bool) {
        let (key, mut counts) = (
            (crate::model::text::sanitize(&format!("{host:.253}")), port),
            self.counts.lock(),
        );
        if counts.hosts.len() >= MAX_HOSTS && !counts.hosts.contains_key(&key) {
            // The newest refusal is the one that the owner is looking for.
            let least_useful = counts
                .hosts
                .iter()
                .min_by_key(|(_, count)| (count.reached > 0, count.last))
                .map(|(key, _)| key.clone());
            let dropped = least_useful
                .and_then(|key| counts.hosts.remove(&key))
                .unwrap_or_default();
            counts.unlisted += dropped.reached + dropped.refused;
            counts.unlisted_reached += dropped.reached;
        }
        let count = counts.hosts.entry(key).or_default();
        count.last = Some(Instant::now());
        *(if reached {
            &mut count.reached
        } else {
            &mut count.refused
        }) += 1;
    }

    pub fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }

    /// Whether this sandbox may have another line in the log.
    pub fn may_log(&self, at_the_limit: impl FnOnce()) -> bool {
        let mut logged = self.logged.lock();
        if logged.0.elapsed() >= LOG_PERIOD {
            *logged = (Instant::now(), 0);
        }
        logged.1 = logged.1.saturating_add(1);
        if logged.1 == LOG_LINES + 1 {
            at_the_limit();
        }
        logged.1 <= LOG_LINES
    }
}
