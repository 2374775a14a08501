//! Reaches into volumes through a short-lived container that runs nothing of the image's.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arq_wire::pod::DONE;
use bollard::container::{AttachContainerResults, PathStatResponse};
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, HostConfig, HostConfigLogConfig, Mount,
};
use bollard::query_parameters::{
    AttachContainerOptions, ContainerArchiveInfoOptions, DownloadFromContainerOptions,
    UploadToContainerOptions,
};
use futures_util::{StreamExt, TryStreamExt};

use super::client::{BULK_TIMEOUT, Client};
use super::container::no_health_check;
use super::mounts::RUNTIME_DIR;
use super::objects::Objects;
use super::{podman, quota};
use crate::config::Size;
use crate::engine::archive::Archive;
use crate::engine::labels::{Labels, Naming, role};
use crate::engine::{ContainerSpec, Content, EngineError, FileEntry, Runtimes, SandboxMeta};
use crate::model::error::Error;
use crate::model::names::ProfileName;

/// A line of output may come in more than one frame.
const SPARE_FRAMES: usize = 16;
const MAX_TEXT_FILE: usize = 4 << 20;
const MAX_SURVEYED: usize = 1 << 20;

/// Makes the helpers of one sandbox or shared home.
#[derive(Clone)]
pub struct Helpers<'a> {
    pub objects: &'a Objects,
    /// What their names start with.
    pub prefix: String,
    pub labels: Labels,
    /// `None` gives them an empty root.
    pub image: Option<&'a str>,
    /// A helper meets files that a sandbox wrote, so it is confined as that sandbox is.
    pub runtime: Option<&'a str>,
    /// The guest's arguments, for a helper that is started.
    pub arguments: Vec<String>,
    /// The sandbox's limit. A volume is made by the first helper that mounts it, and gets its quota then.
    pub disk: Option<Size>,
}

/// A helper container that exists and has not been started.
pub struct Helper<'a> {
    client: &'a Client,
    pub name: String,
    /// The paths of its mounts.
    targets: Vec<String>,
}

/// Which of a helper's streams are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attach {
    Stdout,
    /// Stdout and stderr.
    Output,
    /// Stdin and stdout.
    Dialogue,
}

/// One folder to copy into a volume. The mounts' targets do not matter.
pub struct FolderCopy {
    /// What a message calls the source.
    pub name: String,
    pub from: Mount,
    /// The folder within that volume.
    pub inner: PathBuf,
    pub to: Mount,
}

impl FolderCopy {
    pub fn whole(name: &str, from: Mount, to: Mount) -> Self {
        Self {
            name: name.into(),
            from,
            inner: PathBuf::new(),
            to,
        }
    }
}

/// The runtime for the helpers of a sandbox of `profile`. If a reload has removed the profile, it is
/// the one that the sandbox's `container` was made with.
pub fn runtime_for<'a>(
    runtimes: &'a Runtimes,
    profile: &ProfileName,
    container: Option<&'a ContainerInspectResponse>,
) -> Option<&'a str> {
    match runtimes.get(profile) {
        Some(runtime) => runtime.as_deref(),
        None => container?.host_config.as_ref()?.runtime.as_deref(),
    }
}

impl<'a> Helpers<'a> {
    /// For a sandbox whose container is about to be made from `spec`.
    pub fn for_spec(objects: &'a Objects, sandbox: &SandboxMeta, spec: &'a ContainerSpec) -> Self {
        Self {
            disk: spec.disk,
            ..Self::new(objects, sandbox, Some(&spec.image), spec.runtime.as_deref())
        }
    }

    /// For a sandbox that has `container`.
    pub fn for_container(
        objects: &'a Objects,
        sandbox: &SandboxMeta,
        container: &'a ContainerInspectResponse,
        runtimes: &'a Runtimes,
    ) -> Self {
        Self::new(
            objects,
            sandbox,
            container.image.as_deref(),
            runtime_for(runtimes, &sandbox.name.profile, Some(container)),
        )
    }

