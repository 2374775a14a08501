//! What egress keeps for each sandbox, from its first link until it is removed.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::flows::Flows;
use super::http::{Pool, Slots};
use super::lfs_links::Links;
use super::record::TrafficLog;
use crate::config::Credential;
use crate::guest::Link;
use crate::model::hosts::Target;
use crate::model::names::{CredentialName, SandboxId, UserName};
use crate::sandbox::SandboxHandle;

/// One sandbox's traffic.
pub struct Traffic {
    /// For its connections to the proxy and to doors.
    pub outward: Slots,
    /// For requests to its previews.
    pub inward: Slots,
    pub flows: Flows,
    pub log: Arc<TrafficLog>,
    pub lfs_links: Links,
    pub upstreams: Pool<Reuse>,
    /// The refused hosts that each user saw when they last looked. The sandbox chooses those, so
    /// `allow --refused` grants no other.
    pub shown: Mutex<HashMap<UserName, BTreeSet<Target>>>,
    running: watch::Sender<Option<Running>>,
}

/// What two of a sandbox's requests must have in common to share a connection.
#[derive(Clone, PartialEq)]
pub struct Reuse {
    pub name: CredentialName,
    pub settings: Credential,
    pub pinned: Option<IpAddr>,
    /// Of the header that holds the secret, as a server may tie a login to its connection.
    pub secret_digest: String,
}

/// A sandbox that has a link.
#[derive(Clone)]
pub struct Running {
    pub handle: SandboxHandle,
    pub link: Arc<Link>,
}

impl Traffic {
    pub fn running(&self) -> Option<Running> {
        self.running.borrow().clone()
    }

    pub async fn wait_until_running(&self) -> Running {
        let mut changes = self.running.subscribe();
        loop {
            if let Some(running) = self.running() {
                return running;
            }
            // `self` holds the sender, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    pub fn link_opened(&self, running: Running) {
        self.running.send_replace(Some(running));
    }

    /// Leaves a newer link in place.
    pub fn link_closed(&self, link: &Arc<Link>) {
        self.running.send_modify(|running| {
            running.take_if(|running| Arc::ptr_eq(&running.link, link));
        });
    }
}

/// The [`Traffic`] of every sandbox.
pub struct TrafficTable {
    max_connections: usize,
    sandboxes: Mutex<HashMap<SandboxId, Arc<Traffic>>>,
}

impl TrafficTable {
    pub fn new(max_connections: usize) -> Self {
        Self {
            max_connections,
            sandboxes: Mutex::default(),
        }
    }

    pub fn get(&self, id: &SandboxId) -> Option<Arc<Traffic>> {
        self.sandboxes.lock().get(id).cloned()
    }

    pub fn get_or_add(&self, id: &SandboxId) -> Arc<Traffic> {
        let new = || {
            Arc::new(Traffic {
                outward: Slots::new(self.max_connections),
                inward: Slots::new(self.max_connections),
                flows: Flows::default(),
                log: Arc::default(),
                lfs_links: Links::default(),
                upstreams: Pool::default(),
                shown: Mutex::default(),
                running: watch::Sender::new(None),
            })
        };
        let mut sandboxes = self.sandboxes.lock();
        sandboxes.entry(id.clone()).or_insert_with(new).clone()
    }

    pub fn all(&self) -> Vec<Arc<Traffic>> {
        self.sandboxes.lock().values().cloned().collect()
    }

    pub fn remove(&self, id: &SandboxId) {
        self.sandboxes.lock().remove(id);
    }
}
