//! One sandbox's traffic: its caps, its open passages and its counts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::hosts::Target;
use crate::link::Link;
use crate::lock::Lock;
use crate::sandboxes::{Busy, Tenant};

const MAX_HOSTS: usize = 256;
/// A look-up takes a thread, and cannot be cancelled.
const MAX_LOOK_UPS: usize = 4;
const LOG_LINES: u32 = 100;
const LOG_PERIOD: Duration = Duration::from_secs(10);

pub struct Site {
    pub outward: Arc<Semaphore>,
    pub inward: Arc<Semaphore>,
    pub look_ups: Arc<Semaphore>,
    /// Set while it has a link.
    pub running: Lock<Option<(Tenant, Arc<Link>)>>,
    passages: Lock<HashMap<u64, (Purpose, CancellationToken)>>,
    counts: Lock<Counts>,
    /// When the period began, and how many lines it has had.
    logged: Lock<(Instant, u32)>,
}

#[derive(Clone, Default)]
pub struct Counts {
    /// By host and port.
    pub hosts: BTreeMap<(String, u16), Count>,
    /// Requests that did not fit in `hosts`.
    pub unlisted: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Count {
    pub reached: u64,
    pub refused: u64,
    last: Option<Instant>,
}

/// What lets a passage be open, and can be taken away.
#[derive(Clone, PartialEq)]
pub enum Purpose {
    Host(Target),
    Preview(u16),
    Fixed,
}

/// An open tunnel or request. It keeps its sandbox from being idle.
pub struct Passage {
    site: Arc<Site>,
    id: u64,
    _busy: Busy,
}

impl Drop for Passage {
    fn drop(&mut self) {
        self.site.passages.lock().remove(&self.id);
    }
}

impl Site {
    pub fn new(connections: usize) -> Arc<Self> {
        let places = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        let (running, passages, counts) = Default::default();
        let logged = Lock::new((Instant::now(), 0));
        Arc::new(Self {
            outward: places(connections),
            inward: places(connections),
            look_ups: places(MAX_LOOK_UPS),
            running,
            passages,
            counts,
            logged,
        })
    }

    /// Waits until it has a link.
    pub async fn linked(&self) -> (Tenant, Arc<Link>) {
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
        tenant: &Tenant,
        purpose: Purpose,
        cut: &CancellationToken,
    ) -> Passage {
        let id = rand::random();
        self.passages.lock().insert(id, (purpose, cut.clone()));
        Passage {
            site: self.clone(),
            id,
            _busy: tenant.busy(),
        }
    }

    pub fn cut(&self, is_gone: impl Fn(&Purpose) -> bool) {
        let open: Vec<_> = self.passages.lock().values().cloned().collect();
        open.iter()
            .filter(|(purpose, _)| is_gone(purpose))
            .for_each(|(_, cut)| cut.cancel());
    }

    pub fn count(&self, host: &str, port: u16, reached: bool) {
        let (key, mut counts) = (
            (crate::text::printable(&format!("{host:.253}")), port),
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
