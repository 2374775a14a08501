//! Makes a sandbox's volumes and its hardened container.
//!
//! A new volume is root's, and the engine writes no file into a container whose root is read-only.
//! So a helper with the same volumes, which is never started, takes the files first.

use std::collections::BTreeSet;
use std::path::Path;

use arq_wire::machine::LASTING_TMP;
use arq_wire::socket;
use bollard::models::Mount;
use bytes::Bytes;

use super::client::BULK_TIMEOUT;
use super::helper::{Helper, Helpers};
use super::image_facts::ImageFacts;
use super::mounts::{RUNTIME_DIR, Seed};
use super::nested::NestedVolumes;
use super::objects::Objects;
use super::params::{ContainerParams, NestedMounts};
use super::sockets::Sockets;
use super::survey::Survey;
use super::volume_paths::Base;
use super::{container, mount_points, worktree};
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, role};
use crate::engine::{Content, EngineError, FileEntry, WORKSPACE};
use crate::model::error::Error;
use crate::runtime::Share;

const ROOT: (u32, u32) = (0, 0);
const NEW_FOLDER_MODE: u32 = 0o755;

/// The making of one container, and of whatever volumes it lacks.
pub struct Creation<'a> {
    pub objects: &'a Objects,
    pub params: ContainerParams<'a>,
    pub image: &'a ImageFacts,
    pub sockets: &'a Sockets,
    /// The guest's program.
    pub guest: &'static [u8],
    /// The files for a home that does not exist yet.
    pub skeleton: Vec<FileEntry>,
    /// Whether the sandbox's container stays, so that only its volumes are put in order.
    pub keeps_container: bool,
}

