//! Work on volumes, through a short-lived container that runs nothing of the image's.

use std::sync::Arc;
use std::time::Duration;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType, MountVolumeOptions,
};
use bollard::query_parameters::{
    CreateContainerOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use futures_util::{StreamExt, TryStreamExt};

use super::Docker;
use super::volume_paths::Base;
use crate::engine::labels::{self, Labels, Naming, role};
use crate::engine::{ContainerSpec, DiskUse, EngineError, SandboxMeta};
use crate::model::names::SandboxId;
use parking_lot::Mutex;

const COPY_TIMEOUT: Duration = Duration::from_secs(3600);
const COPY_ATTEMPTS: usize = 3;
/// A whole tar archive ends with two blocks of zeros.
const TAR_END: usize = 1024;

pub fn no_health_check() -> HealthConfig {
    HealthConfig {
        test: Some(vec!["NONE".into()]),
        ..Default::default()
    }
}

/// The engine makes the volume, with `labels`, if there is none. With `seed`, an empty one starts
/// with what the image has at `target`.
pub fn volume(name: String, target: &str, labels: Labels, seed: bool) -> Mount {
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(name),
        target: Some(target.into()),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(!seed),
            labels: Some(labels),
            ..Default::default()
        }),
        ..Default::default()
    }
}

impl Docker {
    pub(super) fn own_volume(
        &self,
        sandbox: &SandboxMeta,
        role: &str,
        target: &str,
        seed: bool,
    ) -> Mount {
        volume(
            self.volume_name(&sandbox.id, role),
            target,
            self.labels(sandbox, role),
            seed,
        )
    }

    /// Calls `work` with a helper's name, and removes the helper whatever comes of it.
    pub(super) async fn with_helper<T, F: Future<Output = Result<T, EngineError>>>(
        &self,
        sandbox: &SandboxMeta,
        image: &str,
        mounts: Vec<Mount>,
        work: impl FnOnce(String) -> F,
    ) -> Result<T, EngineError> {
        let name = self.make_helper(sandbox, image, mounts).await?;
        let done = work(name.clone()).await;
        self.remove_container(&name).await.and(done)
    }

