//! The time in which a sandbox may reach its profile's `setup_allow`, and the hosts that it did reach.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::model::hosts::Target;

/// No more hosts than this are kept as grants, so that the owner can still read and add to them.
const MAX_HOSTS: usize = 200;

pub struct SetupWindow {
    /// An agent can leave code in a service, such as a database's hook, so none may use the window.
    pub has_services_beside: bool,
    /// `None` while it is closed.
    reached: Mutex<Option<BTreeSet<Target>>>,
}

impl SetupWindow {
    pub fn closed(has_services_beside: bool) -> Self {
        Self {
            has_services_beside,
            reached: Mutex::default(),
        }
    }

    pub fn open(&self) {
        *self.reached.lock() = Some(BTreeSet::new());
    }

    pub fn is_open(&self) -> bool {
        self.reached.lock().is_some()
    }

    /// For a host that only `setup_allow` allowed.
    pub fn note_reached(&self, host: Target) {
        if let Some(hosts) = self
            .reached
            .lock()
            .as_mut()
            .filter(|it| it.len() < MAX_HOSTS)
        {
            hosts.insert(host);
        }
    }

    pub fn close(&self) -> Vec<Target> {
        self.reached.lock().take().into_iter().flatten().collect()
    }
}
