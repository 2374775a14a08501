//! Runs a sandbox's services, each in a hardened container that shares the sandbox's loopback.
//!
//! A container that joins another's network is tied to that one's run, so each start makes it anew.
//! Its data is in a volume, which lasts as long as the sandbox's own.

use std::collections::HashMap;

use arq_wire::account::Account;
use arq_wire::pod::service_key;
use bollard::models::{
    ContainerCreateBody, ContainerSummaryStateEnum as Status, HostConfig, HostConfigLogConfig,
    Mount,
};
use bollard::query_parameters::LogsOptions;
use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};

use super::container;
use super::helper::{Helper, Helpers};
use super::image_facts::ImageCache;
use super::inventory::label_of;
use super::mounts::{self, RUNTIME_DIR, Seed};
use super::objects::Objects;
use super::resolver;
use crate::config::Mode;
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, ROLE, role};
use crate::engine::service::{OUTPUT_BYTES, OUTPUT_LINES, SCRATCH_FOLDERS};
use crate::engine::{
    ContainerSpec, Content, EngineError, FileEntry, Filter, SandboxMeta, ServiceSpec,
};
use crate::model::error::Error;
use crate::model::names::{SandboxId, ServiceName};

/// The services of one sandbox.
pub struct Services<'a> {
    pub objects: &'a Objects,
    pub images: &'a ImageCache,
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
}

impl<'a> Services<'a> {
    /// Fails, before anything is made, if the sandbox could not reach its services.
    pub async fn check(&self) -> Result<(), EngineError> {
        if self.spec.services.is_empty() {
            return Ok(());
        }
        let capabilities = self.objects.client.capabilities().await?;
        if !capabilities.uses_host_kernel(self.spec.runtime.as_deref()) {
            let error = Error::invalid(
                "on Docker, a runtime with a kernel of its own cannot share its loopback with a service",
            );
            return Err(error.with_hint("use a profile without `runtime`").into());
        }
        Ok(())
    }

    /// Removes those of an earlier run. Podman keeps a container for as long as others have its network.
    pub async fn remove(&self, earlier: Vec<&ServiceName>) -> Result<(), EngineError> {
        let names = &self.objects.names;
        for name in earlier {
            let container = names.service_name(&self.sandbox.id, name);
            self.objects.remove_container(&container).await?;
        }
        Ok(())
    }

    /// Starts them beside the running sandbox.
    pub async fn start(&self) -> Result<(), EngineError> {
        // None is dropped halfway, or it would leave its helper behind.
        let starting = self.spec.services.iter().map(|it| self.start_one(it));
        join_all(starting).await.into_iter().collect()
    }

    async fn start_one(&self, service: &ServiceSpec) -> Result<(), EngineError> {
        let Self {
            objects, sandbox, ..
        } = *self;
        let mut spec = self.spec.as_service(service);
        if spec.run_as.is_none() {
            spec.run_as = self.images.user(objects, sandbox, &spec).await?;
        }
        let image = self.images.get(objects, sandbox, &spec).await?;
        let account = &image.account;
        if account.uid == 0 {
            let error = Error::invalid(format!("the user of the service {} is root", service.name));
            return Err(error.with_hint("correct its `run_as`").into());
        }
        let own = Services {
            spec: &spec,
            ..*self
        };
        let mounts = own.prepare(service, account).await?;

        let client = &objects.client;
        let api = client.api()?;
        let name = objects.names.service_name(&sandbox.id, &service.name);
        objects.remove_container(&name).await?;
        let limits = container::hardened(&spec, client.capabilities().await?);
        let body = self.describe(service, account, mounts, limits);
        objects.create_container(&name, body).await?;
        match client.call(api.start_container(&name, None)).await {
            // Its command cannot run. It then shows as ended, and the sandbox can still be entered.
            Err(EngineError::Refused(_)) => Ok(()),
            started => started,
        }
    }

