//! The gateway's traits, as Docker meets them.

use std::sync::Arc;

use async_trait::async_trait;

use super::Docker;
use crate::engine::labels::Naming;
use crate::engine::{
    Backend, ContainerSpec, CreateRequest, DiskUse, Engine, EngineError, EngineInfo, Filter,
    GuestStream, ObservedSandbox, SandboxMeta, StartRequest,
};
use crate::engine::{ContainerHost, ExecSpec, FileEntry, ImageStore, Progress, State};
use crate::model::names::ImageName;
use crate::model::names::{ProfileName, ResourceName, SandboxId, UserName};

impl From<Docker> for Backend {
    fn from(docker: Docker) -> Self {
        let docker = Arc::new(docker);
        Self {
            engine: docker.clone(),
            images: Some(docker.clone()),
            containers: Some(docker),
        }
    }
}

#[async_trait]
impl ImageStore for Docker {
    async fn find(&self, name: &ImageName) -> Result<Option<ImageName>, EngineError> {
        self.image_id(name).await
    }

    async fn pull(&self, name: &ImageName, progress: Progress<'_>) -> Result<(), EngineError> {
        self.pull_image(name, progress).await
    }

    async fn build(
        &self,
        tag: &ImageName,
        dockerfile: &str,
        context: &[FileEntry],
        progress: Progress<'_>,
    ) -> Result<(), EngineError> {
        self.build_image(tag, dockerfile, context, progress).await
    }
}

#[async_trait]
impl Engine for Docker {
    async fn describe(&self) -> Result<EngineInfo, EngineError> {
        let version = self
            .call(self.client()?.version())
            .await?
            .version
            .unwrap_or_default();
        let capabilities = self.capabilities().await?;
        let product = if capabilities.is_podman {
            "Podman"
        } else {
            "Docker"
        };
        let keys = capabilities.ignored_limits.join(", ");
        Ok(EngineInfo {
            name: format!("{product} {version} at {}", self.host()),
            warning: (!keys.is_empty()).then(|| {
                format!("the engine does not enforce a sandbox's {keys}; give it cgroup v2 with those controllers")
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
            observed,
        } = request;
        if observed
            .is_some_and(|it| it.state == State::Stopped && it.spec_hash == Some(spec.digest()))
        {
            match self.start_container(&sandbox.id).await {
                // One that the engine refuses to start is broken too, and replacing it loses
                // nothing unless its root is writable.
                Err(EngineError::Failed(_)) if spec.read_only => {}
                started => return started,
            }
        }
        let skeleton = skeleton.await?;
        self.create(CreateRequest {
            sandbox,
            spec,
            guest,
            skeleton,
        })
        .await?;
        self.start_container(&sandbox.id).await
    }

    async fn connect(&self, sandbox: &SandboxId) -> Result<GuestStream, EngineError> {
        let name: ResourceName = Naming::container_name(self, sandbox)
            .parse()
            .map_err(EngineError::failed)?;
        let container = self.running(&name).await?;
        let spec = ExecSpec {
            argv: vec![arq_wire::GUEST_PATH.into(), "connect".into()],
            ..ExecSpec::default()
        };
        Ok(GuestStream {
            exec: self.start_exec(&container.id, spec).await?,
            uptime: jiff::Timestamp::now()
                .duration_since(container.started)
                .try_into()
                .unwrap_or_default(),
        })
    }

    async fn check_running(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let name: ResourceName = Naming::container_name(self, sandbox)
            .parse()
            .map_err(EngineError::failed)?;
        self.running(&name).await.map(drop)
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
