//! Keeps the files beneath an image's `VOLUME` in the workspace or home, in a nested volume.
//!
//! Unless a mount has exactly that path, the engine puts an anonymous volume there, which goes with
//! the container. A nested volume is named and labelled, and stays even if the image drops the
//! `VOLUME`. While it is being filled an empty marker volume exists, so a crash never leaves a part
//! that passes for the whole.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bollard::models::{Mount, VolumeCreateRequest};

use super::helper::{FolderCopy, Helper, Helpers};
use super::inventory::label_of;
use super::mounts::{self, Seed};
use super::names::{VolumeOwner, marker_of};
use super::objects::Objects;
use super::params::{ContainerParams, NestedMounts};
use super::survey::{Survey, VolumePath};
use super::volume_paths::{Base, Cover, Place};
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, ROLE, role};
use crate::engine::{Content, EngineError, FileEntry};
use crate::model::error::Error;

/// Where a helper has the volume that it works on.
const VOLUME: &str = "/.arq/volume";
/// The bit of a folder in the engine's file modes.
const IS_FOLDER: u32 = 1 << 31;

/// Makes the nested volumes of one sandbox.
pub struct NestedVolumes<'a> {
    objects: &'a Objects,
    params: &'a ContainerParams<'a>,
    helpers: Helpers<'a>,
}

impl<'a> NestedVolumes<'a> {
    pub fn new(objects: &'a Objects, params: &'a ContainerParams<'a>) -> Self {
        Self {
            objects,
            params,
            helpers: Helpers::for_spec(objects, params.sandbox, params.spec),
        }
    }

    /// Copies the old container's anonymous volumes, so that it can be removed. Until it is, they
    /// stay the truth, and another call copies them afresh.
    pub async fn migrate_anonymous(&self, survey: &mut Survey) -> Result<(), EngineError> {
        for (place, name) in std::mem::take(&mut survey.anonymous) {
            // Sandboxes that share a home had one each. The first becomes the home's and the others
            // stay private, as a merge would overwrite files.
            let owned_by = if place.base == Base::SharedHome && !survey.nested.contains_key(&place)
            {
                VolumeOwner::SharedHome
            } else {
                VolumeOwner::Sandbox
            };
            self.fill(&place, owned_by, Some(VolumePath::whole(name)))
                .await?;
            survey.nested.insert(place, owned_by);
        }
        Ok(())
    }

    /// Makes the nested volumes that the image's `declared` paths lack, and says which to mount.
    pub async fn prepare(
        &self,
        declared: &[String],
        survey: &mut Survey,
    ) -> Result<NestedMounts, EngineError> {
        let ContainerParams { names, sandbox, .. } = self.params;
        let layout = self.params.layout();
        let declared: BTreeSet<Place> = declared
            .iter()
            .filter_map(|it| layout.place_of(it))
            .collect();
        let places: BTreeSet<Place> = declared
            .iter()
            .chain(survey.nested.keys())
            .cloned()
            .collect();
        let mut nested = NestedMounts::default();
        for place in places {
            let Some(target) = layout.target(&place) else {
                continue;
            };
            let source = match layout.cover(&place, &self.params.spec.mounts) {
                Cover::None => survey.enclosing(names, sandbox, &place),
                // The host's own folder is never bound here: the sandbox could make it a link.
                Cover::Bound if declared.contains(&place) => None,
                Cover::Hidden if declared.contains(&place) => {
                    nested.hidden.push(target);
                    continue;
                }
                Cover::Replaced | Cover::Bound | Cover::Hidden => continue,
            };
            if !survey.nested.contains_key(&place) {
                let owned_by = match place.base {
                    Base::SharedHome => VolumeOwner::SharedHome,
                    Base::Workspace | Base::Home => VolumeOwner::Sandbox,
                };
                self.fill(&place, owned_by, source).await?;
                survey.nested.insert(place.clone(), owned_by);
            }
            let owned_by = survey.nested[&place];
            let name = names.nested_name(sandbox, &place, owned_by);
            let labels = names.nested_labels(sandbox, &place, owned_by, role::NESTED);
            nested
                .mounts
                .push(mounts::volume(name, &target, labels, Seed::Nothing));
        }
        Ok(nested)
    }