    pub fn new(
        objects: &'a Objects,
        sandbox: &SandboxMeta,
        image: Option<&'a str>,
        runtime: Option<&'a str>,
    ) -> Self {
        Self {
            objects,
            prefix: objects.names.container_name(&sandbox.id),
            labels: objects.names.labels(sandbox, role::HELPER),
            image,
            runtime,
            arguments: Vec::new(),
            disk: None,
        }
    }

    /// Has these helpers run the guest's `command` with `arguments` when they are started.
    /// They get an empty root, since an image's links could put a user's file in the guest's place.
    pub fn running(mut self, command: &str, arguments: impl IntoIterator<Item = String>) -> Self {
        self.image = None;
        self.arguments = [command.to_owned()].into_iter().chain(arguments).collect();
        self
    }

    /// Calls `work` with a new helper, and removes that whatever comes of it.
    pub async fn with<T, F: Future<Output = Result<T, EngineError>>>(
        &self,
        mounts: Vec<Mount>,
        work: impl FnOnce(Helper<'a>) -> F,
    ) -> Result<T, EngineError> {
        let helper = self.make(mounts).await?;
        let name = helper.name.clone();
        let done = work(helper).await;
        self.objects.remove_container(&name).await.and(done)
    }

    /// Copies with the guest, which keeps more of each file than the engine's own archives do.
    pub async fn copy(self, copies: Vec<FolderCopy>) -> Result<(), EngineError> {
        let (mut mounts, mut arguments) = (Vec::new(), Vec::new());
        for FolderCopy {
            name,
            mut from,
            inner,
            mut to,
        } in copies
        {
            let [source, target] = ["from", "to"].map(|it| format!("{RUNTIME_DIR}-{it}/{name}"));
            arguments.push(
                Path::new(&source)
                    .join(inner)
                    .to_string_lossy()
                    .into_owned(),
            );
            arguments.push(target.clone());
            (from.target, from.read_only, to.target) = (Some(source), Some(true), Some(target));
            mounts.extend([from, to]);
        }
        let guest = self.objects.guest;
        let run = |helper: Helper<'a>| async move {
            helper.upload_guest(guest).await?;
            match helper.run_within(BULK_TIMEOUT).await?.trim() {
                DONE => Ok(()),
                "" => Err(Error::unavailable("the copy was cut short")
                    .with_hint("try again")
                    .into()),
                why => Err(Error::unavailable(format!(
                    "{:.400}",
                    why.trim_start_matches("arq-guest: ")
                ))
                .into()),
            }
        };
        self.running("copy", arguments).with(mounts, run).await
    }

    /// As [`Self::make`], for a helper that has a stdin, and goes by itself once that has ended.
    pub async fn make_interactive(&self, mounts: Vec<Mount>) -> Result<Helper<'a>, EngineError> {
        let mut body = self.body(mounts);
        (body.attach_stdin, body.open_stdin, body.stdin_once) =
            (Some(true), Some(true), Some(true));
        let host = body.host_config.get_or_insert_default();
        host.auto_remove = Some(true);
        // Its output is a user's files.
        host.log_config = Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        });
        self.create(body).await
    }

    /// Makes a helper that the caller must remove.
    pub async fn make(&self, mounts: Vec<Mount>) -> Result<Helper<'a>, EngineError> {
        self.create(self.body(mounts)).await
    }

    /// As [`Self::make`], for a helper that runs as nobody, with no capability, on a read-only root.
    pub async fn make_unprivileged(&self, mounts: Vec<Mount>) -> Result<Helper<'a>, EngineError> {
        let mut body = self.body(mounts);
        body.user = Some("65534:65534".into());
        let host = body.host_config.get_or_insert_default();
        host.cap_add = None;
        host.readonly_rootfs = Some(true);
        self.create(body).await
    }

    async fn create(&self, mut body: ContainerCreateBody) -> Result<Helper<'a>, EngineError> {
        let client = &*self.objects.client;
        let name = format!("{}-helper-{:08x}", self.prefix, rand::random::<u32>());
        let host = body.host_config.get_or_insert_default();
        let mounts = host.mounts.get_or_insert_default();
        if let Some(disk) = self.disk {
            quota::apply(self.objects, mounts, disk).await?;
        }
        let targets = mounts.iter().filter_map(|it| it.target.clone()).collect();
        self.objects.create_container(&name, body).await?;
        Ok(Helper {
            client,
            name,
            targets,
        })
    }

    fn body(&self, mounts: Vec<Mount>) -> ContainerCreateBody {
        ContainerCreateBody {
            image: self.image.map(String::from),
            entrypoint: Some(vec![arq_wire::GUEST_PATH.into()]),
            cmd: Some(self.arguments.clone()),
            user: Some("0:0".into()),
            working_dir: Some("/".into()),
            healthcheck: Some(no_health_check()),
            labels: Some(self.labels.clone()),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                runtime: self.runtime.map(String::from),
                network_mode: Some("none".into()),
                cap_drop: Some(vec!["ALL".into()]),
                // To give files to the user, enter any of their folders, and set any mode there.
                cap_add: Some(
                    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"]
                        .map(String::from)
                        .into(),
                ),
                security_opt: Some(vec!["no-new-privileges".into()]),
                memory: Some(256 << 20),
                cpu_period: Some(100_000),
                cpu_quota: Some(100_000),
                // The guest needs one. The threads of a runtime such as gVisor count too.
                pids_limit: Some(256),
                ..Default::default()
            }),
            ..Default::default()
        }
    }
}

