//! Makes, finds and removes this gateway's containers and volumes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bollard::models::{ContainerCreateBody, ContainerInspectResponse, ContainerSummary, Volume};
use bollard::query_parameters::{
    CreateContainerOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
    StopContainerOptions,
};

use super::client::{CONFLICT, Client, Filters, NOT_FOUND, status};
use super::inventory::Inventory;
use super::names::Names;
use super::podman;
use crate::engine::labels::{ID, Naming};
use crate::engine::{EngineError, Filter, STOP_SECONDS};
use crate::model::names::SandboxId;

/// For a container whose removal is in progress already. The call's deadline ends the retries.
const WHILE_BEING_REMOVED: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(100))
    .without_max_times();

/// The objects of one instance on one engine.
#[derive(Clone)]
pub struct Objects {
    pub client: Arc<Client>,
    pub names: Names,
    /// The guest's program, for helpers.
    pub guest: &'static [u8],
}

impl Objects {
    pub async fn list(&self, filter: Filter<'_>) -> Result<Inventory, EngineError> {
        let (containers, volumes) =
            tokio::try_join!(self.containers_of(filter), self.volumes(filter))?;
        Ok(Inventory {
            containers,
            volumes,
        })
    }

    pub async fn containers_of(
        &self,
        filter: Filter<'_>,
    ) -> Result<Vec<ContainerSummary>, EngineError> {
        self.client.containers(self.filters(filter)).await
    }

    pub async fn volumes(&self, filter: Filter<'_>) -> Result<Vec<Volume>, EngineError> {
        let filters = Some(self.filters(filter));
        let api = self.client.api()?;
        let listing = api.list_volumes(Some(ListVolumesOptions { filters }));
        Ok(self.client.call(listing).await?.volumes.unwrap_or_default())
    }

    /// The containers that mount any of these volumes, whoever made them.
    pub async fn users_of(&self, volumes: &[String]) -> Result<Vec<ContainerSummary>, EngineError> {
        // To the engine an empty filter selects everything.
        if volumes.is_empty() {
            return Ok(Vec::new());
        }
        let filters = Filters::from([("volume".into(), volumes.to_vec())]);
        self.client.containers(filters).await
    }

    /// The sandbox's container, if it has one.
    pub async fn container(
        &self,
        sandbox: &SandboxId,
    ) -> Result<Option<ContainerInspectResponse>, EngineError> {
        let name = self.names.container_name(sandbox);
        let api = self.client.api()?;
        self.client
            .call_optional(api.inspect_container(&name, None))
            .await
    }

    pub async fn has_volume(&self, name: &str) -> Result<bool, EngineError> {
        let api = self.client.api()?;
        let found = self.client.call_optional(api.inspect_volume(name)).await?;
        Ok(found.is_some())
    }

    /// Makes a container, and the volumes that it lacks.
    pub async fn create_container(
        &self,
        name: &str,
        body: ContainerCreateBody,
    ) -> Result<(), EngineError> {
        if self.client.capabilities().await?.is_podman {
            // Boxed, or its large future would be part of every caller's, on their stacks.
            return Box::pin(podman::create_container(&self.client, name, body)).await;
        }
        let options = CreateContainerOptions {
            name: Some(name.into()),
            ..Default::default()
        };
        let api = self.client.api()?;
        let creating = api.create_container(Some(options), body);
        self.client.call_for_profile(creating).await.map(drop)
    }

    /// Stops a container, if it exists.
    pub async fn stop_container(&self, name: &str) -> Result<(), EngineError> {
        let options = StopContainerOptions {
            t: Some(STOP_SECONDS),
            signal: None,
        };
        let api = self.client.api()?;
        let stopping = api.stop_container(name, Some(options));
        self.client.call_optional(stopping).await?;
        Ok(())
    }

    /// Kills and removes a container, if it exists, with its anonymous volumes.
    pub async fn remove_container(&self, name: &str) -> Result<(), EngineError> {
        let api = self.client.api()?;
        // Podman would first wait for it to stop. It refuses if the container does not run.
        if self.client.capabilities().await?.is_podman {
            let _ = self.client.call(api.kill_container(name, None)).await;
        }
        let remove = || {
            let options = RemoveContainerOptions {
                force: true,
                v: true,
                link: false,
            };
            api.remove_container(name, Some(options))
        };
        let removing = remove
            .retry(WHILE_BEING_REMOVED)
            .when(|error| status(error) == Some(CONFLICT));
        self.client.call_optional(removing).await?;
        Ok(())
    }

    /// Removes a volume, if it exists. The engine refuses while a container has it.
    pub async fn remove_volume(&self, name: &str) -> Result<(), EngineError> {
        let api = self.client.api()?;
        let removing = api.remove_volume(name, None::<RemoveVolumeOptions>);
        match self.client.with_timeout(removing).await {
            Err(error) if status(&error) == Some(CONFLICT) => Err(EngineError::Refused(format!(
                "the volume {name} is in use by a container"
            ))),
            Err(error) if status(&error) != Some(NOT_FOUND) => Err(self.client.explain(error)),
            _ => Ok(()),
        }
    }

    fn filters(&self, filter: Filter<'_>) -> Filters {
        let mut labels = match filter {
            Filter::All => Vec::new(),
            Filter::Owner(owner) => vec![format!("arq.owner={owner}")],
            Filter::Named(owner, name) => {
                vec![format!("arq.owner={owner}"), format!("arq.name={name}")]
            }
            Filter::Id(id) => vec![format!("{ID}={id}")],
        };
        labels.push(format!("arq.instance={}", self.names.instance()));
        HashMap::from([("label".to_owned(), labels)])
    }
}
