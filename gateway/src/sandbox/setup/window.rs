//! The time in which a sandbox may reach its profile's `setup_allow`, and the hosts that it did reach.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::model::hosts::Target;

/// No more hosts than this are kept as grants, so that the owner can still read and add to them.
const MAX_HOSTS: usize = 200;

/// Closed until it is opened. `Some` holds the hosts while it is open.
#[derive(Default)]
pub struct SetupWindow(Mutex<Option<BTreeSet<Target>>>);

impl SetupWindow {
    pub fn open(&self) {
        *self.0.lock() = Some(BTreeSet::new());
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_some()
    }

    /// For a host that only `setup_allow` allowed.
    pub fn note_reached(&self, host: Target) {
        if let Some(hosts) = self.0.lock().as_mut().filter(|it| it.len() < MAX_HOSTS) {
            hosts.insert(host);
        }
    }

    pub fn close(&self) -> Vec<Target> {
        self.0.lock().take().into_iter().flatten().collect()
    }
}
