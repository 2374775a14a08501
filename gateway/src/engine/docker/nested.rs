//! Keeps the files beneath an image's `VOLUME` in the workspace or home, in a nested volume.
//!
//! Unless a mount has exactly that path, the engine puts an anonymous volume there, which goes with
//! the container. A nested volume is named and labelled, and stays even if the image drops the
//! `VOLUME`. While it is being filled an empty marker volume exists, so a crash never leaves a part
//! that passes for the whole.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use arq_wire::account::Account;
use bollard::models::{ContainerInspectResponse, Mount, VolumeCreateRequest};
use bollard::query_parameters::ContainerArchiveInfoOptions;

use super::Docker;
use super::helper::volume;
use super::volume_paths::{Base, Cover, Layout, Place};
use crate::engine::archive::Archive;
use crate::engine::labels::{BASE, Labels, Naming, PATH, ROLE, label, role};
use crate::engine::{ContainerSpec, Content, EngineError, FileEntry, Filter, SandboxMeta};
use crate::model::digest;

/// Where a helper has the volume that it works on.
const VOLUME: &str = "/.arq/volume";
/// The bit of a folder in the engine's file modes.
const IS_FOLDER: u32 = 1 << 31;

/// Whose a nested volume is, and so whether `rm` or `rm --home` removes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum VolumeOwner {
    Sandbox,
    SharedHome,
}

/// A folder to copy, by its volume and its path in that.
struct Source {
    volume: String,
    path: PathBuf,
}

impl Source {
    fn whole(volume: String) -> Self {
        let path = PathBuf::new();
        Self { volume, path }
    }
}

/// What the engine has of one sandbox.
pub struct Survey {
    pub container: Option<ContainerInspectResponse>,
    /// The names of its volumes, among others.
    volumes: HashSet<String>,
    /// Its nested volumes that are whole.
    nested: BTreeMap<Place, VolumeOwner>,
    /// The anonymous volumes in which a container made by an older gateway has files.
    anonymous: BTreeMap<Place, String>,
}

/// What a container needs at the paths where the engine would put anonymous volumes.
#[derive(Default)]
pub struct Nested {
    pub mounts: Vec<Mount>,
    /// The paths that lie in a hidden folder, and must be hidden too.
    pub hidden: Vec<String>,
}

/// The sandbox whose nested volumes are filled, as its next container will be.
pub struct Target<'a> {
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    pub account: &'a Account,
}

impl Target<'_> {
    fn layout(&self) -> Layout {
        let home = if self.spec.shared_home && self.sandbox.owner.is_some() {
            Base::SharedHome
        } else {
            Base::Home
        };
        Layout::new(Some((home, &self.account.home)))
    }
}

fn marker_of(volume: &str) -> String {
    format!("{volume}-{}", role::FILLING)
}

fn place_in(labels: &Labels) -> Option<Place> {
    let mut bases = Base::ALL.into_iter();
    Some(Place {
        base: bases.find(|base| base.role() == label(labels, BASE))?,
        path: labels.get(PATH)?.into(),
    })
}

impl Docker {
    pub(super) async fn survey(&self, sandbox: &SandboxMeta) -> Result<Survey, EngineError> {
        let client = self.client()?;
        let name = self.container_name(&sandbox.id);
        let filter = match &sandbox.owner {
            Some(owner) => Filter::Owner(owner),
            None => Filter::Id(&sandbox.id),
        };
        let (container, listed) = tokio::try_join!(
            self.call_optional(client.inspect_container(&name, None)),
            self.list_volumes(&filter)
        )?;
        let volumes: HashSet<String> = listed.iter().map(|it| it.name.clone()).collect();
        let mut nested = BTreeMap::new();
        for place in listed.iter().filter_map(|it| place_in(&it.labels)) {
            let holder = [VolumeOwner::Sandbox, VolumeOwner::SharedHome]
                .into_iter()
                .find(|holder| {
                    let name = self.nested_name(sandbox, &place, *holder);
                    volumes.contains(&name) && !volumes.contains(&marker_of(&name))
                });
            nested.extend(holder.map(|holder| (place, holder)));
        }
        let anonymous = container
            .as_ref()
            .map(|it| self.anonymous(sandbox, it, &volumes));
        Ok(Survey {
            anonymous: anonymous.unwrap_or_default(),
            container,
            volumes,
            nested,
        })
    }

    fn anonymous(
        &self,
        sandbox: &SandboxMeta,
        container: &ContainerInspectResponse,
        volumes: &HashSet<String>,
    ) -> BTreeMap<Place, String> {
        let mounted = || {
            let mounts = container.mounts.iter().flatten();
            mounts.filter_map(|it| Some((it.name.as_ref()?, it.destination.as_deref()?)))
        };
        let home = [Base::Home, Base::SharedHome].into_iter().find_map(|base| {
            let (_, path) = mounted().find(|(name, _)| **name == self.base_name(sandbox, base))?;
            Some((base, path))
        });
        // A profile's mount may have taken the place of the home's volume.
        let home = home.or_else(|| {
            let env = container.config.as_ref()?.env.as_ref()?;
            let path = env.iter().find_map(|pair| pair.strip_prefix("HOME="))?;
            let has_own = volumes.contains(&self.base_name(sandbox, Base::Home));
            Some((
                if has_own {
                    Base::Home
                } else {
                    Base::SharedHome
                },
                path,
            ))
        });
        let layout = Layout::new(home);
        let asked_for: BTreeSet<Place> = (container.host_config.iter())
            .flat_map(|config| config.mounts.iter().flatten())
            .filter_map(|mount| layout.place_of(mount.target.as_ref()?))
            .collect();
        mounted()
            .filter_map(|(name, path)| Some((layout.place_of(path)?, name.clone())))
            .filter(|(place, _)| !asked_for.contains(place))
            .collect()
    }