impl Creation<'_> {
    /// Makes the container, in the place of any that the sandbox has. It is not started.
    pub async fn run(&self, locks: &Share<String>) -> Result<(), EngineError> {
        let ContainerParams {
            names,
            sandbox,
            spec,
            ..
        } = self.params;
        let name = names.container_name(&sandbox.id);
        let _replacing = locks.acquire(&name).await;
        // So that only one of the sandboxes that share a home finds it, or a volume in it, new, and
        // so that it is not removed before the container has it.
        let _sharing = if spec.shared_home {
            Some(
                locks
                    .acquire(&names.base_name(sandbox, Base::SharedHome))
                    .await,
            )
        } else {
            None
        };

        let mut survey = Survey::take(self.objects, sandbox).await?;
        let nested = NestedVolumes::new(self.objects, &self.params);
        if survey.container.is_some() && !self.keeps_container {
            nested.migrate_anonymous(&mut survey).await?;
            self.objects.remove_container(&name).await?;
        }
        let guest = || self.runtime_files();
        mount_points::clear(
            self.objects,
            &self.params,
            &self.image.volumes,
            &survey,
            guest,
        )
        .await?;
        let nested = nested.prepare(&self.image.volumes, &mut survey).await?;
        let helper = self.init_volumes(&nested).await?;
        if self.keeps_container {
            return self.objects.remove_container(&helper).await;
        }
        let (removed, created) = tokio::join!(
            self.objects.remove_container(&helper),
            self.create_container(name, nested)
        );
        removed.and(created)
    }

    /// Makes the volumes, and writes into them. Returns the name of the helper that it used, for
    /// the caller to remove.
    async fn init_volumes(&self, nested: &NestedMounts) -> Result<String, EngineError> {
        let Self {
            objects, params, ..
        } = self;
        let home = params.home_volume();
        let workspace = params.names.base_name(params.sandbox, Base::Workspace);
        let found = tokio::try_join!(objects.has_volume(&workspace), objects.has_volume(&home))?;
        let (workspace_is_new, home_is_new) = (!found.0, !found.1);
        let unowned = self.unowned_volumes(nested).await?;
        let skeleton = if home_is_new { &self.skeleton[..] } else { &[] };
        let mut mounts = vec![params.runtime_mount()];
        mounts.extend(params.base_mounts(Seed::Image));
        mounts.extend(nested.mounts.iter().cloned());

        let writing = async {
            let helper = Helpers::for_spec(objects, params.sandbox, params.spec)
                .make(mounts)
                .await?;
            let filling = async {
                let are_new = [workspace_is_new, home_is_new];
                let upload = || self.upload_first_files(&helper, nested, skeleton, are_new);
                match upload().await {
                    Err(EngineError::Refused(why)) if why.contains("no space left") => {
                        self.remove_tmp().await?;
                        upload().await?;
                    }
                    uploaded => uploaded?,
                }
                self.give_to_user(unowned.clone()).await
            };
            if let Err(error) = filling.await {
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
        // And these would stay root's.
        for mount in unowned.iter().filter(|_| written.is_err()) {
            let _ = objects
                .remove_volume(mount.source.as_deref().unwrap_or_default())
                .await;
        }
        written
    }

    /// Makes room for the guest. Its volume also has `/tmp`, which only a running guest would empty.
    async fn remove_tmp(&self) -> Result<(), EngineError> {
        let params = &self.params;
        let target = format!("{RUNTIME_DIR}-full");
        let arguments = [format!("{target}/tmp")];
        let mount = Mount {
            target: Some(target),
            ..params.runtime_mount()
        };
        let run = async |helper: Helper<'_>| {
            helper.upload_guest(self.guest).await?;
            helper.run_within(BULK_TIMEOUT).await.map(drop)
        };
        let helpers = Helpers::for_spec(self.objects, params.sandbox, params.spec);
        helpers
            .running("sweep", arguments)
            .with(vec![mount], run)
            .await
    }

    /// The volumes that are about to get files of the image's which may not be the user's.
    async fn unowned_volumes(&self, nested: &NestedMounts) -> Result<Vec<Mount>, EngineError> {
        let mut unowned = Vec::new();
        if !self.image.has_foreign_files {
            return Ok(unowned);
        }
        for base in self.params.base_mounts(Seed::Nothing) {
            let name = base.source.as_deref().unwrap_or_default();
            if !self.objects.has_volume(name).await? {
                let inside = format!("{}/", base.target.as_deref().unwrap_or_default());
                let is_inside = |it: &&Mount| it.target.iter().any(|it| it.starts_with(&inside));
                unowned.extend(nested.mounts.iter().filter(is_inside).cloned());
                unowned.push(base);
            }
        }
        Ok(unowned)
    }

    /// The engine copies an image's files with their owners, and has no call to change those.
    async fn give_to_user(&self, mut mounts: Vec<Mount>) -> Result<(), EngineError> {
        if mounts.is_empty() {
            return Ok(());
        }
        let params = &self.params;
        let mut arguments = vec![
            params.account.uid.to_string(),
            params.account.gid.to_string(),
        ];
        for (index, mount) in mounts.iter_mut().enumerate() {
            let target = format!("{RUNTIME_DIR}-{index}");
            mount.target = Some(target.clone());
            arguments.push(target);
        }
        mounts.push(params.runtime_mount());
        let helpers = Helpers::for_spec(self.objects, params.sandbox, params.spec);
        let failure = "cannot give the image's files in the workspace and home to the user";
        let run = |helper| Helper::run_to_end(helper, failure);
        helpers.running("own", arguments).with(mounts, run).await
    }

    /// Writes the runtime's files, the folders that must be the user's, and `skeleton`. `are_new` is
    /// said of the workspace and the home. One that is not keeps its mode and its time.
    async fn upload_first_files(
        &self,
        helper: &Helper<'_>,
        nested: &NestedMounts,
        skeleton: &[FileEntry],
        are_new: [bool; 2],
    ) -> Result<(), EngineError> {
        let account = &self.params.account;
        let user = (account.uid, account.gid);
        let mut archive = self.runtime_files()?;
        archive.add("", &entry(LASTING_TMP, 0o1777, Content::Folder), user)?;
        archive.add("", &entry(socket::FOLDER, 0o755, Content::Folder), ROOT)?;
        let mut folders = self.folders_above_mounts(nested);
        for (base, is_new) in [WORKSPACE, &account.home].into_iter().zip(are_new) {
            match is_new {
                true => archive.add("", &entry(base, NEW_FOLDER_MODE, Content::Folder), user)?,
                false => drop(folders.insert(Path::new(base))),
            }
        }
        for dir in folders {
            // The API does not tell a folder that the engine has just made from one of the user's.
            let found = helper.stat(dir).await?;
            let mode = found
                .as_ref()
                .map_or(NEW_FOLDER_MODE, |it| permissions(it.file_mode));
            if let Some(Ok(time)) = found
                .and_then(|it| it.modification_time)
                .map(|it| it.parse())
            {
                archive.date_next(time)?;
            }
            let dir = entry(&dir.to_string_lossy(), mode, Content::Folder);
            archive.add("", &dir, user)?;
        }
        for file in skeleton {
            archive.add(&account.home, file, user)?;
        }
        helper.upload(archive).await
    }

    /// The guest, and the files for /etc.
    fn runtime_files(&self) -> Result<Archive, Error> {
        let mut archive = Archive::new();
        let guest = Content::File(Bytes::from_static(self.guest));
        archive.add(RUNTIME_DIR, &entry("guest", 0o555, guest), ROOT)?;
        for file in self.params.etc_files() {
            let text = Content::File(file.text.into());
            archive.add(RUNTIME_DIR, &entry(file.name, 0o444, text), ROOT)?;
        }
        Ok(archive)
    }

    /// The folders in the workspace or home that lead to a mount. The engine would make them root's.
    fn folders_above_mounts<'a>(&'a self, nested: &'a NestedMounts) -> BTreeSet<&'a Path> {
        let nested: Vec<&Path> = (nested.mounts.iter())
            .filter_map(|mount| mount.target.as_ref().map(Path::new))
            .collect();
        let bases = [WORKSPACE, &self.params.account.home];
        let is_inside = |dir: &Path| {
            let parent = dir.parent();
            parent.is_some_and(|parent| bases.iter().any(|base| parent.starts_with(base)))
        };
        (self.params.spec.mounts.iter())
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
        let ContainerParams {
            names,
            sandbox,
            spec,
            ..
        } = self.params;
        let client = &self.objects.client;
        let api = client.api()?;
        let runtime_volume = names.volume_name(&sandbox.id, role::RUNTIME);
        let runtime_dir = client
            .call(api.inspect_volume(&runtime_volume))
            .await?
            .mountpoint;
        let capabilities = client.capabilities().await?;
        let helpers = Helpers::for_spec(self.objects, sandbox, spec);
        let mounts = worktree::resolve(helpers, spec).await?;
        let mut body =
            container::describe(&self.params, nested, &mounts, &runtime_dir, capabilities);
        let link = self.sockets.prepare(&sandbox.id, spec.runtime.as_deref());
        body.host_config.get_or_insert_default().binds = link.await?.map(|bind| vec![bind]);
        self.objects.create_container(&name, body).await
    }
}

fn entry(path: &str, mode: u32, content: Content) -> FileEntry {
    FileEntry {
        path: path.trim_start_matches('/').into(),
        mode,
        content,
    }
}

/// A folder's mode as Unix writes it, from the engine's, which has Go's setgid and sticky bits.
fn permissions(go_mode: u32) -> u32 {
    let translated = |go_bit: u32, unix_bit| if go_mode & go_bit == 0 { 0 } else { unix_bit };
    go_mode & 0o777 | translated(1 << 22, 0o2000) | translated(1 << 20, 0o1000)
}
