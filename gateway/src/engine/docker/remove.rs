//! Removes sandboxes, shared homes, and what interrupted calls have left.
//!
//! While the engine deletes a volume's files it holds a lock that every listing of volumes needs, so
//! a large workspace would hold up all users. A helper therefore empties the volumes first.

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum as Status, Volume};
use futures_util::{StreamExt, stream};

use super::helper::{Helpers, runtime_for};
use super::inventory::{Inventory, holds_files, label_of};
use super::mounts::{self, Seed};
use super::objects::Objects;
use super::pause;
use super::survey::anonymous_volumes;
use crate::engine::labels::{ID, Labels, Naming, ROLE, is_too_new, label, role, sandbox_of};
use crate::engine::{Cleanup, EngineError, Filter, Runtimes, TOO_NEW};
use crate::model::error::Error;
use crate::model::names::{ProfileName, SandboxId, UserName};
use crate::runtime::Share;

/// The folder in which a helper has the volumes that it empties.
const DOOMED: &str = "/.arq/doomed";
/// How many leftover helpers are removed side by side.
const HELPERS_AT_ONCE: usize = 4;

pub async fn sandbox(
    objects: &Objects,
    id: &SandboxId,
    runtimes: &Runtimes,
) -> Result<(), EngineError> {
    let inventory = objects.list(Filter::Id(id)).await?;
    if !inventory.too_new().is_empty() {
        return Err(Error::conflict(format!("the sandbox {id} cannot be used: {TOO_NEW}")).into());
    }
    for service in inventory.services().filter_map(|it| it.id.as_ref()) {
        objects.remove_container(service).await?;
    }
    empty_sandbox(objects, id, &inventory.volumes, runtimes).await?;
    for container in inventory.containers.iter().filter_map(|it| it.id.as_ref()) {
        objects.remove_container(container).await?;
    }
    remove_parts(objects, &inventory.volumes).await?;
    // The workspace last, so that a sandbox that is half removed is still found.
    for role in [role::RUNTIME, role::HOME, role::WORKSPACE] {
        objects
            .remove_volume(&objects.names.volume_name(id, role))
            .await?;
    }
    Ok(())
}

/// Returns whether there was such a home.
pub async fn shared_home(
    objects: &Objects,
    locks: &Share<String>,
    owner: &UserName,
    profile: &ProfileName,
    runtimes: &Runtimes,
) -> Result<bool, EngineError> {
    let home = objects.names.shared_home_name(owner, profile);
    let _alone = locks.acquire(&home).await;
    // The home, and the volumes that are nested in it.
    let mut volumes = objects.volumes(Filter::Owner(owner)).await?;
    volumes.retain(|volume| volume.name.starts_with(&home));
    let Some(first) = volumes.first() else {
        return Ok(false);
    };
    if volumes.iter().any(|volume| is_too_new(&volume.labels)) {
        return Err(Error::conflict(format!("that home cannot be removed: {TOO_NEW}")).into());
    }
    let names: Vec<String> = volumes.iter().map(|it| it.name.clone()).collect();
    ensure_unused(objects, &home, &names).await?;

    let runtime = runtime_for(runtimes, profile, None);
    let helpers = emptying_helpers(objects, home.clone(), first, runtime);
    let plain = volumes.iter().filter(|it| is_plain_folder(it));
    empty(&helpers, plain.map(|it| it.name.clone()).collect()).await?;
    objects.remove_volume(&home).await?;
    remove_parts(objects, &volumes).await?;
    Ok(true)
}

/// Removes the helpers, and the volumes that hold no files and have outlived their sandbox.
/// Resumes the services that a fork left paused.
///
/// No login waits for this: a helper cannot go while the engine deletes files through it.
pub fn orphans(objects: Objects, inventory: Inventory) -> Cleanup {
    Box::pin(async move {
        let is_paused = |it: &&ContainerSummary| it.state == Some(Status::PAUSED);
        for service in inventory.services().filter(is_paused) {
            pause::resume(&objects, service.id.as_deref().unwrap_or_default()).await;
        }
        let mut removals = Vec::new();
        for helper in inventory.helpers() {
            removals.push(remove_stale_helper(&objects, helper));
        }
        stream::iter(removals)
            .buffer_unordered(HELPERS_AT_ONCE)
            .count()
            .await;
        for volume in inventory.orphaned_volumes() {
            // One that a container still has stays.
            let _ = objects.remove_volume(volume).await;
        }
    })
}

async fn remove_stale_helper(objects: &Objects, container: &str) {
    if let Err(error) = objects.remove_container(container).await {
        tracing::warn!(
            container,
            cause = error.to_string(),
            "cannot remove a leftover helper"
        );
    }
}

