//! Measures a sandbox's volumes with a helper that runs the guest.
//!
//! The engine's own figure is for all its volumes and containers at once, which can take minutes.

use bollard::models::{ContainerInspectResponse, Mount};

use super::helper::Helpers;
use super::mounts::{self, RUNTIME_DIR, Seed};
use super::names::Names;
use super::objects::Objects;
use super::survey::Survey;
use super::volume_paths::Base;
use crate::engine::labels::{self, Naming, role};
use crate::engine::{DiskUse, EngineError, Filter, Runtimes, SandboxMeta};
use crate::model::names::SandboxId;

/// A volume to measure, and the base that it counts towards.
struct Part {
    base: Base,
    volume: String,
    role: &'static str,
}

/// `None` if the sandbox has no container, is of a newer format, or takes too long to measure.
pub async fn measure(
    objects: &Objects,
    id: &SandboxId,
    runtimes: &Runtimes,
) -> Result<Option<DiskUse>, EngineError> {
    let inventory = objects.list(Filter::Id(id)).await?;
    let sandbox = (inventory.volumes.iter()).find_map(|it| labels::sandbox_of(&it.labels));
    let Some(sandbox) = sandbox.filter(|_| inventory.too_new().is_empty()) else {
        return Ok(None);
    };
    let survey = Survey::take(objects, &sandbox).await?;
    let Some(container) = &survey.container else {
        return Ok(None);
    };
    let parts = parts_of(&objects.names, &sandbox, container, &survey);
    let mounts = read_only_mounts(&objects.names, &sandbox, &parts);
    let count = mounts.len();
    let helpers = Helpers::for_container(objects, &sandbox, container, runtimes)
        .running("usage", mounts.iter().filter_map(|it| it.target.clone()));
    let printed = helpers
        .with(mounts, |helper| async move { helper.run(count).await })
        .await?;
    let figures: Vec<Option<u64>> = printed.lines().map(|line| line.parse().ok()).collect();

    // The first figure is that of the guest's own volume.
    let total = |base: Base| -> Option<u64> {
        (parts.iter().zip(1..))
            .filter(|(part, _)| part.base == base)
            .map(|(_, index): (_, usize)| *figures.get(index)?)
            .sum()
    };
    let home = parts.iter().find(|part| part.base != Base::Workspace);
    Ok(total(Base::Workspace).map(|workspace| DiskUse {
        workspace,
        home: home.and_then(|home| total(home.base)),
    }))
}

/// The workspace, the home that the container has, and the volumes that are nested in those.
fn parts_of(
    names: &Names,
    sandbox: &SandboxMeta,
    container: &ContainerInspectResponse,
    survey: &Survey,
) -> Vec<Part> {
    let is_mounted = |volume: &String| {
        let mut mounts = container.mounts.iter().flatten();
        mounts.any(|mount| mount.name.as_ref() == Some(volume))
    };
    let mut parts = Vec::new();
    for base in Base::ALL {
        let volume = names.base_name(sandbox, base);
        if base == Base::Workspace || is_mounted(&volume) {
            let role = base.role();
            parts.push(Part { base, volume, role });
        }
    }
    for (place, volume) in survey.by_place(names, sandbox) {
        if parts.iter().any(|part| part.base == place.base) {
            parts.push(Part {
                base: place.base,
                volume,
                role: role::NESTED,
            });
        }
    }
    parts
}

/// Mounts the guest's volume, and then each part.
fn read_only_mounts(names: &Names, sandbox: &SandboxMeta, parts: &[Part]) -> Vec<Mount> {
    let mut mounts = vec![names.mount(sandbox, role::RUNTIME, RUNTIME_DIR, Seed::Nothing)];
    for (index, part) in parts.iter().enumerate() {
        let target = format!("{RUNTIME_DIR}-{index}");
        let labels = names.labels(sandbox, part.role);
        mounts.push(mounts::volume(
            part.volume.clone(),
            &target,
            labels,
            Seed::Nothing,
        ));
    }
    for mount in &mut mounts {
        mount.read_only = Some(true);
    }
    mounts
}
