//! Moves a user's file or link out of the way of a mount in the workspace or home.
//!
//! A container could not be made or started over it, and the user could never get in to remove it.
//! The engine's API cannot rename, so a helper runs the guest.

use std::collections::BTreeSet;
use std::path::Path;

use super::helper::{Helper, Helpers};
use super::mounts::{self, RUNTIME_DIR, Seed};
use super::objects::Objects;
use super::params::ContainerParams;
use super::survey::{Survey, VolumePath};
use super::volume_paths::Place;
use crate::engine::EngineError;
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, role};
use crate::model::error::Error;

/// Renames whatever is not a folder on the way to each mount. `guest` holds the guest's program.
pub async fn clear(
    objects: &Objects,
    params: &ContainerParams<'_>,
    image_volumes: &[String],
    survey: &Survey,
    guest: impl FnOnce() -> Result<Archive, Error>,
) -> Result<(), EngineError> {
    let ContainerParams {
        names,
        sandbox,
        spec,
        ..
    } = params;
    let folders = needed_folders(params, image_volumes, survey);
    let mut mounts = Vec::new();
    let mut arguments = Vec::new();
    for VolumePath { volume, path } in folders
        .iter()
        .filter_map(|it| survey.enclosing(names, sandbox, it))
    {
        let target = format!("{RUNTIME_DIR}-{}", mounts.len());
        let labels = names.labels(sandbox, role::NESTED);
        mounts.push(mounts::volume(volume, &target, labels, Seed::Nothing));
        arguments.extend([target, path.to_string_lossy().into_owned()]);
    }
    if mounts.is_empty() {
        return Ok(());
    }
    mounts.push(params.runtime_mount());
    let guest = guest()?;
    let helpers = Helpers::for_spec(objects, sandbox, spec).running("make-way", arguments);
    helpers.with(mounts, |helper| run(helper, guest)).await
}

/// The places of nested volumes, and the folders that hold the profile's mounts, which may be files.
fn needed_folders(
    params: &ContainerParams<'_>,
    image_volumes: &[String],
    survey: &Survey,
) -> BTreeSet<Place> {
    let layout = params.layout();
    let above_mounts =
        (params.spec.mounts.iter()).filter_map(|it| Path::new(&it.target).parent()?.to_str());
    (image_volumes.iter().map(String::as_str))
        .chain(above_mounts)
        .filter_map(|path| layout.place_of(path))
        .chain(survey.nested.keys().cloned())
        .filter(|place| layout.target(place).is_some())
        .collect()
}

async fn run(helper: Helper<'_>, guest: Archive) -> Result<(), EngineError> {
    helper.upload(guest).await?;
    let failure = "cannot check that no file or link is in the way of a mount";
    helper.run_to_end(failure).await
}