/// Refuses while a container has any of the `volumes` of the shared `home`. The helper of an earlier
/// removal that was cut short is removed.
async fn ensure_unused(
    objects: &Objects,
    home: &str,
    volumes: &[String],
) -> Result<(), EngineError> {
    let mut users = Vec::new();
    for container in objects.users_of(volumes).await? {
        let name = container.names.iter().flatten().next();
        let name = name.map_or("", |name| name.trim_start_matches('/'));
        if label_of(&container, ROLE) == role::HELPER && name.starts_with(home) {
            objects.remove_container(name).await?;
            continue;
        }
        users.push(match label_of(&container, "arq.name") {
            "" => format!("the container {name}"),
            sandbox => sandbox.to_owned(),
        });
    }
    if users.is_empty() {
        return Ok(());
    }
    users.sort();
    users.dedup();
    Err(EngineError::home_in_use(&users))
}

/// Kills the sandbox, and empties the volumes that it can write and that go with it.
async fn empty_sandbox(
    objects: &Objects,
    id: &SandboxId,
    volumes: &[Volume],
    runtimes: &Runtimes,
) -> Result<(), EngineError> {
    let own: Vec<&Volume> = (volumes.iter())
        // The guest's volume has /tmp.
        .filter(|it| holds_files(it) || label(&it.labels, ROLE) == role::RUNTIME)
        .filter(|it| is_plain_folder(it))
        .collect();
    let Some(first) = own.first() else {
        return Ok(());
    };
    let container = objects.container(id).await?;
    let mut doomed: Vec<String> = own.iter().map(|it| it.name.clone()).collect();
    if let Some(container) = &container {
        doomed.extend(anonymous_volumes(container).map(|(name, _)| name.to_owned()));
    }
    // The engine will refuse to remove a volume that another container has, so its files must stay.
    let users = objects.users_of(&doomed).await?;
    if users.iter().any(|user| label_of(user, ID) != &**id) {
        return Ok(());
    }
    let name = objects.names.container_name(id);
    let state = container.as_ref().and_then(|it| it.state.as_ref());
    if state.is_some_and(|state| state.running == Some(true)) {
        let api = objects.client.api()?;
        // It may have ended by itself meanwhile.
        tolerate_refusal(objects.client.call(api.kill_container(&name, None)).await)?;
    }
    let runtime = sandbox_of(&first.labels)
        .and_then(|sandbox| runtime_for(runtimes, &sandbox.name.profile, container.as_ref()));
    empty(&emptying_helpers(objects, name, first, runtime), doomed).await
}

/// Helpers that are labelled like `volume`. They have no image, as the sandbox's may be gone.
fn emptying_helpers<'a>(
    objects: &'a Objects,
    prefix: String,
    volume: &Volume,
    runtime: Option<&'a str>,
) -> Helpers<'a> {
    let mut labels = volume.labels.clone();
    labels.insert(ROLE.into(), role::HELPER.into());
    Helpers {
        objects,
        prefix,
        labels,
        image: None,
        runtime,
        arguments: Vec::new(),
        disk: None,
    }
}

/// Deletes the files of these volumes. Whatever stays goes with its volume, so a refusal is no error.
async fn empty(helpers: &Helpers<'_>, volumes: Vec<String>) -> Result<(), EngineError> {
    let mount = |(index, volume)| {
        mounts::volume(
            volume,
            &format!("{DOOMED}/{index}"),
            Labels::new(),
            Seed::Nothing,
        )
    };
    let mounts = volumes.into_iter().enumerate().map(mount).collect();
    let emptying = helpers.with(mounts, |helper| async move { helper.clear(DOOMED).await });
    tolerate_refusal(emptying.await)
}

fn tolerate_refusal(outcome: Result<(), EngineError>) -> Result<(), EngineError> {
    match outcome {
        Err(error @ EngineError::Unreachable { .. }) => Err(error),
        Err(error) => {
            tracing::debug!(
                cause = error.to_string(),
                "a step before a removal was refused"
            );
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}

/// Whether removing the volume deletes its files. It does not if an operator has put other storage
/// behind the name. Those on Podman have an option too, and need no emptying: it lacks that lock.
fn is_plain_folder(volume: &Volume) -> bool {
    volume.driver == "local" && super::quota::is_only_option(volume)
}

/// Removes services' data and nested volumes. Markers go last, so that a part never passes for the whole.
async fn remove_parts(objects: &Objects, volumes: &[Volume]) -> Result<(), EngineError> {
    for role in [role::DATA, role::NESTED, role::FILLING] {
        for volume in volumes.iter().filter(|it| label(&it.labels, ROLE) == role) {
            objects.remove_volume(&volume.name).await?;
        }
    }
    Ok(())
}
