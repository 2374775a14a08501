//! Copies one sandbox's volumes for a new sandbox.

use bollard::models::Mount;

use super::helper::{Helper, Helpers};
use super::mounts::{RUNTIME_DIR, Seed};
use super::names::VolumeOwner;
use super::nested::NestedVolumes;
use super::objects::Objects;
use super::params::ContainerParams;
use super::survey::Survey;
use crate::engine::labels::{Naming, role};
use crate::engine::{EngineError, SandboxMeta};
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
    Ok(())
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
    let mounts_of = |sandbox| -> Vec<Mount> {
        let mount = |role: &&str| to.names.mount(sandbox, role, &path_of(role), Seed::Nothing);
        roles.iter().map(mount).collect()
    };
    let helpers = &Helpers::for_spec(objects, to.sandbox, to.spec);
    let targets = mounts_of(to.sandbox);
    let with_source =
        |source| helpers.with(targets, move |target| copy_each(source, target, roles));
    helpers.with(mounts_of(from), with_source).await
}

async fn copy_each(
    source: Helper<'_>,
    target: Helper<'_>,
    roles: &[&str],
) -> Result<(), EngineError> {
    for role in roles {
        source.copy_to(&target, &path_of(role)).await?;
    }
    Ok(())
}

/// Where both helpers have the volume of this role.
fn path_of(role: &str) -> String {
    format!("{RUNTIME_DIR}/{role}")
}
