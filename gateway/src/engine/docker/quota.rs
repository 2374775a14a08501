//! Has the engine put a quota on each of a sandbox's new volumes, where it can: on XFS with project quotas.
//!
//! A quota is fixed when its volume is made, and knows nothing of the sandbox's other volumes. So `disk`
//! itself is still held by measuring, and the quota lies above it, for whatever outruns that or hides from it.

use std::collections::HashMap;

use bollard::models::{Mount, MountVolumeOptionsDriverConfig, Volume, VolumeCreateRequest};

use super::objects::Objects;
use crate::config::Size;
use crate::engine::EngineError;
use crate::engine::labels::{Naming, ROLE, label, role};

/// The key of Docker's volume option.
const SIZE: &str = "size";
/// However small `disk` is, the guest must fit into its volume.
const SMALLEST: u64 = 128 << 20;

/// Gives a quota to those of the sandbox's `mounts` whose volumes do not exist yet. The engine
/// ignores the options of the others.
pub async fn apply(objects: &Objects, mounts: &mut [Mount], disk: Size) -> Result<(), EngineError> {
    let has_quotas = (objects.client.has_quotas).get_or_try_init(|| probe(objects));
    match has_quotas.await {
        Ok(true) => {}
        Ok(false) => return Ok(()),
        // It is asked again the next time.
        Err(EngineError::Refused(cause)) => {
            tracing::warn!(cause, "cannot tell whether the engine has quotas");
            return Ok(());
        }
        Err(error) => return Err(error),
    }
    let options = options(objects, disk.0.saturating_mul(2)).await?;
    for volume in mounts.iter_mut().flat_map(|it| &mut it.volume_options) {
        // That one is shared among sandboxes, and none can write it.
        if (volume.labels.as_ref()).is_some_and(|it| label(it, ROLE) != role::TOOLS) {
            volume.driver_config = Some(MountVolumeOptionsDriverConfig {
                name: None,
                options: Some(options.clone()),
            });
        }
    }
    Ok(())
}

/// Whether the volume has no option but a quota.
pub fn is_only_option(volume: &Volume) -> bool {
    volume.options.keys().all(|key| key == SIZE)
}

async fn options(objects: &Objects, bytes: u64) -> Result<HashMap<String, String>, EngineError> {
    let bytes = bytes.max(SMALLEST);
    let option = match objects.client.capabilities().await?.is_podman {
        true => ("o".into(), format!("{SIZE}={bytes}")),
        false => (SIZE.into(), bytes.to_string()),
    };
    Ok([option].into())
}

/// No engine says whether it has quotas, but one that has none refuses such a volume.
async fn probe(objects: &Objects) -> Result<bool, EngineError> {
    let name = format!("arq-{}-probe", objects.names.instance());
    let request = VolumeCreateRequest {
        name: Some(name.clone()),
        labels: Some(objects.names.own_label()),
        driver_opts: Some(options(objects, SMALLEST).await?),
        ..Default::default()
    };
    let client = &objects.client;
    match client.call(client.api()?.create_volume(request)).await {
        Ok(_) => objects.remove_volume(&name).await.map(|()| true),
        Err(EngineError::Refused(cause)) if cause.to_lowercase().contains("quota") => {
            tracing::info!(
                cause,
                "the engine has no quotas, so `disk` is only measured"
            );
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
