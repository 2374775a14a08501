//! Sandboxes on Docker. One exists for as long as a volume holds its files.

use std::collections::{BTreeMap, HashMap, HashSet};

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as Status, Volume};
use bollard::query_parameters::{
    ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
    StopContainerOptions,
};

use super::{Docker, status};
use crate::engine::labels::{self, ID, Naming, ROLE, SPEC_HASH, is_too_new, label, role};
use crate::engine::{
    ContainerSpec, CreateRequest, DiskUse, EngineError, Filter, ObservedSandbox, SandboxMeta,
    State, TOO_NEW,
};
use crate::model::names::{ProfileName, SandboxId, UserName};

/// A little longer than the guest gives its programs.
const STOP_SECONDS: i32 = 5;

/// The ids of the sandboxes that have any object of a newer format.
fn too_new<'a>(containers: &'a [ContainerSummary], volumes: &'a [Volume]) -> HashSet<&'a str> {
    containers
        .iter()
        .filter_map(|container| container.labels.as_ref())
        .chain(volumes.iter().map(|volume| &volume.labels))
        .filter(|labels| is_too_new(labels))
        .map(|labels| label(labels, ID))
        .collect()
}

fn holds_files(volume: &Volume) -> bool {
    [role::WORKSPACE, role::HOME, role::NESTED].contains(&label(&volume.labels, ROLE))
}

fn label_of<'a>(container: &'a ContainerSummary, key: &str) -> &'a str {
    container
        .labels
        .as_ref()
        .map_or("", |labels| label(labels, key))
}

impl Docker {
    fn filters(&self, filter: &Filter<'_>) -> HashMap<String, Vec<String>> {
        let mut labels = match filter {
            Filter::All => Vec::new(),
            Filter::Owner(owner) => vec![format!("arq.owner={owner}")],
            Filter::Named(owner, name) => {
                vec![format!("arq.owner={owner}"), format!("arq.name={name}")]
            }
            Filter::Id(id) => vec![format!("{ID}={id}")],
        };
        labels.push(format!("arq.instance={}", self.instance));
        HashMap::from([("label".to_owned(), labels)])
    }

    async fn list(
        &self,
        filter: &Filter<'_>,
    ) -> Result<(Vec<ContainerSummary>, Vec<Volume>), EngineError> {
        let client = self.client()?;
        let containers = client.list_containers(Some(ListContainersOptions {
            all: true,
            filters: Some(self.filters(filter)),
            ..Default::default()
        }));
        tokio::try_join!(self.call(containers), self.list_volumes(filter))
    }

    pub(super) async fn list_volumes(
        &self,
        filter: &Filter<'_>,
    ) -> Result<Vec<Volume>, EngineError> {
        let filters = Some(self.filters(filter));
        let listed = self
            .call(
                self.client()?
                    .list_volumes(Some(ListVolumesOptions { filters })),
            )
            .await?;
        Ok(listed.volumes.unwrap_or_default())
    }

    /// Removes nested volumes before their markers, so that a part never passes for the whole.
    async fn remove_nested(&self, volumes: &[Volume]) -> Result<(), EngineError> {
        for role in [role::NESTED, role::FILLING] {
            for volume in volumes.iter().filter(|it| label(&it.labels, ROLE) == role) {
                self.remove_volume(&volume.name).await?;
            }
        }
        Ok(())
    }

    /// With the nameless volumes that its image asks for.
    pub(super) async fn remove_container(&self, name: &str) -> Result<(), EngineError> {
        let client = self.client()?;
        let removing = async {
            loop {
                match client
                    .remove_container(
                        name,
                        Some(RemoveContainerOptions {
                            force: true,
                            v: true,
                            link: false,
                        }),
                    )
                    .await
                {
                    // Its removal is in progress already.
                    Err(error) if status(&error) == Some(409) => {
                        tokio::time::sleep(std::time::Duration::from_millis(100)).await
                    }
                    done => break done,
                }
            }
        };
        self.call_optional(removing).await.map(drop)
    }

    pub(super) async fn remove_volume(&self, name: &str) -> Result<bool, EngineError> {
        Ok(self
            .call_optional(
                self.client()?
                    .remove_volume(name, None::<RemoveVolumeOptions>),
            )
            .await?
            .is_some())
    }

    fn state_of(&self, id: &SandboxId, container: Option<&ContainerSummary>) -> State {
        let name = self.container_name(id);
        match container.map(|container| container.state.unwrap_or(Status::EMPTY)) {
            Some(Status::RUNNING) => State::Running,
            Some(Status::CREATED | Status::EXITED) => State::Stopped,
            Some(Status::RESTARTING | Status::REMOVING | Status::STOPPING) => State::Starting,
            Some(Status::DEAD) | None => State::Broken,
            Some(Status::PAUSED) => State::Unknown(format!(
                "it is paused; have the operator run `docker unpause {name}`"
            )),
            Some(Status::EMPTY) => State::Unknown(format!(
                "its state is unknown; have the operator look at the container {name}"
            )),
        }
    }
}

impl Docker {
    pub(super) async fn check_runtime_exists(&self, runtime: &str) -> Result<(), EngineError> {
        if self
            .call(self.client()?.info())
            .await?
            .runtimes
            .is_some_and(|known| known.contains_key(runtime))
        {
            return Ok(());
        }
        Err(EngineError::failed(format!(
            "the engine has no runtime {runtime}; install it and add it to daemon.json, or correct the profile's `runtime`"
        )))
    }

