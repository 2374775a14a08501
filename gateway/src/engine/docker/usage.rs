//! Measures a sandbox's volumes by running the guest on them, and asks the engine about writable roots.
//!
//! The engine's own figure is for all its volumes and containers at once, which can take minutes.

use arq_wire::machine::LASTING_TMP;
use bollard::models::{
    ContainerInspectResponse, ContainerSummary, ContainerSummaryStateEnum as Status, Mount,
};
use bollard::query_parameters::InspectContainerOptions;
use futures_util::TryStreamExt;

use super::exec::Containers;
use super::helper::Helpers;
use super::inventory::label_of;
use super::mounts::{self, RUNTIME_DIR, Seed};
use super::names::Names;
use super::objects::Objects;
use super::survey::Survey;
use super::volume_paths::Base;
use crate::engine::labels::{self, Naming, ROLE, SERVICE, label, role};
use crate::engine::{ContainerHost, DiskUse, EngineError, ExecSpec, Filter, Runtimes, SandboxMeta};
use crate::model::names::SandboxId;

/// A volume to measure, and the base that it counts towards. A service's data has none.
struct Part {
    base: Option<Base>,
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
    let mut parts = parts_of(&objects.names, &sandbox, container, &survey);
    let data = (inventory.volumes.iter()).filter(|it| label(&it.labels, ROLE) == role::DATA);
    parts.extend(data.map(|it| Part {
        base: None,
        volume: it.name.clone(),
        role: role::DATA,
    }));
    let mounts = read_only_mounts(&objects.names, &sandbox, &parts);
    let count = mounts.len();
    let targets = mounts.iter().skip(1).filter_map(|it| it.target.clone());
    let helpers = Helpers::for_container(objects, &sandbox, container, runtimes)
        .running("usage", [LASTING_TMP.into()].into_iter().chain(targets));
    let printed = helpers
        .with(mounts, |helper| async move { helper.run(count).await })
        .await?;
    let figures: Vec<Option<u64>> = printed.lines().map(|line| line.parse().ok()).collect();

    let tmp = figures.first().copied().flatten().unwrap_or_default();
    let roots = writable_roots(objects, &inventory.containers)
        .await
        .unwrap_or_default();
    let total = |base: Option<Base>| -> Option<u64> {
        (parts.iter().zip(1..))
            .filter(|(part, _)| part.base == base)
            .map(|(_, index): (_, usize)| *figures.get(index)?)
            .sum()
    };
    let mut bases = parts.iter().filter_map(|part| part.base);
    let home = bases.find(|base| *base != Base::Workspace);
    Ok(total(Some(Base::Workspace)).map(|workspace| DiskUse {
        workspace,
        home: home.and_then(|home| total(Some(home))),
        other: tmp + roots + total(None).unwrap_or_default(),
    }))
}

/// The writable roots, and the data of the services that run. It makes no helper, so it may be dropped
/// at any moment.
pub async fn measure_outside(objects: &Objects, id: &SandboxId) -> Result<u64, EngineError> {
    let containers = objects.containers_of(Filter::Id(id)).await?;
    let mut total = writable_roots(objects, &containers).await?;
    for container in &containers {
        if let Ok(service) = label_of(container, SERVICE).parse()
            && container.state == Some(Status::RUNNING)
        {
            let name = objects.names.service_name(id, &service);
            total = total.saturating_add(service_data(objects, &name).await?);
        }
    }
    Ok(total)
}

/// What the sandbox and its services have written over their images.
async fn writable_roots(
    objects: &Objects,
    containers: &[ContainerSummary],
) -> Result<u64, EngineError> {
    let (client, api) = (&objects.client, objects.client.api()?);
    let mut total = 0;
    for container in containers {
        let (Some(id), false) = (&container.id, label_of(container, ROLE) == role::HELPER) else {
            continue;
        };
        let inspect = |size| {
            let options = InspectContainerOptions { size };
            client.call_optional(api.inspect_container(id, Some(options)))
        };
        // Some storage drivers walk the whole image for the size.
        let host = inspect(false).await?.and_then(|it| it.host_config);
        if host.is_some_and(|it| it.readonly_rootfs != Some(true)) {
            let size = inspect(true).await?.and_then(|it| it.size_rw);
            total += size.unwrap_or_default().max(0).unsigned_abs();
        }
    }
    Ok(total)
}

/// `name` is that of the service's container and of its volume. A service that an older gateway
/// started has no guest, and counts as empty.
async fn service_data(objects: &Objects, name: &str) -> Result<u64, EngineError> {
    let (client, api) = (&objects.client, objects.client.api()?);
    let container = client.call(api.inspect_container(name, None));
    let mut mounts = container.await?.mounts.into_iter().flatten();
    let data = mounts.find(|it| it.name.as_deref() == Some(name));
    let Some(folder) = data.and_then(|it| it.destination) else {
        return Ok(0);
    };
    let spec = ExecSpec {
        argv: vec![arq_wire::GUEST_PATH.into(), "usage".into(), folder],
        ..ExecSpec::default()
    };
    let name = name.parse().map_err(EngineError::Refused)?;
    let mut exec = Containers(client.clone()).exec(&name, spec).await?;
    // The figure is printed with one write.
    let (_, printed) = exec.output.try_next().await?.unzip();
    let figure = printed.and_then(|it| String::from_utf8_lossy(&it).trim().parse().ok());
    Ok(figure.unwrap_or_default())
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
            parts.push(Part {
                base: Some(base),
                volume,
                role,
            });
        }
    }
    for (place, volume) in survey.by_place(names, sandbox) {
        if parts.iter().any(|part| part.base == Some(place.base)) {
            parts.push(Part {
                base: Some(place.base),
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
