//! Finds and removes this gateway's containers and volumes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bollard::models::{ContainerInspectResponse, ContainerSummary, Volume};
use bollard::query_parameters::{
    ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
    StopContainerOptions,
};

use super::client::{CONFLICT, Client, status};
use super::inventory::Inventory;
use super::names::Names;
use crate::engine::labels::{ID, Naming};
use crate::engine::{EngineError, Filter, STOP_SECONDS};
use crate::model::names::SandboxId;

/// For a container whose removal is in progress already. The call's deadline ends the retries.
const WHILE_BEING_REMOVED: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(100))
    .without_max_times();

type Filters = HashMap<String, Vec<String>>;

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
        self.containers(self.filters(filter)).await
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
        self.containers(filters).await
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
        self.client.call_optional(removing).await?;
        Ok(())
    }

    async fn containers(&self, filters: Filters) -> Result<Vec<ContainerSummary>, EngineError> {
        let options = ListContainersOptions {
            all: true,
            filters: Some(filters),
            ..Default::default()
        };
        let api = self.client.api()?;
        self.client.call(api.list_containers(Some(options))).await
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