    /// The volumes that hold the sandbox's files apart from its bases, by name.
    pub(super) fn nested_names(
        &self,
        sandbox: &SandboxMeta,
        survey: &Survey,
    ) -> BTreeMap<Place, String> {
        (survey.nested.iter())
            .map(|(place, holder)| (place.clone(), self.nested_name(sandbox, place, *holder)))
            .chain(survey.anonymous.clone())
            .collect()
    }

    /// Copies the old container's anonymous volumes, so that it can be removed. Until it is, they
    /// stay the truth, and another call copies them afresh.
    pub(super) async fn migrate_anonymous(
        &self,
        to: &Target<'_>,
        survey: &mut Survey,
    ) -> Result<(), EngineError> {
        for (place, name) in std::mem::take(&mut survey.anonymous) {
            // Sandboxes that share a home had one each. The first becomes the home's and the others
            // stay private, as a merge would overwrite files.
            let holder = if place.base == Base::SharedHome && !survey.nested.contains_key(&place) {
                VolumeOwner::SharedHome
            } else {
                VolumeOwner::Sandbox
            };
            self.fill(to, &place, holder, Some(Source::whole(name)))
                .await?;
            survey.nested.insert(place, holder);
        }
        Ok(())
    }

    /// Makes the nested volumes that the image's `declared` paths lack, and says which to mount.
    pub(super) async fn nest(
        &self,
        to: &Target<'_>,
        declared: &[String],
        survey: &mut Survey,
    ) -> Result<Nested, EngineError> {
        let layout = to.layout();
        let declared: BTreeSet<Place> = declared
            .iter()
            .filter_map(|it| layout.place_of(it))
            .collect();
        let places: BTreeSet<Place> = declared
            .iter()
            .chain(survey.nested.keys())
            .cloned()
            .collect();
        let mut nested = Nested::default();
        for place in places {
            let Some(target) = layout.target(&place) else {
                continue;
            };
            let source = match layout.cover(&place, &to.spec.mounts) {
                Cover::None => self.enclosing(to.sandbox, &place, survey),
                // The host's own folder is never bound here: the sandbox could make it a link.
                Cover::Bound if declared.contains(&place) => None,
                Cover::Hidden if declared.contains(&place) => {
                    nested.hidden.push(target);
                    continue;
                }
                Cover::Replaced | Cover::Bound | Cover::Hidden => continue,
            };
            if !survey.nested.contains_key(&place) {
                let holder = match place.base {
                    Base::SharedHome => VolumeOwner::SharedHome,
                    Base::Workspace | Base::Home => VolumeOwner::Sandbox,
                };
                self.fill(to, &place, holder, source).await?;
                survey.nested.insert(place.clone(), holder);
            }
            let holder = survey.nested[&place];
            let name = self.nested_name(to.sandbox, &place, holder);
            let labels = self.nested_labels(to.sandbox, &place, holder, role::NESTED);
            nested.mounts.push(volume(name, &target, labels, false));
        }
        Ok(nested)
    }

    /// Gives a fork a copy of each nested or anonymous volume that is the source's own.
    pub(super) async fn copy_nested(
        &self,
        from: &SandboxMeta,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        // A new container for the source would remove its anonymous volumes.
        let _unchanged = self.locks.lock(self.container_name(&from.id)).await;
        let mut survey = self.survey(from).await?;
        survey
            .nested
            .retain(|_, holder| *holder == VolumeOwner::Sandbox);
        let account = &self.account(sandbox, spec).await?;
        let to = Target {
            sandbox,
            spec,
            account,
        };
        for (place, name) in self.nested_names(from, &survey) {
            if to.layout().target(&place).is_some() {
                self.fill(&to, &place, VolumeOwner::Sandbox, Some(Source::whole(name)))
                    .await?;
            }
        }
        Ok(())
    }

    /// Where a place's files are while it has no volume of its own.
    fn enclosing(&self, sandbox: &SandboxMeta, place: &Place, survey: &Survey) -> Option<Source> {
        let nearest = survey.nested.iter().rev().find_map(|(outer, holder)| {
            let path = place.path.strip_prefix(&outer.path).ok()?;
            (outer.base == place.base).then(|| Source {
                volume: self.nested_name(sandbox, outer, *holder),
                path: path.into(),
            })
        });
        nearest.or_else(|| {
            let volume = survey
                .volumes
                .get(&self.base_name(sandbox, place.base))?
                .clone();
            let path = place.path.clone();
            Some(Source { volume, path })
        })
    }

