//! Makes a sandbox's volumes and its hardened container.
//!
//! A new volume is root's, and the engine writes no file into a container whose root is read-only.
//! So a helper with the same volumes, which is never started, takes the files first.

use std::collections::BTreeSet;
use std::path::Path;

use bollard::query_parameters::CreateContainerOptions;
use bytes::Bytes;

use super::container;
use super::helper::Helpers;
use super::locks::Locks;
use super::mounts::{RUNTIME_DIR, Seed};
use super::nested::NestedVolumes;
use super::objects::Objects;
use super::plan::{NestedMounts, Plan};
use super::survey::Survey;
use super::volume_paths::Base;
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, role};
use crate::engine::{Content, EngineError, FileEntry, WORKSPACE};
use crate::model::error::Error;

const ROOT: (u32, u32) = (0, 0);

/// The making of one container, and of whatever volumes it lacks.
pub struct Creation<'a> {
    pub objects: &'a Objects,
    pub plan: Plan<'a>,
    /// The paths of the image's `VOLUME`s.
    pub image_volumes: &'a [String],
    /// The guest's program.
    pub guest: &'static [u8],
    /// The files for a home that does not exist yet.
    pub skeleton: Vec<FileEntry>,
}

impl Creation<'_> {
    /// Makes the container, in the place of any that the sandbox has. It is not started.
    pub async fn run(&self, locks: &Locks) -> Result<(), EngineError> {
        let Plan {
            names,
            sandbox,
            spec,
            ..
        } = self.plan;
        let name = names.container_name(&sandbox.id);
        let _replacing = locks.lock(name.clone()).await;
        // So that only one of the sandboxes that share a home finds it, or a volume in it, new, and
        // so that it is not removed before the container has it.
        let _sharing = if spec.shared_home {
            Some(locks.lock(names.base_name(sandbox, Base::SharedHome)).await)
        } else {
            None
        };

        let mut survey = Survey::take(self.objects, sandbox).await?;
        let nested = NestedVolumes::new(self.objects, &self.plan);
        if survey.container.is_some() {
            nested.migrate_anonymous(&mut survey).await?;
            self.objects.remove_container(&name).await?;
        }
        let nested = nested.prepare(self.image_volumes, &mut survey).await?;
        let helper = self.init_volumes(&nested).await?;
        let (removed, created) = tokio::join!(
            self.objects.remove_container(&helper),
            self.create_container(name, nested)
        );
        removed.and(created)
    }

    /// Makes the volumes, and writes into them. Returns the name of the helper that it used, for
    /// the caller to remove.
    async fn init_volumes(&self, nested: &NestedMounts) -> Result<String, EngineError> {
        let Self { objects, plan, .. } = self;
        let home = plan.home_volume();
        let home_is_new = !objects.has_volume(&home).await?;
        let skeleton = if home_is_new { &self.skeleton[..] } else { &[] };
        let archive = self.first_files(nested, skeleton)?;
        let mut mounts = vec![plan.runtime_mount()];
        mounts.extend(plan.base_mounts(Seed::Image));
        mounts.extend(nested.mounts.iter().cloned());

        let writing = async {
            let helper = Helpers::for_spec(objects, plan.sandbox, plan.spec)
                .make(mounts)
                .await?;
            if let Err(error) = helper.upload(archive).await {
                let _ = objects.remove_container(&helper.name).await;
                return Err(error);
            }
            Ok(helper.name)
        };
        let written = writing.await;
        // Left in place, it would never get its skeleton.
        if written.is_err() && home_is_new {
            let _ = objects.remove_volume(&home).await;
        }
        written
    }

    /// The guest, the amended user files, the folders that must be the user's, and `skeleton`.
    fn first_files(&self, nested: &NestedMounts, skeleton: &[FileEntry]) -> Result<Archive, Error> {
        let account = &self.plan.account;
        let user = (account.uid, account.gid);
        let entry = |path: &str, mode, content| FileEntry {
            path: path.trim_start_matches('/').into(),
            mode,
            content,
        };
        let mut archive = Archive::new();
        let guest = Content::File(Bytes::from_static(self.guest));
        archive.add(RUNTIME_DIR, &entry("guest", 0o555, guest), ROOT)?;
        for (name, text) in self.plan.amended_files() {
            let text = Content::File(text.to_owned().into());
            archive.add(RUNTIME_DIR, &entry(name, 0o444, text), ROOT)?;
        }
        let bases = [WORKSPACE, &account.home].map(Path::new);
        for dir in bases.into_iter().chain(self.folders_above_mounts(nested)) {
            let dir = entry(&dir.to_string_lossy(), 0o755, Content::Folder);
            archive.add("", &dir, user)?;
        }
        for file in skeleton {
            archive.add(&account.home, file, user)?;
        }
        Ok(archive)
    }

    /// The folders in the workspace or home that lead to a mount. The engine would make them root's.
    fn folders_above_mounts<'a>(&'a self, nested: &'a NestedMounts) -> BTreeSet<&'a Path> {
        let nested: Vec<&Path> = (nested.mounts.iter())
            .filter_map(|mount| mount.target.as_ref().map(Path::new))
            .collect();
        let bases = [WORKSPACE, &self.plan.account.home];
        let is_inside = |dir: &Path| {
            let parent = dir.parent();
            parent.is_some_and(|parent| bases.iter().any(|base| parent.starts_with(base)))
        };
        (self.plan.spec.mounts.iter())
            .map(|mount| Path::new(&mount.target))
            .chain(nested.iter().copied())
            .flat_map(|target| target.ancestors().skip(1))
            .filter(|dir| is_inside(dir) && !nested.contains(dir))
            .collect()
    }

    async fn create_container(
        &self,
        name: String,
        nested: NestedMounts,
    ) -> Result<(), EngineError> {
        let Plan { names, sandbox, .. } = self.plan;
        let client = &self.objects.client;
        let api = client.api()?;
        let runtime_volume = names.volume_name(&sandbox.id, role::RUNTIME);
        let runtime_dir = client
            .call(api.inspect_volume(&runtime_volume))
            .await?
            .mountpoint;
        let capabilities = client.capabilities().await?;
        let body = container::describe(&self.plan, nested, &runtime_dir, capabilities);
        let options = CreateContainerOptions {
            name: Some(name),
            ..Default::default()
        };
        client
            .call_for_profile(api.create_container(Some(options), body))
            .await?;
        Ok(())
    }
}
