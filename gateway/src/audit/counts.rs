//! The record's figures for the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// What has been counted since the gateway started.
#[derive(Clone, Default)]
pub struct Counts {
    pub events: BTreeMap<&'static str, u64>,
    /// Events and recordings that could not be written.
    pub failures: u64,
}

/// A handle to the one set of [`Counts`].
#[derive(Clone, Default)]
pub struct Counter(Arc<Mutex<Counts>>);

impl Counter {
    pub fn event(&self, name: &'static str) {
        *self.0.lock().events.entry(name).or_default() += 1;
    }

    pub fn failure(&self) {
        self.0.lock().failures += 1;
    }

    pub fn get(&self) -> Counts {
        self.0.lock().clone()
    }
}
