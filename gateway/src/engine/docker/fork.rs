//! Copies one sandbox's volumes for a new sandbox.

use super::helper::{FolderCopy, Helpers};
use super::mounts::Seed;
use super::names::VolumeOwner;
use super::nested::NestedVolumes;
use super::objects::Objects;
use super::params::ContainerParams;
use super::pause::Pause;
use super::survey::Survey;
use crate::engine::labels::{Naming, role};
use crate::engine::{EngineError, SandboxMeta};
use crate::model::names::ServiceName;
use crate::runtime::Share;

/// Gives the sandbox of `to` a copy of every volume that has files of `from`'s own.
pub async fn copy_volumes(
    objects: &Objects,
    locks: &Share<String>,
    from: &SandboxMeta,
    to: &ContainerParams<'_>,
) -> Result<(), EngineError> {
    copy_bases(objects, from, to).await?;

    // A new container for the source would remove its anonymous volumes.
    let _unchanged = locks.acquire(&to.names.container_name(&from.id)).await;
    let mut survey = Survey::take(objects, from).await?;
    survey
        .nested
        .retain(|_, owned_by| *owned_by == VolumeOwner::Sandbox);
    let nested = NestedVolumes::new(objects, to);
    for (place, volume) in survey.by_place(to.names, from) {
        nested.copy(&place, volume).await?;
    }
    for service in &to.spec.services {
        let volume = to.names.service_name(&from.id, &service.name);
        if survey.volumes.contains(&volume) {
            copy_data(objects, from, to, &service.name).await?;
        }
    }
    Ok(())
}

async fn copy_data(
    objects: &Objects,
    from: &SandboxMeta,
    to: &ContainerParams<'_>,
    service: &ServiceName,
) -> Result<(), EngineError> {
    let mount = |sandbox| to.names.data_mount(sandbox, service, "", Seed::Nothing);
    let copy = FolderCopy::whole(role::DATA, mount(from), mount(to.sandbox));
    let _pause = Pause::begin(objects, to.names.service_name(&from.id, service)).await?;
    Helpers::for_spec(objects, to.sandbox, to.spec)
        .copy(vec![copy])
        .await
}

/// Copies the workspace, and the home unless that is shared.
async fn copy_bases(
    objects: &Objects,
    from: &SandboxMeta,
    to: &ContainerParams<'_>,
) -> Result<(), EngineError> {
    let home = to.names.volume_name(&from.id, role::HOME);
    let roles: &[&str] = if !to.spec.shared_home && objects.has_volume(&home).await? {
        &[role::WORKSPACE, role::HOME]
    } else {
        &[role::WORKSPACE]
    };
    let copies = roles.iter().map(|role| {
        let mount = |sandbox| to.names.mount(sandbox, role, "", Seed::Nothing);
        FolderCopy::whole(role, mount(from), mount(to.sandbox))
    });
    Helpers::for_spec(objects, to.sandbox, to.spec)
        .copy(copies.collect())
        .await
}
