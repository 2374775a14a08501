//! Kubernetes, through kube. A sandbox is two claims and, while it runs, a Pod.
//!
//! Nothing is watched or cached but what cannot change, so there is nothing to mend after an outage.

mod cluster;
mod engine;
mod exec;
mod identity;
mod isolation;
mod launch;
mod manifests;
mod sandboxes;
mod status;

use std::collections::HashMap;
use std::sync::Weak;
use std::time::Duration;

use tokio::sync::OnceCell;

use super::EngineError;
use super::labels::Naming;
use crate::config::EngineSettings;
use crate::model::names::Instance;
use cluster::Cluster;
use identity::Identities;
use parking_lot::Mutex;

pub struct Kubernetes {
    settings: EngineSettings,
    timeout: Duration,
    instance: Instance,
    /// The gateway's SSH port, which no sandbox may be able to reach.
    port: u16,
    cluster: OnceCell<Cluster>,
    identities: Identities,
    /// The Pods that have been seen to be cut off: their UIDs, by their names.
    passed: Mutex<HashMap<String, Option<String>>>,
    /// By the claim's name.
    shared_homes: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// The hash of the guest, where the image that brings it should be this gateway's very build.
    own_guest: Option<&'static str>,
}

impl Kubernetes {
    pub fn new(
        settings: EngineSettings,
        timeout: Duration,
        instance: Instance,
        port: u16,
        guest_hash: &'static str,
    ) -> Self {
        let (cluster, identities, passed, shared_homes) = Default::default();
        Self {
            own_guest: settings.gateway_image.is_none().then_some(guest_hash),
            settings,
            timeout,
            instance,
            port,
            cluster,
            identities,
            passed,
            shared_homes,
        }
    }

    async fn cluster(&self) -> Result<&Cluster, EngineError> {
        let connecting = || Cluster::connect(&self.settings, self.timeout);
        self.cluster.get_or_try_init(connecting).await
    }
}

impl Naming for Kubernetes {
    fn instance(&self) -> &Instance {
        &self.instance
    }
}
