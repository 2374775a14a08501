//! Makes the claims that hold sandboxes' files, and keeps starts and removals of a shared home apart.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::cluster::Cluster;
use super::manifests::{self, Claims};
use crate::config::EngineSettings;
use crate::engine::labels::{Naming, role};
use crate::engine::{ContainerSpec, EngineError, SandboxMeta};
use crate::model::names::Instance;
use crate::runtime::{Share, ShareGuard};

pub struct Storage {
    cluster: Cluster,
    settings: EngineSettings,
    instance: Instance,
    /// A lock for each shared home, by its claim's name.
    shared_homes: Share<String>,
}

/// The volumes for a sandbox's next Pod.
pub struct Volumes {
    pub claims: Claims,
    pub home_is_new: bool,
    /// Held on a new shared home, so that the others who share it wait until it has been filled.
    _filling: Option<ShareGuard>,
}

impl Naming for Storage {
    fn instance(&self) -> &Instance {
        &self.instance
    }
}

impl Storage {
    pub fn new(cluster: Cluster, settings: EngineSettings, instance: Instance) -> Self {
        Self {
            cluster,
            settings,
            instance,
            shared_homes: Share::new(1),
        }
    }

    pub async fn lock_shared_home(&self, claim: &str) -> ShareGuard {
        self.shared_homes.acquire(&claim.to_owned()).await
    }

    /// Makes whichever claims the sandbox lacks. An ephemeral one needs none.
    pub async fn ensure(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Volumes, EngineError> {
        if sandbox.ephemeral {
            return Ok(Volumes {
                claims: Claims::default(),
                home_is_new: true,
                _filling: None,
            });
        }
        let workspace = self.volume_name(&sandbox.id, role::WORKSPACE);
        self.ensure_claim(&workspace, sandbox, role::WORKSPACE)
            .await?;

        let (home, role, lock) = match &sandbox.owner {
            Some(owner) if spec.shared_home => {
                let home = self.shared_home_name(owner, &sandbox.name.profile);
                let lock = self.lock_shared_home(&home).await;
                (home, role::SHARED_HOME, Some(lock))
            }
            _ => (self.volume_name(&sandbox.id, role::HOME), role::HOME, None),
        };
        let home_is_new = self.ensure_claim(&home, sandbox, role).await?;
        Ok(Volumes {
            claims: Claims {
                workspace: Some(workspace),
                home: Some(home),
            },
            home_is_new,
            _filling: lock.filter(|_| home_is_new),
        })
    }

    /// Returns whether the claim is new.
    pub async fn ensure_claim(
        &self,
        name: &str,
        sandbox: &SandboxMeta,
        role: &str,
    ) -> Result<bool, EngineError> {
        // It is looked for first, since a full quota refuses to create even a claim that exists.
        if self
            .cluster
            .get::<PersistentVolumeClaim>(name)
            .await?
            .is_some()
        {
            return Ok(false);
        }
        let claim = manifests::claim(&self.settings, name, self.labels(sandbox, role), None);
        self.cluster.create(&claim).await
    }

    /// Makes an empty claim for `sandbox` that is as large as `like`, and returns its name.
    pub async fn create_like(
        &self,
        like: &PersistentVolumeClaim,
        sandbox: &SandboxMeta,
        role: &str,
    ) -> Result<String, EngineError> {
        let name = self.volume_name(&sandbox.id, role);
        let claim = manifests::claim(
            &self.settings,
            &name,
            self.labels(sandbox, role),
            Some(like),
        );
        self.cluster.create(&claim).await?;
        Ok(name)
    }
}