    pub(super) async fn find(
        &self,
        filter: Filter<'_>,
    ) -> Result<Vec<ObservedSandbox>, EngineError> {
        let (containers, volumes) = self.list(&filter).await?;
        let (mut found, too_new) = (BTreeMap::new(), too_new(&containers, &volumes));
        for volume in volumes.iter().filter(|volume| holds_files(volume)) {
            let Some(sandbox) = labels::sandbox_of(&volume.labels) else {
                continue;
            };
            let container = containers
                .iter()
                .find(|it| label_of(it, ROLE) == role::SANDBOX && label_of(it, ID) == &*sandbox.id);
            let state = if too_new.contains(&*sandbox.id) {
                State::TooNew
            } else {
                self.state_of(&sandbox.id, container)
            };
            found.insert(
                sandbox.id.clone(),
                ObservedSandbox {
                    sandbox,
                    state,
                    spec_hash: container.map(|it| label_of(it, SPEC_HASH).to_owned()),
                },
            );
        }
        Ok(found.into_values().collect())
    }

    pub(super) async fn create(&self, request: CreateRequest<'_>) -> Result<(), EngineError> {
        self.create_sandbox(request).await
    }

    pub(super) async fn copy(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        self.copy_volumes(from, to, spec).await
    }

    pub(super) async fn start_container(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        self.with_timeout(
            self.client()?
                .start_container(&self.container_name(sandbox), None),
        )
        .await
        .map_err(|error| self.explain_start(error))
    }

    pub(super) async fn stop_sandbox(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let options = StopContainerOptions {
            t: Some(STOP_SECONDS),
            signal: None,
        };
        self.call_optional(
            self.client()?
                .stop_container(&self.container_name(sandbox), Some(options)),
        )
        .await
        .map(drop)
    }

    pub(super) async fn remove_sandbox(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let (containers, volumes) = self.list(&Filter::Id(sandbox)).await?;
        if !too_new(&containers, &volumes).is_empty() {
            return Err(EngineError::failed(format!(
                "the sandbox {sandbox} cannot be used: {TOO_NEW}"
            )));
        }
        for container in containers
            .iter()
            .filter_map(|container| container.id.as_ref())
        {
            self.remove_container(container).await?;
        }
        self.remove_nested(&volumes).await?;
        // The workspace last, so that a sandbox that is half removed is still found.
        for role in [role::RUNTIME, role::HOME, role::WORKSPACE] {
            self.remove_volume(&self.volume_name(sandbox, role)).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError> {
        let name = self.shared_home_name(owner, profile);
        let _alone = self.locks.lock(name.clone()).await;
        // The home, and the volumes nested in it.
        let mut volumes = self.list_volumes(&Filter::Owner(owner)).await?;
        volumes.retain(|volume| volume.name.starts_with(&name));
        if volumes.iter().any(|volume| is_too_new(&volume.labels)) {
            return Err(EngineError::failed(format!(
                "that home cannot be removed: {TOO_NEW}"
            )));
        }
        match self.remove_volume(&name).await {
            Err(EngineError::Refused(why)) if why.contains("in use") => {
                let found = self
                    .find(Filter::Owner(owner))
                    .await?
                    .into_iter()
                    .map(|found| found.sandbox.name);
                let users: Vec<String> = found
                    .filter(|name| name.profile == *profile)
                    .map(|name| name.to_string())
                    .collect();
                Err(EngineError::failed(format!(
                    "that home is in use; remove {} first",
                    users.join(", ")
                )))
            }
            removed => {
                let removed = removed?;
                self.remove_nested(&volumes).await?;
                Ok(removed || !volumes.is_empty())
            }
        }
    }

    pub(super) async fn measure_sandbox(
        &self,
        sandbox: &SandboxId,
    ) -> Result<Option<DiskUse>, EngineError> {
        let (containers, volumes) = self.list(&Filter::Id(sandbox)).await?;
        if !too_new(&containers, &volumes).is_empty() {
            return Ok(None);
        }
        self.measure(sandbox).await
    }

    pub(super) async fn remove_orphans(&self) -> Result<(), EngineError> {
        let (containers, volumes) = self.list(&Filter::All).await?;
        let too_new = too_new(&containers, &volumes);
        let exists = |id: &str| {
            volumes
                .iter()
                .any(|volume| holds_files(volume) && label(&volume.labels, ID) == id)
        };
        for helper in containers
            .iter()
            .filter(|container| label_of(container, ROLE) == role::HELPER)
            .filter(|helper| !too_new.contains(label_of(helper, ID)))
        {
            self.remove_container(helper.id.as_deref().unwrap_or_default())
                .await?;
        }
        for leftover in volumes
            .iter()
            .filter(|volume| [role::RUNTIME, role::FILLING].contains(&label(&volume.labels, ROLE)))
        {
            // A shared home's marker has no id. A volume that a container still uses stays.
            let id = label(&leftover.labels, ID);
            if !id.is_empty() && !too_new.contains(id) && !exists(id) {
                let _ = self.remove_volume(&leftover.name).await;
            }
        }
        Ok(())
    }
}
