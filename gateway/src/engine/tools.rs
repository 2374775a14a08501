//! What every engine does for a profile's `tools`: which folders it mounts, and how it words a failure.
//!
//! The guest does the work, in two [`Step`]s, each in a container of its own.

use std::path::Path;

use arq_wire::tools::{COPY, FOLDERS};

use super::sandbox::ContainerSpec;
use crate::model::error::Error;
use crate::model::names::ImageName;
use crate::model::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// In the `tools` image, copies the agents to a volume.
    Copy,
    /// In the sandbox's image, sees that they run.
    Try,
}

impl Step {
    pub const ALL: [Self; 2] = [Self::Copy, Self::Try];

    /// The guest's command.
    pub fn command(self) -> &'static str {
        match self {
            Self::Copy => "copy-tools",
            Self::Try => "try-tools",
        }
    }

    /// The error for a guest that has failed with this `output`.
    pub fn failure(self, output: &str) -> Error {
        let why = match output.trim().trim_start_matches("arq-guest: ") {
            "" => "it was killed".into(),
            why => text::sanitize(&format!("{why:.400}")),
        };
        match self {
            Self::Copy => Error::invalid(format!(
                "cannot take the agents from the profile's `tools` image: {why}"
            ))
            .with_hint("have the operator build that image again, or correct `tools`"),
            Self::Try => Error::invalid(format!(
                "the agents in the profile's `tools` cannot run in this sandbox's image: {why}"
            ))
            .with_hint(
                "use an image with a current glibc, such as one based on Debian or Ubuntu, \
                 or a profile without `tools`",
            ),
        }
    }
}

/// The image whose agents must be added. `None` also if it is the sandbox's own, which has them.
pub fn image_to_add(spec: &ContainerSpec) -> Option<&ImageName> {
    spec.tools.as_ref().filter(|tools| **tools != spec.image)
}

/// Each folder to mount: its path in the volume that [`Step::Copy`] has filled, and in the sandbox.
pub fn folders(spec: &ContainerSpec) -> impl Iterator<Item = (String, &'static str)> {
    // A profile's mount there, or above, is the operator's choice.
    let is_covered = |path: &str| {
        let mut mounts = spec.mounts.iter();
        mounts.any(|mount| Path::new(path).starts_with(&mount.target))
    };
    (FOLDERS.into_iter())
        .filter(move |(_, path)| !is_covered(path))
        .map(|(name, path)| (format!("{COPY}/{name}"), path))
}