    /// Writes the service's user files and makes its data the user's. Returns the mounts of both.
    /// Here `spec` is the service's own.
    async fn prepare(
        &self,
        service: &ServiceSpec,
        account: &Account,
    ) -> Result<Vec<Mount>, EngineError> {
        let Self {
            objects,
            sandbox,
            spec,
            ..
        } = *self;
        let (names, client) = (&objects.names, &objects.client);
        let runtime_volume = names.volume_name(&sandbox.id, role::RUNTIME);
        let api = client.api()?;
        let runtime_dir = client.call(api.inspect_volume(&runtime_volume)).await?;

        let mut mounts = Vec::new();
        let mut archive = Archive::new();
        let is_on_podman = client.capabilities().await?.is_podman;
        let name_server = (is_on_podman && spec.is_offline()).then(resolver::resolv_conf);
        for (kind, text) in [
            ("passwd", &account.passwd),
            ("group", &account.group),
            ("resolv.conf", &name_server),
        ] {
            let Some(text) = text else { continue };
            let name = format!("{}-{kind}", service_key(&service.name));
            let source = format!("{}/{name}", runtime_dir.mountpoint);
            mounts.push(mounts::bind(source, format!("/etc/{kind}"), Mode::Ro));
            let file = FileEntry {
                path: name.into(),
                mode: 0o444,
                content: Content::File(text.clone().into()),
            };
            archive.add(RUNTIME_DIR, &file, (0, 0))?;
        }
        let runtime = names.mount(sandbox, role::RUNTIME, RUNTIME_DIR, Seed::Nothing);
        let data = |target: &str, seed| names.data_mount(sandbox, &service.name, target, seed);
        let helpers = || Helpers::for_spec(objects, sandbox, spec);
        // A new volume gets the image's files from the helper that first has it.
        let seeded = service.data.iter().map(|path| data(path, Seed::Image));
        let upload = |helper: Helper<'a>| async move { helper.upload(archive).await };
        helpers()
            .with(seeded.chain([runtime.clone()]).collect(), upload)
            .await?;

        if let Some(path) = &service.data {
            // At every start, so that the data follows a change of user, and a cut-off start is mended.
            let target = format!("{RUNTIME_DIR}-data");
            let owned = vec![data(&target, Seed::Nothing), runtime];
            let arguments = [account.uid.to_string(), account.gid.to_string(), target];
            let failure = "cannot give a service's data to its user";
            let run = |helper| Helper::run_to_end(helper, failure);
            helpers().running("own", arguments).with(owned, run).await?;
            mounts.push(data(path, Seed::Nothing));
            // It measures the data for `disk`.
            let guest = format!("{}/guest", runtime_dir.mountpoint);
            mounts.push(mounts::bind(guest, arq_wire::GUEST_PATH.into(), Mode::Ro));
        }
        Ok(mounts)
    }

    fn describe(
        &self,
        service: &ServiceSpec,
        account: &Account,
        mounts: Vec<Mount>,
        limits: HostConfig,
    ) -> ContainerCreateBody {
        let names = &self.objects.names;
        let variables = service.env.iter();
        let (Account { uid, gid, .. }, size) = (account, service.tmpfs_bytes());
        // The runtime gives a tmpfs the mode of the folder beneath, so the user must own it.
        let scratch = format!("rw,exec,nosuid,nodev,uid={uid},gid={gid},size={size}");
        let tmpfs = SCRATCH_FOLDERS.map(|path| (path.to_owned(), scratch.clone()));
        let log_limits = [("max-size", "1m"), ("max-file", "2")];
        let log_limits = log_limits.map(|(key, value)| (key.to_owned(), value.to_owned()));
        ContainerCreateBody {
            image: Some(service.image.to_string()),
            cmd: service.command.clone(),
            user: Some(format!("{uid}:{gid}")),
            env: Some(
                variables
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
            ),
            healthcheck: Some(container::no_health_check()),
            labels: Some(names.service_labels(self.sandbox, role::SERVICE, &service.name)),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                tmpfs: Some(HashMap::from(tmpfs)),
                network_mode: Some(format!(
                    "container:{}",
                    names.container_name(&self.sandbox.id)
                )),
                log_config: Some(HostConfigLogConfig {
                    typ: Some("json-file".into()),
                    config: Some(log_limits.into()),
                }),
                ..limits
            }),
            ..Default::default()
        }
    }
}

/// Stops them all. Their containers stay, with their output.
pub async fn stop(objects: &Objects, sandbox: &SandboxId) -> Result<(), EngineError> {
    let containers = objects.containers_of(Filter::Id(sandbox)).await?;
    let running = containers
        .iter()
        .filter(|it| label_of(it, ROLE) == role::SERVICE && it.state != Some(Status::EXITED));
    let ids = running.filter_map(|it| it.id.as_deref());
    try_join_all(ids.map(|id| objects.stop_container(id))).await?;
    Ok(())
}

/// The end of its output, and then the engine's reason if it could not run or was killed.
pub async fn output(
    objects: &Objects,
    sandbox: &SandboxId,
    service: &ServiceName,
) -> Result<String, EngineError> {
    let client = &objects.client;
    let api = client.api()?;
    let name = objects.names.service_name(sandbox, service);
    let options = LogsOptions {
        stdout: true,
        stderr: true,
        tail: OUTPUT_LINES.to_string(),
        ..Default::default()
    };
    let reading = async {
        let mut frames = api.logs(&name, Some(options));
        let mut text = String::new();
        while text.len() < OUTPUT_BYTES
            && let Some(frame) = frames.try_next().await?
        {
            text += &frame.to_string();
        }
        Ok(text)
    };
    let (text, container) = tokio::try_join!(
        client.call_optional(reading),
        client.call_optional(api.inspect_container(&name, None))
    )?;
    let state = container.and_then(|it| it.state).unwrap_or_default();
    let reason = match state.oom_killed {
        Some(true) => "the kernel killed a process for want of memory".into(),
        _ => state.error.unwrap_or_default(),
    };
    Ok(text.unwrap_or_default() + &reason)
}
