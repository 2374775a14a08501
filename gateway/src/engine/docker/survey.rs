//! Finds the volumes in which one sandbox has files beneath an image's `VOLUME`.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use bollard::models::ContainerInspectResponse;

use super::names::{Names, VolumeOwner, marker_of, place_in};
use super::objects::Objects;
use super::volume_paths::{Base, Layout, Place, clean};
use crate::engine::{EngineError, Filter, SandboxMeta};

const ANONYMOUS_NAME_LENGTH: usize = 64;

/// A folder, by its volume and its path in that.
pub struct VolumePath {
    pub volume: String,
    pub path: PathBuf,
}

impl VolumePath {
    pub fn whole(volume: String) -> Self {
        let path = PathBuf::new();
        Self { volume, path }
    }
}

/// What the engine has of one sandbox.
pub struct Survey {
    pub container: Option<ContainerInspectResponse>,
    /// The names of its volumes, among others.
    pub volumes: HashSet<String>,
    /// Its nested volumes that are whole.
    pub nested: BTreeMap<Place, VolumeOwner>,
    /// The anonymous volumes in which a container made by an older gateway has files.
    pub anonymous: BTreeMap<Place, String>,
}

impl Survey {
    pub async fn take(objects: &Objects, sandbox: &SandboxMeta) -> Result<Self, EngineError> {
        let names = &objects.names;
        // A shared home's volumes are labelled with their owner, and with no sandbox.
        let filter = match &sandbox.owner {
            Some(owner) => Filter::Owner(owner),
            None => Filter::Id(&sandbox.id),
        };
        let (container, listed) =
            tokio::try_join!(objects.container(&sandbox.id), objects.volumes(filter))?;
        let volumes: HashSet<String> = listed.iter().map(|it| it.name.clone()).collect();
        let mut nested = BTreeMap::new();
        for place in listed.iter().filter_map(|it| place_in(&it.labels)) {
            let has_whole_volume = |owned_by: &VolumeOwner| {
                let name = names.nested_name(sandbox, &place, *owned_by);
                volumes.contains(&name) && !volumes.contains(&marker_of(&name))
            };
            let owners = [VolumeOwner::Sandbox, VolumeOwner::SharedHome];
            if let Some(owned_by) = owners.into_iter().find(has_whole_volume) {
                nested.insert(place, owned_by);
            }
        }
        let anonymous = match &container {
            Some(container) => {
                let layout = layout_of(names, sandbox, container, &volumes);
                anonymous_volumes(container)
                    .filter_map(|(name, path)| Some((layout.place_of(path)?, name.to_owned())))
                    .collect()
            }
            None => BTreeMap::new(),
        };
        Ok(Self {
            container,
            volumes,
            nested,
            anonymous,
        })
    }

    /// The name of the nested or anonymous volume that has each place's files.
    pub fn by_place(&self, names: &Names, sandbox: &SandboxMeta) -> BTreeMap<Place, String> {
        (self.nested.iter())
            .map(|(place, owned_by)| (place.clone(), names.nested_name(sandbox, place, *owned_by)))
            .chain(self.anonymous.clone())
            .collect()
    }

    /// Where `place` lies in the nearest volume above it. `None` if its base does not exist yet.
    pub fn enclosing(
        &self,
        names: &Names,
        sandbox: &SandboxMeta,
        place: &Place,
    ) -> Option<VolumePath> {
        let nearest = self.nested.iter().rev().find_map(|(outer, owned_by)| {
            let path = place.path.strip_prefix(&outer.path).ok()?;
            (outer.base == place.base && outer != place).then(|| VolumePath {
                volume: names.nested_name(sandbox, outer, *owned_by),
                path: path.into(),
            })
        });
        nearest.or_else(|| {
            let volume = self.volumes.get(&names.base_name(sandbox, place.base))?;
            Some(VolumePath {
                volume: volume.clone(),
                path: place.path.clone(),
            })
        })
    }
}

/// The volumes that the engine made for the image's `VOLUME`s: each one's name, and its path.
pub fn anonymous_volumes(
    container: &ContainerInspectResponse,
) -> impl Iterator<Item = (&str, &str)> {
    let asked_for: Vec<PathBuf> = (container.host_config.iter())
        .flat_map(|config| config.mounts.iter().flatten())
        .filter_map(|mount| mount.target.as_deref().map(clean))
        .collect();
    let is_generated = |name: &str| {
        name.len() == ANONYMOUS_NAME_LENGTH && name.bytes().all(|it| it.is_ascii_hexdigit())
    };
    (container.mounts.iter().flatten())
        .filter_map(|it| Some((it.name.as_deref()?, it.destination.as_deref()?)))
        .filter(move |(name, path)| is_generated(name) && !asked_for.contains(&clean(path)))
}

/// Where a container that exists has its workspace and home.
fn layout_of(
    names: &Names,
    sandbox: &SandboxMeta,
    container: &ContainerInspectResponse,
    volumes: &HashSet<String>,
) -> Layout {
    let mounted = || {
        let mounts = container.mounts.iter().flatten();
        mounts.filter_map(|it| Some((it.name.as_ref()?, it.destination.as_deref()?)))
    };
    let home = [Base::Home, Base::SharedHome].into_iter().find_map(|base| {
        let (_, path) = mounted().find(|(name, _)| **name == names.base_name(sandbox, base))?;
        Some((base, path))
    });
    // A profile's mount may have taken the place of the home's volume.
    let home = home.or_else(|| {
        let env = container.config.as_ref()?.env.as_ref()?;
        let path = env.iter().find_map(|pair| pair.strip_prefix("HOME="))?;
        let has_own = volumes.contains(&names.base_name(sandbox, Base::Home));
        let base = if has_own {
            Base::Home
        } else {
            Base::SharedHome
        };
        Some((base, path))
    });
    Layout::new(home)
}
