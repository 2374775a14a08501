//! The gateway's trait, as Kubernetes meets it.

use std::sync::Arc;

use async_trait::async_trait;

use super::cluster::{Kind, Object};
use super::{Kubernetes, exec, status};
use crate::engine::labels::Naming;
use crate::engine::{
    Backend, ContainerSpec, CreateRequest, DiskUse, Engine, EngineError, EngineInfo, Filter,
    GuestStream, ObservedSandbox, SandboxMeta, StartRequest,
};
use crate::model::names::{ProfileName, ResourceName, SandboxId, UserName};

impl From<Kubernetes> for Backend {
    fn from(kubernetes: Kubernetes) -> Self {
        Self {
            engine: Arc::new(kubernetes),
            images: None,
            containers: None,
        }
    }
}

impl Kubernetes {
    async fn running_pod(
        &self,
        sandbox: &SandboxId,
    ) -> Result<(ResourceName, Object, jiff::Timestamp), EngineError> {
        let name: ResourceName = Naming::container_name(self, sandbox)
            .parse()
            .map_err(EngineError::failed)?;
        let pod = self.cluster().await?.get(Kind::Pod, &name).await?;
        let pod = pod.ok_or_else(|| EngineError::Missing(name.clone()))?;
        let started =
            status::running_since(&pod).ok_or_else(|| EngineError::Stopped(name.clone()))?;
        Ok((name, pod, started))
    }
}

#[async_trait]
impl Engine for Kubernetes {
    async fn describe(&self) -> Result<EngineInfo, EngineError> {
        let cluster = self.cluster().await?;
        // The version is open to anyone, so it would not show that the gateway has its rights.
        let nothing = format!("{},!arq.id", self.selector(&Filter::All));
        cluster.list(Kind::Pod, &nothing).await?;
        Ok(EngineInfo {
            name: cluster.describe().await?,
            warning: self.settings.allow_unenforced_network_policy.then(|| {
                "allow_unenforced_network_policy is set, so nothing checks that sandboxes are cut off from the network".into()
            }),
        })
    }

    async fn check_runtime(&self, runtime: &str) -> Result<(), EngineError> {
        self.check_runtime_exists(runtime).await
    }

    fn container_name(&self, sandbox: &SandboxId) -> String {
        Naming::container_name(self, sandbox)
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        self.find(filter).await
    }

    async fn start(&self, request: StartRequest<'_>) -> Result<(), EngineError> {
        let StartRequest {
            sandbox,
            spec,
            guest,
            skeleton,
            ..
        } = request;
        let skeleton = skeleton.await?;
        self.create(CreateRequest {
            sandbox,
            spec,
            guest,
            skeleton,
        })
        .await
    }

    async fn connect(&self, sandbox: &SandboxId) -> Result<GuestStream, EngineError> {
        let (name, pod, started) = self.running_pod(sandbox).await?;
        self.check_isolation(&pod).await?;
        let argv = vec![arq_wire::GUEST_PATH.into(), "connect".into()];
        Ok(GuestStream {
            exec: exec::start(self.cluster().await?, &name, argv).await?,
            uptime: jiff::Timestamp::now()
                .duration_since(started)
                .try_into()
                .unwrap_or_default(),
        })
    }

    async fn check_running(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        self.running_pod(sandbox).await.map(drop)
    }

    async fn stop(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        self.stop_sandbox(sandbox).await
    }

    async fn remove(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        self.remove_sandbox(sandbox).await
    }

    async fn fork(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        self.copy(from, to, spec).await
    }

    async fn disk_use(&self, sandbox: &SandboxId) -> Result<Option<DiskUse>, EngineError> {
        self.measure_sandbox(sandbox).await
    }

    async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError> {
        self.delete_shared_home(owner, profile).await
    }

    async fn gc_orphans(&self) -> Result<(), EngineError> {
        self.remove_orphans().await
    }
}
