//! Reads sandboxes and leftovers out of a listing of containers and volumes, free of I/O.

use std::collections::{BTreeMap, HashMap, HashSet};

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as Status, Volume};

use super::names::Names;
use crate::engine::labels::{self, ID, Naming, ROLE, SERVICE, SPEC_HASH, is_too_new, label, role};
use crate::engine::{ObservedSandbox, ServiceState, ServiceStates, State};

/// Some of this gateway's objects, as the engine listed them.
pub struct Inventory {
    pub containers: Vec<ContainerSummary>,
    pub volumes: Vec<Volume>,
}

/// Whether a volume has files of one sandbox's own.
pub fn holds_files(volume: &Volume) -> bool {
    [role::WORKSPACE, role::HOME, role::NESTED, role::DATA].contains(&label(&volume.labels, ROLE))
}

pub fn label_of<'a>(container: &'a ContainerSummary, key: &str) -> &'a str {
    container
        .labels
        .as_ref()
        .map_or("", |labels| label(labels, key))
}

impl Inventory {
    /// The ids of the sandboxes that have any object of a newer format.
    pub fn too_new(&self) -> HashSet<&str> {
        let containers = self.containers.iter().filter_map(|it| it.labels.as_ref());
        containers
            .chain(self.volumes.iter().map(|volume| &volume.labels))
            .filter(|labels| is_too_new(labels))
            .map(|labels| label(labels, ID))
            .collect()
    }

    pub fn sandboxes(&self, names: &Names) -> Vec<ObservedSandbox> {
        let too_new = self.too_new();
        let containers: HashMap<&str, &ContainerSummary> = (self.containers.iter())
            .filter(|it| label_of(it, ROLE) == role::SANDBOX)
            .map(|it| (label_of(it, ID), it))
            .collect();
        let mut services: HashMap<&str, ServiceStates> = HashMap::new();
        for container in self.services() {
            let state = match container.state {
                Some(Status::RUNNING | Status::PAUSED) => ServiceState::Running,
                _ => ServiceState::Ended,
            };
            let states = services.entry(label_of(container, ID)).or_default();
            states.extend(
                label_of(container, SERVICE)
                    .parse()
                    .map(|name| (name, state)),
            );
        }
        let mut found = BTreeMap::new();
        let volumes = self.volumes.iter().filter(|volume| holds_files(volume));
        for sandbox in volumes.filter_map(|volume| labels::sandbox_of(&volume.labels)) {
            let container = containers.get(&*sandbox.id).copied();
            let state = if too_new.contains(&*sandbox.id) {
                State::TooNew
            } else {
                state_of(container, &names.container_name(&sandbox.id))
            };
            let observed = ObservedSandbox {
                services: services.get(&*sandbox.id).cloned().unwrap_or_default(),
                sandbox,
                state,
                spec_hash: container.map(|it| label_of(it, SPEC_HASH).to_owned()),
            };
            found.insert(observed.sandbox.id.clone(), observed);
        }
        found.into_values().collect()
    }

    pub fn services(&self) -> impl Iterator<Item = &ContainerSummary> {
        (self.containers.iter()).filter(|it| label_of(it, ROLE) == role::SERVICE)
    }

    /// The ids of the helper containers.
    pub fn helpers(&self) -> Vec<&str> {
        let too_new = self.too_new();
        (self.containers.iter())
            .filter(|it| label_of(it, ROLE) == role::HELPER && !too_new.contains(label_of(it, ID)))
            .filter_map(|it| it.id.as_deref())
            .collect()
    }

    /// The names of the volumes that hold no one's files, and whose sandbox is gone.
    pub fn orphaned_volumes(&self) -> Vec<&str> {
        let mut kept = self.too_new();
        let with_files = self.volumes.iter().filter(|volume| holds_files(volume));
        kept.extend(with_files.map(|volume| label(&volume.labels, ID)));
        // The marker of a shared home's nested volume has no id.
        kept.insert("");
        (self.volumes.iter())
            .filter(|it| [role::RUNTIME, role::FILLING].contains(&label(&it.labels, ROLE)))
            .filter(|it| !kept.contains(label(&it.labels, ID)))
            .map(|it| &*it.name)
            .collect()
    }
}

fn state_of(container: Option<&ContainerSummary>, name: &str) -> State {
    match container.map(|container| container.state.unwrap_or(Status::EMPTY)) {
        // Only Podman has the second. Docker calls a container running until it has stopped.
        Some(Status::RUNNING | Status::STOPPING) => State::Running,
        Some(Status::CREATED | Status::EXITED) => State::Stopped,
        Some(Status::RESTARTING | Status::REMOVING) => State::Starting,
        Some(Status::DEAD) | None => State::Broken,
        Some(Status::PAUSED) => State::Unknown(format!(
            "it is paused; have the operator run `docker unpause {name}`"
        )),
        Some(Status::EMPTY) => State::Unknown(format!(
            "its state is unknown; have the operator look at the container {name}"
        )),
    }
}