    pub(super) async fn make_helper(
        &self,
        sandbox: &SandboxMeta,
        image: &str,
        mounts: Vec<Mount>,
    ) -> Result<String, EngineError> {
        let name = format!(
            "{}-helper-{:08x}",
            self.container_name(&sandbox.id),
            rand::random::<u32>()
        );
        let body = ContainerCreateBody {
            image: Some(image.into()),
            // The one helper that is started measures disk use.
            entrypoint: Some([arq_wire::GUEST_PATH, "usage"].map(String::from).into()),
            cmd: Some(
                mounts
                    .iter()
                    .filter_map(|mount| mount.target.clone())
                    .collect(),
            ),
            user: Some("0:0".into()),
            working_dir: Some("/".into()),
            healthcheck: Some(no_health_check()),
            labels: Some(self.labels(sandbox, role::HELPER)),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                network_mode: Some("none".into()),
                cap_drop: Some(vec!["ALL".into()]),
                cap_add: Some(vec!["DAC_OVERRIDE".into()]),
                security_opt: Some(vec!["no-new-privileges".into()]),
                memory: Some(256 << 20),
                cpu_period: Some(100_000),
                cpu_quota: Some(100_000),
                pids_limit: Some(32),
                ..Default::default()
            }),
            ..Default::default()
        };
        let options = CreateContainerOptions {
            name: Some(name.clone()),
            ..Default::default()
        };
        self.call(self.client()?.create_container(Some(options), body))
            .await?;
        Ok(name)
    }

    pub(super) async fn copy_volumes(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let has_home = self
            .call_optional(
                self.client()?
                    .inspect_volume(&self.volume_name(&from.id, role::HOME)),
            )
            .await?
            .is_some();
        let roles =
            &[role::WORKSPACE, role::HOME][..if has_home && !spec.shared_home { 2 } else { 1 }];
        let side = |sandbox, dir: &'static str| {
            roles
                .iter()
                .map(move |role| self.own_volume(sandbox, role, &format!("{dir}/{role}"), false))
        };
        // Two containers, because the engine holds a container's lock while it reads from it.
        self.with_helper(
            to,
            &spec.image,
            side(from, "/.arq").collect(),
            |source| async move {
                self.with_helper(
                    to,
                    &spec.image,
                    side(to, "/.arq").collect(),
                    |target| async move {
                        for role in roles {
                            self.copy_folder(&source, &target, &format!("/.arq/{role}"))
                                .await?;
                        }
                        Ok(())
                    },
                )
                .await
            },
        )
        .await?;
        self.copy_nested(from, to, spec).await
    }

    /// Copies the folder at `path` in one helper to the folder of the same name in another's `/.arq`.
    pub(super) async fn copy_folder(
        &self,
        source: &str,
        target: &str,
        path: &str,
    ) -> Result<(), EngineError> {
        let mut copied = self.try_copy_folder(source, target, path).await;
        for _ in 1..COPY_ATTEMPTS {
            if copied.is_err() {
                copied = self.try_copy_folder(source, target, path).await;
            }
        }
        copied
    }

    /// The engine's archive breaks off, with no error, if a file shrinks while it is being read.
    async fn try_copy_folder(
        &self,
        source: &str,
        target: &str,
        path: &str,
    ) -> Result<(), EngineError> {
        let dir = path.rsplit('/').next().unwrap_or(path);
        let client = self.client()?.with_timeout(COPY_TIMEOUT);
        let zeros_at_end = Arc::new(Mutex::new(0));
        let zeros = zeros_at_end.clone();
        let archive = client
            .download_from_container(
                source,
                Some(DownloadFromContainerOptions { path: path.into() }),
            )
            .inspect_ok(move |chunk| {
                let (mut zeros, trailing) = (
                    zeros.lock(),
                    chunk.iter().rev().take_while(|&&byte| byte == 0).count(),
                );
                *zeros = trailing + if trailing == chunk.len() { *zeros } else { 0 };
            })
            .map_err(std::io::Error::other);
        let options = UploadToContainerOptions {
            path: "/.arq".into(),
            ..Default::default()
        };
        let copied = client
            .upload_to_container(target, Some(options), bollard::body_try_stream(archive))
            .await;
        match copied {
            Ok(()) if *zeros_at_end.lock() >= TAR_END => Ok(()),
            Ok(()) => Err(EngineError::failed(format!(
                "the {dir} kept changing while it was copied; stop the sandbox and try again"
            ))),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// The engine's own figure is for all its volumes and containers at once, which can take minutes.
    pub(super) async fn measure(&self, id: &SandboxId) -> Result<Option<DiskUse>, EngineError> {
        let client = self.client()?;
        let Some(container) = self
            .call_optional(client.inspect_container(&self.container_name(id), None))
            .await?
        else {
            return Ok(None);
        };
        let Some(sandbox) = container
            .config
            .and_then(|config| labels::sandbox_of(&config.labels?))
        else {
            return Ok(None);
        };
        let is_mounted = |name: &String| {
            let mut mounts = container.mounts.iter().flatten();
            mounts.any(|mount| mount.name.as_ref() == Some(name))
        };
        let mut measured: Vec<(Base, String)> = (Base::ALL.into_iter())
            .map(|base| (base, self.base_name(&sandbox, base)))
            .filter(|(base, name)| *base == Base::Workspace || is_mounted(name))
            .collect();
        let bases: Vec<Base> = measured.iter().map(|(base, _)| *base).collect();
        let nested = self.nested_names(&sandbox, &self.survey(&sandbox).await?);
        let nested = nested.into_iter().map(|(place, name)| (place.base, name));
        measured.extend(nested.filter(|(base, _)| bases.contains(base)));
        let mut mounts = vec![self.own_volume(&sandbox, role::RUNTIME, "/.arq", false)];
        for (index, (base, name)) in measured.iter().enumerate() {
            let role = if index < bases.len() {
                base.role()
            } else {
                role::NESTED
            };
            let labels = self.labels(&sandbox, role);
            mounts.push(volume(
                name.clone(),
                &format!("/.arq-{index}"),
                labels,
                false,
            ));
        }
        mounts
            .iter_mut()
            .for_each(|mount| mount.read_only = Some(true));
        self.with_helper(
            &sandbox,
            &container.image.unwrap_or_default(),
            mounts,
            |helper| async move {
                let options = bollard::query_parameters::AttachContainerOptions {
                    stdout: true,
                    stream: true,
                    ..Default::default()
                };
                let attached = self
                    .call(client.attach_container(&helper, Some(options)))
                    .await?;
                self.call(client.start_container(&helper, None)).await?;
                let printed = attached
                    .output
                    .take(16 + measured.len())
                    .map_ok(|frame| frame.to_string())
                    .try_collect::<String>();
                let Ok(printed) = self.with_timeout(printed).await else {
                    return Ok(None);
                };
                let figures: Vec<Option<u64>> = printed
                    .lines()
                    .skip(1)
                    .map(|line| line.parse().ok())
                    .collect();
                let total = |wanted: &Base| -> Option<u64> {
                    (measured.iter().enumerate())
                        .filter(|(_, (base, _))| base == wanted)
                        .map(|(index, _)| *figures.get(index)?)
                        .sum()
                };
                Ok(total(&Base::Workspace).map(|workspace| DiskUse {
                    workspace,
                    home: bases.get(1).and_then(total),
                }))
            },
        )
        .await
    }
}
