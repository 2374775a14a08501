//! Kubernetes, through kube. A sandbox is two claims and, while it runs, a Pod.
//!
//! Nothing is watched or cached but what cannot change, so there is nothing to mend after an outage.

mod cluster;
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

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::labels::Naming;
use super::{Container, Engine, EngineError, Exec, ExecSpec, Filter};
use crate::config::EngineSettings;
use crate::model::names::{Instance, ResourceName};
use cluster::{Cluster, Kind};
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

#[async_trait]
impl Engine for Kubernetes {
    async fn describe(&self) -> Result<String, EngineError> {
        let cluster = self.cluster().await?;
        // The version is open to anyone, so it would not show that the gateway has its rights.
        let nothing = format!("{},!arq.id", self.selector(&Filter::All));
        cluster.list(Kind::Pod, &nothing).await?;
        cluster.describe().await
    }

    async fn warning(&self) -> Option<String> {
        self.settings.allow_unenforced_network_policy.then(|| {
            "allow_unenforced_network_policy is set, so nothing checks that sandboxes are cut off from the network".into()
        })
    }

    async fn running(&self, name: &ResourceName) -> Result<Container, EngineError> {
        let pod = self.cluster().await?.get(Kind::Pod, name).await?;
        let pod = pod.ok_or_else(|| EngineError::Missing(name.clone()))?;
        let started =
            status::running_since(&pod).ok_or_else(|| EngineError::Stopped(name.clone()))?;
        self.check_isolation(&pod).await?;
        Ok(Container {
            id: name.clone(),
            name: name.clone(),
            sandbox: None,
            sandbox_id: None,
            started,
            variables: Default::default(),
        })
    }

    async fn exec(&self, container: &ResourceName, spec: ExecSpec) -> Result<Exec, EngineError> {
        if spec.tty || spec.user.is_some() || !spec.env.is_empty() {
            return Err(only_sandboxes());
        }
        exec::start(self.cluster().await?, container, spec.argv).await
    }

    async fn resize(&self, _: &str, _: u16, _: u16) -> Result<(), EngineError> {
        Err(only_sandboxes())
    }
}

/// For what only a profile that the config refuses could ask.
fn only_sandboxes() -> EngineError {
    EngineError::Failed("Kubernetes runs only sandboxes of an `image`; correct the profile, and restart the gateway".into())
}