    /// Makes a nested volume anew, with the files of `source` or, if it has none, the image's.
    async fn fill(
        &self,
        to: &Target<'_>,
        place: &Place,
        holder: VolumeOwner,
        source: Option<Source>,
    ) -> Result<(), EngineError> {
        let Target {
            sandbox,
            spec,
            account,
        } = to;
        let name = self.nested_name(sandbox, place, holder);
        let labels = |role| self.nested_labels(sandbox, place, holder, role);
        let marker = VolumeCreateRequest {
            name: Some(marker_of(&name)),
            labels: Some(labels(role::FILLING)),
            ..Default::default()
        };
        self.call(self.client()?.create_volume(marker)).await?;
        self.remove_volume(&name).await?;

        let mount = |target: &str, seed| volume(name.clone(), target, labels(role::NESTED), seed);
        if let Some(source) = source {
            self.copy_source(to, &source, mount(VOLUME, false)).await?;
        }
        let mut mounts = vec![mount(VOLUME, false)];
        mounts.extend(to.layout().target(place).map(|target| mount(&target, true)));
        let give_to_user = |helper: String| async move {
            let mode = self.mode_of(&helper, Path::new(VOLUME)).await?;
            let dir = FileEntry {
                path: VOLUME.trim_start_matches('/').into(),
                mode: mode.unwrap_or_default() & 0o777 | 0o700,
                content: Content::Folder,
            };
            let mut archive = Archive::new();
            archive.add("", &dir, (account.uid, account.gid))?;
            self.upload(&helper, archive).await
        };
        self.with_helper(sandbox, &spec.image, mounts, give_to_user)
            .await?;
        self.remove_volume(&marker_of(&name)).await?;
        Ok(())
    }

    /// Copies a folder, if it exists, into the volume of `target`. A link on the way is refused.
    async fn copy_source(
        &self,
        to: &Target<'_>,
        source: &Source,
        mut target: Mount,
    ) -> Result<(), EngineError> {
        let Target { sandbox, spec, .. } = to;
        // A mount would make an empty volume in the place of one that is gone.
        self.call(self.client()?.inspect_volume(&source.volume))
            .await?;
        let copying = |reader: String| async move {
            let mut dir = PathBuf::from(VOLUME);
            for step in &source.path {
                dir.push(step);
                match self.mode_of(&reader, &dir).await? {
                    None => return Ok(()),
                    Some(mode) if mode & IS_FOLDER != 0 => {}
                    Some(_) => {
                        return Err(EngineError::failed(format!(
                            "the image has a VOLUME at {:?} in the workspace or home, where a file or link is in \
                             the way; move that aside under the previous image, or take the VOLUME out",
                            source.path
                        )));
                    }
                }
            }
            let landing = Path::new("/.arq").join(dir.file_name().unwrap_or_default());
            target.target = Some(landing.to_string_lossy().into_owned());
            self.with_helper(sandbox, &spec.image, vec![target], |writer| async move {
                self.copy_folder(&reader, &writer, &dir.to_string_lossy())
                    .await
            })
            .await
        };
        let labels = self.labels(sandbox, role::NESTED);
        let mount = volume(source.volume.clone(), VOLUME, labels, false);
        self.with_helper(sandbox, &spec.image, vec![mount], copying)
            .await
    }

    /// The mode of a path in a container, and of a link itself. `None` if there is no such path.
    async fn mode_of(&self, container: &str, path: &Path) -> Result<Option<u32>, EngineError> {
        let options = ContainerArchiveInfoOptions {
            path: path.to_string_lossy().into_owned(),
        };
        let client = self.client()?;
        let found = self.call_optional(client.get_container_archive_info(container, Some(options)));
        Ok(found.await?.map(|stat| stat.file_mode))
    }

    pub(super) fn base_name(&self, sandbox: &SandboxMeta, base: Base) -> String {
        match (base, &sandbox.owner) {
            (Base::SharedHome, Some(owner)) => self.shared_home_name(owner, &sandbox.name.profile),
            _ => self.volume_name(&sandbox.id, base.role()),
        }
    }

    fn nested_name(&self, sandbox: &SandboxMeta, place: &Place, holder: VolumeOwner) -> String {
        let prefix = match holder {
            VolumeOwner::Sandbox => self.volume_name(&sandbox.id, place.base.role()),
            VolumeOwner::SharedHome => self.base_name(sandbox, place.base),
        };
        format!(
            "{prefix}-{}",
            digest::short([&*place.path.to_string_lossy()])
        )
    }

    fn nested_labels(
        &self,
        sandbox: &SandboxMeta,
        place: &Place,
        holder: VolumeOwner,
        role: &str,
    ) -> Labels {
        let mut labels = match holder {
            VolumeOwner::Sandbox => self.labels(sandbox, role),
            VolumeOwner::SharedHome => self.labels(sandbox, role::SHARED_HOME),
        };
        labels.insert(ROLE.into(), role.into());
        labels.insert(BASE.into(), place.base.role().into());
        labels.insert(PATH.into(), place.path.to_string_lossy().into_owned());
        labels
    }
}
