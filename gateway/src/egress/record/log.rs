//! One sandbox's requests on their way to the audit log: few enough not to flood it, and with no
//! allowed host or use of a credential left out.
//!
//! Each [`Lane`] has a budget of lines. Past that, requests are counted, and written as summaries.
//! When a summary is full, further refusals are only counted, and further allowed requests wait.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::counts::Counts;
use super::entry::{Entry, HostEntry, HostOutcome, abridge};
use crate::audit::Event;
use crate::egress::policy::Denial;
use crate::runtime::TokenBucket;

const LINES_PER_MINUTE: u32 = 100;
/// The most lines that wait for a slow audit log.
const MAX_PENDING: usize = 3 * LINES_PER_MINUTE as usize;
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);
const MAX_SUMMARIZED_HOSTS: usize = 128;
/// A package install through a credential asks for thousands of routes, and should not wait.
const MAX_SUMMARIZED_ROUTES: usize = 4096;
const MAX_SUMMARIZED_REFUSALS: usize = 16;
const MAX_HOST: usize = 253;

/// A kind of request with a budget of its own, which no other kind can spend.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lane {
    /// Nothing left the gateway.
    Refusals,
    /// A rule allowed the host, so at least its name may have left.
    Hosts,
    Credentials,
}

impl Lane {
    /// The lines at which its summary is full.
    fn summary_size(self) -> usize {
        match self {
            Self::Refusals => MAX_SUMMARIZED_REFUSALS,
            Self::Hosts => MAX_SUMMARIZED_HOSTS,
            Self::Credentials => MAX_SUMMARIZED_ROUTES,
        }
    }
}

#[derive(Default)]
pub struct TrafficLog {
    state: Mutex<State>,
    added: Notify,
    summarized: Notify,
}

#[derive(Default)]
struct State {
    /// By [`Lane`].
    budgets: [Budget; 3],
    lines: Vec<Entry>,
    /// Refusals that did not fit in their summary.
    skipped: u64,
    summary_due: Option<Instant>,
    counts: Counts,
}

struct Budget {
    lines: TokenBucket,
    summary: BTreeMap<Entry, u64>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            lines: TokenBucket::new(LINES_PER_MINUTE, Duration::from_secs(60)),
            summary: BTreeMap::new(),
        }
    }
}

impl TrafficLog {
    /// Records a host that was refused before anything was looked up. `host` may be any text.
    pub fn host_refused(&self, host: &str, port: u16, denial: &Denial, reason: &str) {
        let entry = HostEntry {
            host: abridge(host, MAX_HOST),
            port,
            rule: denial.to_string(),
            outcome: HostOutcome::Refused(reason.to_owned()),
        };
        let lacks_rule = *denial == Denial::NotListed;
        self.add_counted(Lane::Refusals, Entry::Host(entry), lacks_rule);
    }

    pub(super) fn add(&self, lane: Lane, entry: Entry) {
        self.add_counted(lane, entry, false);
    }

    fn add_counted(&self, lane: Lane, entry: Entry, lacks_rule: bool) {
        let mut state = self.state.lock();
        state.count(&entry, lacks_rule);
        if state.lines.len() < MAX_PENDING && state.budgets[lane as usize].lines.try_take() {
            state.lines.push(entry);
        } else {
            state.summarize(lane, entry);
        }
        self.added.notify_one();
    }

    /// Waits while the summary of `lane` is full. It can overflow only by the requests that are
    /// under way, which the sandbox's limit on connections bounds.
    pub(super) async fn wait_for_room(&self, lane: Lane) {
        loop {
            let summarized = self.summarized.notified();
            if self.state.lock().budgets[lane as usize].summary.len() < lane.summary_size() {
                return;
            }
            summarized.await;
        }
    }

    /// Whether the sandbox may cause another warning in the gateway's own log.
    pub fn may_warn(&self) -> bool {
        self.state.lock().budgets[Lane::Refusals as usize]
            .lines
            .try_take()
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().counts.clone()
    }

    /// Waits until [`Self::take_due`] may have something.
    pub async fn wait_until_due(&self) {
        let summary_due = self.state.lock().summary_due;
        tokio::select! {
            () = self.added.notified() => {}
            () = sleep_until(summary_due.unwrap_or_else(Instant::now)), if summary_due.is_some() => {}
        }
    }

    /// The lines that wait, and the summaries if it is their time.
    pub fn take_due(&self) -> Vec<Event> {
        let summary_due = self.state.lock().summary_due;
        if summary_due.is_some_and(|due| due <= Instant::now()) {
            self.take_all()
        } else {
            self.take_lines()
        }
    }

    pub fn take_all(&self) -> Vec<Event> {
        let mut events = self.take_lines();
        let summaries = self.state.lock().take_summaries();
        self.summarized.notify_waiters();
        if !summaries.is_empty() {
            tracing::warn!(
                "too many egress requests to log one by one; the audit log has summaries"
            );
        }
        events.extend(summaries);
        events
    }

    fn take_lines(&self) -> Vec<Event> {
        let lines = std::mem::take(&mut self.state.lock().lines);
        let traced = lines.into_iter().inspect(Entry::trace);
        traced.map(|entry| entry.into_event(None)).collect()
    }
}