impl Helper<'_> {
    /// Unpacks `archive` at the root. It cannot put a file in the place of a folder.
    pub async fn upload(&self, archive: Archive) -> Result<(), EngineError> {
        let whole = archive.finish()?;
        let parts = match self.client.capabilities().await?.is_podman {
            true => podman::split_by_mount(&whole, &self.targets).map_err(Error::internal)?,
            false => vec![("/".into(), whole)],
        };
        let api = self.client.api()?;
        for (path, part) in parts {
            let options = UploadToContainerOptions {
                path,
                no_overwrite_dir_non_dir: Some("true".into()),
                ..Default::default()
            };
            let body = bollard::body_full(part);
            let uploading = api.upload_to_container(&self.name, Some(options), body);
            self.client.call(uploading).await?;
        }
        Ok(())
    }

    /// Has the engine delete what it can beneath the folder `path`.
    ///
    /// The API has no call for that, but an archive with a file at `path` makes the engine clear the
    /// way. It cannot delete a mount point, so it empties each volume there and then refuses.
    pub async fn clear(&self, path: &str) -> Result<(), EngineError> {
        let file = FileEntry {
            path: path.trim_start_matches('/').into(),
            mode: 0o600,
            content: Content::File(Default::default()),
        };
        let mut archive = Archive::new();
        archive.add("", &file, (0, 0))?;
        let options = UploadToContainerOptions {
            path: "/".into(),
            ..Default::default()
        };
        let body = bollard::body_full(archive.finish()?);
        let api = self.client.api()?.with_timeout(BULK_TIMEOUT);
        let uploaded = api
            .upload_to_container(&self.name, Some(options), body)
            .await;
        match uploaded.map_err(|error| self.client.explain(error)) {
            Err(EngineError::Refused(_)) => Ok(()),
            other => other,
        }
    }

    /// A path as a tar archive, which is cut short once it is longer than `limit`.
    async fn download(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>, EngineError> {
        let api = self.client.api()?;
        let downloading = async {
            let options = DownloadFromContainerOptions { path: path.into() };
            let mut chunks = api.download_from_container(&self.name, Some(options));
            let mut archive = Vec::new();
            while archive.len() <= limit
                && let Some(chunk) = chunks.try_next().await?
            {
                archive.extend_from_slice(&chunk);
            }
            Ok(archive)
        };
        self.client.call_optional(downloading).await
    }

    /// Whether all that lies beneath `folder` is known to be `uid`'s. A large folder is not read.
    pub async fn is_all_owned_by(&self, folder: &str, uid: u32) -> Result<bool, EngineError> {
        // With the dot, the engine follows a link at `folder`.
        let Some(archive) = self.download(&format!("{folder}/."), MAX_SURVEYED).await? else {
            return Ok(true);
        };
        // In Podman's archives, every file is the helper's user's.
        let tells_owners = !self.client.capabilities().await?.is_podman;
        let is_owned = |entry: std::io::Result<tar::Entry<'_, &[u8]>>| {
            let owner = entry.and_then(|entry| entry.header().uid());
            tells_owners && owner.is_ok_and(|owner| owner == u64::from(uid))
        };
        let mut reader = tar::Archive::new(&archive[..]);
        let entries = reader.entries();
        Ok(archive.len() <= MAX_SURVEYED && entries.is_ok_and(|all| all.skip(1).all(is_owned)))
    }

    /// The text of a file. Empty if there is no such file.
    pub async fn read_text(&self, path: &str) -> Result<String, EngineError> {
        let Some(archive) = self.download(path, MAX_TEXT_FILE).await? else {
            return Ok(String::new());
        };
        if archive.len() > MAX_TEXT_FILE {
            return Err(Error::limit(format!("the image's {path} is too large")).into());
        }
        let text = first_file(&archive).map_err(|error| {
            Error::unavailable(format!(
                "the engine sent the image's {path} damaged ({error})"
            ))
            .with_hint("try again")
        })?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    /// The mode of a path, as Go writes it, and of a link itself. `None` if there is no such path.
    /// In a mount, Podman follows the link, though not out of that mount.
    pub async fn mode_of(&self, path: &Path) -> Result<Option<u32>, EngineError> {
        Ok(self.stat(path).await?.map(|stat| stat.file_mode))
    }

    pub async fn stat(&self, path: &Path) -> Result<Option<PathStatResponse>, EngineError> {
        let options = ContainerArchiveInfoOptions {
            path: path.to_string_lossy().into_owned(),
        };
        let api = self.client.api()?;
        let asking = api.get_container_archive_info(&self.name, Some(options));
        self.client.call_optional(asking).await
    }

    /// Gives it the guest, in the place of a volume that has one.
    pub async fn upload_guest(&self, guest: &'static [u8]) -> Result<(), EngineError> {
        let file = FileEntry {
            path: arq_wire::GUEST_PATH.trim_start_matches('/').into(),
            mode: 0o555,
            content: Content::File(guest.into()),
        };
        let mut archive = Archive::new();
        archive.add("", &file, (0, 0))?;
        self.upload(archive).await
    }

    /// Starts the helper, and fails with the words `failure` unless its command succeeds.
    pub async fn run_to_end(self, failure: &str) -> Result<(), EngineError> {
        if self.run(1).await?.trim() != DONE {
            return Err(Error::unavailable(failure).with_hint("try again").into());
        }
        Ok(())
    }

    /// Starts the helper, and returns its output of about this many `lines`. That is empty if it
    /// does not end in time.
    pub async fn run(&self, lines: usize) -> Result<String, EngineError> {
        let attached = self.start_attached(Attach::Stdout).await?;
        let frames = attached.output.take(lines + SPARE_FRAMES);
        let reading = frames.map_ok(|it| it.to_string()).try_collect::<String>();
        Ok(self.client.with_timeout(reading).await.unwrap_or_default())
    }

    /// Starts a helper whose work may be long, and returns the line that it writes to stdout or stderr.
    pub async fn run_within(&self, timeout: Duration) -> Result<String, EngineError> {
        let attached = self.start_attached(Attach::Output).await?;
        let frames = attached.output.take(SPARE_FRAMES);
        let reading = frames.map_ok(|it| it.to_string()).try_collect::<String>();
        let read = tokio::time::timeout(timeout, reading).await;
        read.unwrap_or(Err(bollard::errors::Error::RequestTimeoutError))
            .map_err(|error| self.client.explain(error))
    }

    pub async fn start_attached(&self, to: Attach) -> Result<AttachContainerResults, EngineError> {
        let options = AttachContainerOptions {
            stdin: to == Attach::Dialogue,
            stdout: true,
            stderr: to == Attach::Output,
            stream: true,
            ..Default::default()
        };
        let api = self.client.api()?;
        let attaching = api.attach_container(&self.name, Some(options));
        let attached = self.client.call(attaching).await?;
        self.client
            .call(api.start_container(&self.name, None))
            .await?;
        Ok(attached)
    }
}

fn first_file(archive: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if let Some(file) = tar::Archive::new(archive).entries()?.next() {
        file?.read_to_end(&mut content)?;
    }
    Ok(content)
}
