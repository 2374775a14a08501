//! Copies one sandbox's volumes for a new sandbox.

use bollard::models::Mount;
use tokio::sync::oneshot;

use super::client::{CONFLICT, NOT_FOUND, status};
use super::helper::{Helper, Helpers};
use super::mounts::{RUNTIME_DIR, Seed};
use super::names::VolumeOwner;
use super::nested::NestedVolumes;
use super::objects::Objects;
use super::params::ContainerParams;
use super::survey::Survey;
use crate::engine::labels::{Naming, role};
use crate::engine::{EngineError, SandboxMeta};
use crate::model::error::Error;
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

/// Pauses the service meanwhile. A server can recover from its files as they were at one moment, and
/// not from a mixture of several.
async fn copy_data<'a>(
    objects: &'a Objects,
    from: &SandboxMeta,
    to: &ContainerParams<'a>,
    service: &ServiceName,
) -> Result<(), EngineError> {
    let path = &path_of(role::DATA);
    let mounts_of = |sandbox| vec![to.names.data_mount(sandbox, service, path, Seed::Nothing)];
    let container = &to.names.service_name(&from.id, service);
    let copy = |source: Helper<'a>, target: Helper<'a>| async move {
        let _pause = Pause::begin(objects, container.clone()).await?;
        source.copy_to(&target, path).await
    };
    let helpers = &Helpers::for_spec(objects, to.sandbox, to.spec);
    let targets = mounts_of(to.sandbox);
    let with_source = |source| helpers.with(targets, move |target| copy(source, target));
    helpers.with(mounts_of(from), with_source).await
}

/// Keeps a container paused until it is dropped, which a fork may be at any point.
struct Pause {
    _resumed_on_drop: oneshot::Sender<()>,
}

impl Pause {
    async fn begin(objects: &Objects, container: String) -> Result<Self, EngineError> {
        let (paused, has_paused) = oneshot::channel();
        let (guard, dropped) = oneshot::channel::<()>();
        let objects = objects.clone();
        // One task makes both calls, so that the second cannot overtake the first.
        tokio::spawn(async move {
            let _ = paused.send(pause(&objects, &container).await);
            let _ = dropped.await;
            resume(&objects, &container).await;
        });
        has_paused.await.map_err(Error::internal)??;
        Ok(Self {
            _resumed_on_drop: guard,
        })
    }
}

/// One that is gone or has ended needs no pause.
async fn pause(objects: &Objects, container: &str) -> Result<(), EngineError> {
    let client = &objects.client;
    let api = client.api()?;
    match client.with_timeout(api.pause_container(container)).await {
        Err(error) if matches!(status(&error), Some(NOT_FOUND | CONFLICT)) => Ok(()),
        paused => paused.map_err(|error| client.explain(error)),
    }
}

/// The engine refuses if it is not paused, which is as good.
pub async fn resume(objects: &Objects, container: &str) {
    if let Ok(api) = objects.client.api() {
        let _ = objects.client.call(api.unpause_container(container)).await;
    }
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