impl State {
    fn count(&mut self, entry: &Entry, lacks_rule: bool) {
        let Entry::Host(entry) = entry else { return };
        let (reached, refused) = match entry.outcome {
            HostOutcome::Reached => (1, 0),
            HostOutcome::Refused(_) => (0, 1),
            HostOutcome::Failed(_) => return,
        };
        let count = self.counts.touch(&entry.host, entry.port);
        count.reached += reached;
        count.refused += refused;
        count.lacks_rule = lacks_rule;
    }

    fn summarize(&mut self, lane: Lane, entry: Entry) {
        self.summary_due
            .get_or_insert_with(|| Instant::now() + SUMMARY_INTERVAL);
        let key = match lane {
            Lane::Refusals => entry.without_request_line(),
            Lane::Hosts | Lane::Credentials => entry,
        };
        let summary = &mut self.budgets[lane as usize].summary;
        if lane == Lane::Refusals
            && summary.len() >= lane.summary_size()
            && !summary.contains_key(&key)
        {
            self.skipped += 1;
        } else {
            *summary.entry(key).or_default() += 1;
        }
    }

    fn take_summaries(&mut self) -> Vec<Event> {
        self.summary_due = None;
        let budgets = self.budgets.iter_mut();
        let summaries = budgets.flat_map(|budget| std::mem::take(&mut budget.summary));
        let mut events: Vec<_> = summaries
            .map(|(entry, count)| entry.into_event(Some(count)))
            .collect();
        if self.skipped > 0 {
            events.push(Event::Skipped {
                reason: "too many refused egress requests".into(),
                count: Some(std::mem::take(&mut self.skipped)),
            });
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use futures_util::FutureExt;
    use serde_json::{Value, json};

    use super::*;
    use crate::egress::record::entry::CredentialEntry;

    fn reach(log: &TrafficLog, host: &str) {
        let entry = HostEntry {
            host: host.into(),
            port: 443,
            rule: "allow *".into(),
            outcome: HostOutcome::Reached,
        };
        log.add(Lane::Hosts, Entry::Host(entry));
    }

    fn spend(log: &TrafficLog, credential: &str, route: &str) {
        let entry = CredentialEntry {
            credential: Some(credential.into()),
            route: Some(route.into()),
            status: Some(200),
            ..CredentialEntry::default()
        };
        log.add(Lane::Credentials, Entry::Credential(entry));
    }

    fn lines(events: Vec<Event>) -> Vec<Value> {
        events.iter().map(|event| json!(event)).collect()
    }

    fn requests_in(lines: &[Value]) -> u64 {
        lines
            .iter()
            .map(|line| line["count"].as_u64().unwrap_or(1))
            .sum()
    }

    #[tokio::test(start_paused = true)]
    async fn refusals_spend_no_line_of_allowed_requests_and_are_all_counted() {
        let log = TrafficLog::default();
        for port in 0..5000 {
            log.host_refused("junk.example.com", port, &Denial::NotListed, "no");
        }
        reach(&log, "example.com");
        spend(&log, "api", "/api/v1");
        let mut written = lines(log.take_due());
        assert_eq!(written.len(), 102);
        assert_eq!(written[100]["host"], "example.com");
        assert_eq!(written[101]["route"], "/api/v1");

        let began = Instant::now();
        while written.len() == 102 {
            log.wait_until_due().await;
            written.extend(lines(log.take_due()));
        }
        assert_eq!(began.elapsed(), SUMMARY_INTERVAL);
        assert_eq!(written.len(), 102 + MAX_SUMMARIZED_REFUSALS + 1);
        assert_eq!(requests_in(&written), 5002);
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_one_host_or_credential_does_not_hide_another() {
        let log = TrafficLog::default();
        for _ in 0..5000 {
            reach(&log, "noise.example.com");
            spend(&log, "noise", "/noise/v1");
        }
        reach(&log, "example.com");
        spend(&log, "api", "/api/v1");
        let written = lines(log.take_all());
        assert_eq!(written.len(), 204);
        assert_eq!(requests_in(&written), 10_002);
        assert!(written.iter().any(|line| line["host"] == "example.com"));
        assert!(written.iter().any(|line| line["credential"] == "api"));
    }

    #[tokio::test(start_paused = true)]
    async fn more_allowed_hosts_than_a_summary_holds_wait_and_none_is_left_out() {
        let log = TrafficLog::default();
        let mut written = Vec::new();
        let mut waits = 0;
        for number in 0..1000 {
            let mut room = std::pin::pin!(log.wait_for_room(Lane::Hosts));
            if (&mut room).now_or_never().is_none() {
                waits += 1;
                written.extend(lines(log.take_all()));
                room.await;
            }
            reach(&log, &format!("{number}.example.com"));
        }
        written.extend(lines(log.take_all()));
        let hosts: BTreeSet<_> = written.iter().map(|line| line["host"].as_str()).collect();
        assert_eq!(hosts.len(), 1000);
        assert_eq!(waits, 900 / MAX_SUMMARIZED_HOSTS);
    }
}