    /// Gives the sandbox its own copy of `volume` at `place`, if it has such a place.
    pub async fn copy(&self, place: &Place, volume: String) -> Result<(), EngineError> {
        if self.params.layout().target(place).is_none() {
            return Ok(());
        }
        self.fill(place, VolumeOwner::Sandbox, Some(VolumePath::whole(volume)))
            .await
    }

    /// Makes a nested volume anew, with the files of `source` or, if it has none, the image's.
    async fn fill(
        &self,
        place: &Place,
        owned_by: VolumeOwner,
        source: Option<VolumePath>,
    ) -> Result<(), EngineError> {
        let ContainerParams { names, sandbox, .. } = self.params;
        let name = names.nested_name(sandbox, place, owned_by);
        let labels = |role| names.nested_labels(sandbox, place, owned_by, role);
        let marker = VolumeCreateRequest {
            name: Some(marker_of(&name)),
            labels: Some(labels(role::FILLING)),
            ..Default::default()
        };
        let client = &self.objects.client;
        client.call(client.api()?.create_volume(marker)).await?;
        self.discard(&name).await?;

        let mount =
            |target: &str, seed| mounts::volume(name.clone(), target, labels(role::NESTED), seed);
        if let Some(source) = source {
            self.copy_source(&source, mount(VOLUME, Seed::Nothing))
                .await?;
        }
        let mut mounts = vec![mount(VOLUME, Seed::Nothing)];
        if let Some(target) = self.params.layout().target(place) {
            mounts.push(mount(&target, Seed::Image));
        }
        self.helpers
            .with(mounts, |helper| self.give_to_user(helper))
            .await?;
        self.objects.remove_volume(&marker_of(&name)).await
    }

    /// Removes a volume, and first the helpers that an interrupted filling has left on it.
    async fn discard(&self, volume: &str) -> Result<(), EngineError> {
        let users = self.objects.users_of(&[volume.to_owned()]).await?;
        let helpers = users.iter().filter(|it| label_of(it, ROLE) == role::HELPER);
        for helper in helpers.filter_map(|it| it.id.as_ref()) {
            self.objects.remove_container(helper).await?;
        }
        self.objects.remove_volume(volume).await
    }

    /// Makes the top folder of the helper's volume the user's, and lets them into it.
    async fn give_to_user(&self, helper: Helper<'_>) -> Result<(), EngineError> {
        let mode = helper.mode_of(Path::new(VOLUME)).await?;
        let dir = FileEntry {
            path: VOLUME.trim_start_matches('/').into(),
            mode: mode.unwrap_or_default() & 0o777 | 0o700,
            content: Content::Folder,
        };
        let mut archive = Archive::new();
        archive.add("", &dir, (self.params.account.uid, self.params.account.gid))?;
        helper.upload(archive).await
    }

    /// Copies a folder, if it exists, into the volume of `target`.
    async fn copy_source(&self, source: &VolumePath, target: Mount) -> Result<(), EngineError> {
        // A mount would make an empty volume in the place of one that is gone.
        let client = &self.objects.client;
        client
            .call(client.api()?.inspect_volume(&source.volume))
            .await?;
        let labels = self.params.names.labels(self.params.sandbox, role::NESTED);
        let from = mounts::volume(source.volume.clone(), VOLUME, labels, Seed::Nothing);
        let look = |reader| async move { has_folder(&reader, &source.path).await };
        if !self.helpers.with(vec![from.clone()], look).await? {
            return Ok(());
        }
        let copy = FolderCopy {
            inner: source.path.clone(),
            ..FolderCopy::whole("volume", from, target)
        };
        let ContainerParams { sandbox, spec, .. } = self.params;
        Helpers::for_spec(self.objects, sandbox, spec)
            .copy(vec![copy])
            .await
    }
}

/// Whether the helper's volume has the folder `path`. A link on the way is refused:
/// a running sandbox has put it there since `mount_points` cleared the way.
async fn has_folder(helper: &Helper<'_>, path: &Path) -> Result<bool, EngineError> {
    let mut dir = PathBuf::from(VOLUME);
    for step in path {
        dir.push(step);
        let Some(mode) = helper.mode_of(&dir).await? else {
            return Ok(false);
        };
        if mode & IS_FOLDER == 0 {
            let error = Error::conflict(format!(
                "the image has a VOLUME at {path:?} in the workspace or home, where a file or link is in the way"
            ));
            return Err(error.with_hint("try again").into());
        }
    }
    Ok(true)
}
