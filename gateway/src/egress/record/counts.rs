//! How often a sandbox reached or was refused each host, for the `egress` command.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::hosts::Target;

const MAX_HOSTS: usize = 256;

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
    /// Whether the last request was refused for want of a rule, which a grant would mend.
    pub(super) lacks_rule: bool,
    last: Option<Instant>,
}

impl Counts {
    /// The count of a host that was asked for just now.
    pub(super) fn touch(&mut self, host: &str, port: u16) -> &mut Count {
        let key = (host.to_owned(), port);
        if self.hosts.len() >= MAX_HOSTS && !self.hosts.contains_key(&key) {
            self.make_room();
        }
        let count = self.hosts.entry(key).or_default();
        count.last = Some(Instant::now());
        count
    }

    /// Drops the oldest host, and one that was only refused before any that was reached.
    fn make_room(&mut self) {
        let hosts = self.hosts.iter();
        let oldest = hosts.min_by_key(|(_, count)| (count.reached > 0, count.last));
        let oldest = oldest.map(|(key, _)| key.clone());
        if let Some(dropped) = oldest.and_then(|key| self.hosts.remove(&key)) {
            self.unlisted += dropped.reached + dropped.refused;
            self.unlisted_reached += dropped.reached;
        }
    }

    /// The hosts that were refused when they were last asked for, and that a grant would open.
    pub fn grantable(&self) -> impl Iterator<Item = Target> {
        let refused = self.hosts.iter().filter(|(_, count)| count.lacks_rule);
        refused.filter_map(|((host, port), _)| {
            let host = host.parse().ok()?;
            Some(Target { host, port: *port })
        })
    }

    pub fn merge(&mut self, other: Self) {
        self.unlisted += other.unlisted;
        self.unlisted_reached += other.unlisted_reached;
        for (key, count) in other.hosts {
            let sum = self.hosts.entry(key).or_default();
            sum.reached += count.reached;
            sum.refused += count.refused;
            sum.lacks_rule |= count.lacks_rule;
        }
    }
}
