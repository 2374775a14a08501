//! [`Engine`], as Docker meets it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arq_files::Scope;
use async_trait::async_trait;
use futures_util::Stream;

use super::client::Client;
use super::create::Creation;
use super::credentials::Credentials;
use super::exec::Containers;
use super::image_facts::{ImageCache, ImageFacts};
use super::images::Images;
use super::inventory::label_of;
use super::names::Names;
use super::objects::Objects;
use super::overview::{Overview, Source};
use super::params::ContainerParams;
use super::services::{self, Services};
use super::sockets::Sockets;
use super::tools::ToolsVolumes;
use super::{events, files, fork, remove, resolver, runtimes, usage};
use crate::config::Profile;
use crate::engine::labels::{ID, Naming};
use crate::engine::machine;
use crate::engine::{
    Backend, Carrier, Cleanup, Container, ContainerHost, ContainerSpec, DiskUse, Engine,
    EngineError, EngineInfo, ExecSpec, FileEntry, FileHelper, FilesRequest, Filter, GuestStream,
    ObservedSandbox, Route, Runtimes, SandboxMeta, StartRequest, State,
};
use crate::model::error::Error;
use crate::model::names::{
    Instance, ProfileName, ResourceName, RunAs, SandboxId, ServiceName, UserName,
};
use crate::runtime::Share;

pub struct Docker {
    objects: Objects,
    containers: Arc<Containers>,
    images: ImageCache,
    overview: Overview,
    sockets: Sockets,
    tools: Arc<ToolsVolumes>,
    /// A lock for each container and shared home, by name. Whoever needs both takes the container's first.
    locks: Share<String>,
}

impl From<Docker> for Backend {
    fn from(docker: Docker) -> Self {
        let images = Images {
            client: docker.objects.client.clone(),
            labels: docker.objects.names.own_label(),
            credentials: Credentials::of_environment(),
        };
        Self {
            images: Some(Arc::new(images)),
            containers: Some(docker.containers.clone()),
            engine: Arc::new(docker),
        }
    }
}

impl Docker {
    /// Makes no connection. `timeout` is the deadline of each ordinary call. `links` is the folder
    /// for the sandboxes' sockets; without one, every link is an exec.
    pub fn new(
        host: Option<String>,
        timeout: Duration,
        instance: Instance,
        guest: &'static [u8],
        links: Option<PathBuf>,
    ) -> Self {
        let client = Arc::new(Client::new(host, timeout));
        let objects = Objects {
            client: client.clone(),
            names: Names(instance),
            guest,
        };
        Self {
            sockets: Sockets::new(client.clone(), links),
            containers: Arc::new(Containers(client)),
            tools: Arc::new(ToolsVolumes::new(objects.clone())),
            objects,
            images: ImageCache::default(),
            overview: Overview::default(),
            locks: Share::new(1),
        }
    }

    async fn params<'a>(
        &'a self,
        sandbox: &'a SandboxMeta,
        spec: &'a ContainerSpec,
        image: &ImageFacts,
    ) -> Result<ContainerParams<'a>, EngineError> {
        let capabilities = self.objects.client.capabilities().await?;
        Ok(ContainerParams {
            names: &self.objects.names,
            sandbox,
            spec,
            account: image.account.clone(),
            has_resolver: resolver::is_wanted(spec, &image.account, capabilities),
            is_on_podman: capabilities.is_podman,
            tools: &[],
        })
    }

    async fn start_sandbox(&self, request: StartRequest<'_>) -> Result<(), EngineError> {
        let StartRequest {
            sandbox,
            spec,
            guest,
            skeleton,
            observed,
        } = request;
        let is_up_to_date = observed
            .is_some_and(|it| it.state == State::Stopped && it.spec_hash == Some(spec.digest()));
        if is_up_to_date {
            match self.start_container(&sandbox.id).await {
                // The container is broken, or one of the user's files is in the way of a mount.
                Err(EngineError::Failed(_)) => {}
                started => return started,
            }
        }
        // A writable root may hold files, which would go with the container.
        let keeps_container = is_up_to_date && !spec.read_only;
        let skeleton = skeleton.await?;
        let attempt = async |keeps_container| {
            self.create(sandbox, spec, guest, skeleton.clone(), keeps_container)
                .await?;
            self.start_container(&sandbox.id).await
        };
        match attempt(keeps_container).await {
            Err(error) if !keeps_container && self.sockets.caused(&sandbox.id, &error) => {
                attempt(false).await
            }
            started => started,
        }
    }

    async fn create(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
        guest: &'static [u8],
        skeleton: Vec<FileEntry>,
        keeps_container: bool,
    ) -> Result<(), EngineError> {
        let image = self.images.get(&self.objects, sandbox, spec).await?;
        let tools = self.tools.lease(sandbox, spec, guest).await?;
        let mut params = self.params(sandbox, spec, &image).await?;
        params.tools = tools.as_ref().map_or(&[], |lease| &lease.mounts);
        let creation = Creation {
            objects: &self.objects,
            params,
            image: &image,
            sockets: &self.sockets,
            guest,
            skeleton,
            keeps_container,
        };
        creation.run(&self.locks).await?;
        if tools.is_some() {
            self.tools.collect().await;
        }
        Ok(())
    }

    async fn start_container(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let client = &self.objects.client;
        let name = self.container_name(sandbox);
        let api = client.api()?;
        // The engine answers alike for one that someone has started meanwhile.
        let was_running = self.sockets.has_guest(sandbox);
        client
            .call_for_profile(api.start_container(&name, None))
            .await?;
        if !was_running {
            self.sockets.note_start(sandbox);
        }
        Ok(())
    }

    /// Runs a call that changes `sandbox`, so that the next overview shows its effect.
    async fn changing<T>(&self, sandbox: &SandboxId, call: impl Future<Output = T>) -> T {
        let done = call.await;
        self.overview.note_change(sandbox);
        done
    }

    async fn running(&self, sandbox: &SandboxId) -> Result<Container, EngineError> {
        let name: ResourceName = self
            .container_name(sandbox)
            .parse()
            .map_err(Error::internal)?;
        self.containers.running(&name).await
    }
}

impl Source for Objects {
    async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        Ok(Objects::list(self, filter).await?.sandboxes(&self.names))
    }

    fn changes(&self) -> Result<impl Stream<Item = SandboxId> + 'static, EngineError> {
        events::changes(self)
    }
}

#[async_trait]
impl Engine for Docker {
    async fn describe(&self) -> Result<EngineInfo, EngineError> {
        let client = &self.objects.client;
        let version = client.call(client.api()?.version()).await?.version;
        let capabilities = client.capabilities().await?;
        let product = if capabilities.is_podman {
            "Podman"
        } else {
            "Docker"
        };
        let keys = capabilities.ignored_limits.join(", ");
        Ok(EngineInfo {
            name: format!("{product} {} at {}", version.unwrap_or_default(), client.host()),
            warning: (!keys.is_empty()).then(|| {
                format!("the engine does not enforce a sandbox's {keys}; give it cgroup v2 with those controllers")
            }),
        })
    }

    async fn check_runtime(&self, runtime: &str) -> Result<(), EngineError> {
        runtimes::check(&self.objects, runtime).await
    }

    async fn advise(&self, profile: &Profile) -> Result<Vec<String>, EngineError> {
        let client = &self.objects.client;
        let runtime = profile.runtime.as_deref();
        let obstacle = resolver::obstacle(
            profile.runs_as_root(),
            runtime,
            client.capabilities().await?,
        );
        let obstacle = obstacle.filter(|_| profile.wants_resolver());
        let mut advice = Vec::from_iter(obstacle.map(machine::no_resolver));
        if let (Some(runtime), false) = (runtime, profile.read_only) {
            advice.extend(runtimes::advise(&self.objects, runtime).await?);
        }
        if let (Some(image), None) = (&profile.image, &profile.run_as) {
            let image = client
                .call_optional(client.api()?.inspect_image(image))
                .await?;
            let user = image.and_then(|it| it.config?.user).unwrap_or_default();
            let name = user.split(':').next().unwrap_or_default();
            // The last are 1000 in the shipped images and in most others.
            if !["", "root", "0", "1000", "dev", "node", "ubuntu", "vscode"].contains(&name) {
                let user = crate::model::text::sanitize(&user);
                advice.push(format!(
                    "its image is made for the user {user}, and sandboxes run as 1000:1000; \
                     if that is another, set run_as = \"image\""
                ));
            }
        }
        Ok(advice)
    }

    async fn expected_route(&self, profile: &Profile) -> Result<Route, EngineError> {
        let source = self.sockets.source(profile.runtime.as_deref()).await?;
        Ok(source.err().unwrap_or(Route::SOCKET))
    }

    fn container_name(&self, sandbox: &SandboxId) -> String {
        self.objects.names.container_name(sandbox)
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        Source::list(&self.objects, filter).await
    }

    async fn overview(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        // An engine that hangs sends no events, which must not pass for no change.
        let client = &self.objects.client;
        client.call(client.api()?.ping()).await?;
        self.overview.list(&self.objects, filter).await
    }

    async fn image_user(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Option<RunAs>, EngineError> {
        self.images.user(&self.objects, sandbox, spec).await
    }

    async fn start(&self, request: StartRequest<'_>) -> Result<(), EngineError> {
        let services = Services {
            objects: &self.objects,
            images: &self.images,
            sandbox: request.sandbox,
            spec: request.spec,
        };
        let earlier = request.observed.iter().flat_map(|it| it.services.keys());
        let earlier = earlier.collect();
        services.check().await?;
        let id = &request.sandbox.id;
        self.changing(id, services.remove(earlier)).await?;
        self.changing(id, self.start_sandbox(request)).await?;
        self.changing(id, services.start()).await
    }

    async fn connect(&self, sandbox: &SandboxId) -> Result<GuestStream, EngineError> {
        let missed = match self.sockets.connect(sandbox).await {
            Ok(stream) => return Ok(stream),
            Err(missed) => missed,
        };
        let container = self.running(sandbox).await?;
        let route = (self.sockets.explain(missed, container.runtime.as_deref())).await?;
        // As `init` was started: by the one path that is sure to lead to the guest, and with the
        // user that it is to become.
        let mut argv = container.command.clone();
        if let Some(verb) = argv.get_mut(1) {
            *verb = "connect".into();
        }
        let spec = ExecSpec {
            argv,
            ..ExecSpec::default()
        };
        let exec = self.containers.exec(&container.id, spec).await?;
        let uptime = jiff::Timestamp::now().duration_since(container.started);
        Ok(GuestStream {
            carrier: Carrier::Exec(exec),
            route,
            uptime: uptime.try_into().unwrap_or_default(),
        })
    }

    async fn check_running(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let found = self.running(sandbox).await;
        let capabilities = self.objects.client.capabilities().await?;
        match &found {
            Ok(it) if capabilities.uses_host_kernel(it.runtime.as_deref()) => Ok(()),
            Ok(_) | Err(EngineError::Stopped(_)) => {
                runtimes::check_limits(&self.objects, sandbox).await?;
                self.running(sandbox).await.map(drop)
            }
            Err(_) => found.map(drop),
        }
    }

    async fn service_output(
        &self,
        sandbox: &SandboxId,
        service: &ServiceName,
    ) -> Result<String, EngineError> {
        services::output(&self.objects, sandbox, service).await
    }

    async fn stop(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        // The services go last, so that the sandbox's programs can still save their work there.
        let name = self.container_name(sandbox);
        self.changing(sandbox, self.objects.stop_container(&name))
            .await?;
        self.changing(sandbox, services::stop(&self.objects, sandbox))
            .await
    }

    async fn remove(&self, sandbox: &SandboxId, runtimes: &Runtimes) -> Result<(), EngineError> {
        self.changing(sandbox, remove::sandbox(&self.objects, sandbox, runtimes))
            .await?;
        self.sockets.remove(sandbox);
        self.tools.collect().await;
        Ok(())
    }

    async fn fork(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let image = self.images.get(&self.objects, to, spec).await?;
        let params = self.params(to, spec, &image).await?;
        let copying = fork::copy_volumes(&self.objects, &self.locks, from, &params);
        self.changing(&to.id, copying).await
    }

    async fn provide(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let creating = self.create(sandbox, spec, self.objects.guest, Vec::new(), false);
        self.changing(&sandbox.id, creating).await
    }

    async fn file_scope(&self, sandbox: &SandboxId) -> Result<Scope, EngineError> {
        files::scope_inside(&self.objects, sandbox).await
    }

    async fn open_files(
        &self,
        request: FilesRequest<'_>,
    ) -> Result<Option<FileHelper>, EngineError> {
        // A new container for the sandbox would remove its anonymous volumes.
        let name = self.container_name(&request.sandbox.id);
        let _unchanged = self.locks.acquire(&name).await;
        files::open(&self.objects, request).await
    }

    async fn disk_use(
        &self,
        sandbox: &SandboxId,
        runtimes: &Runtimes,
    ) -> Result<Option<DiskUse>, EngineError> {
        usage::measure(&self.objects, sandbox, runtimes).await
    }

    async fn disk_use_outside(&self, sandbox: &SandboxId) -> Result<u64, EngineError> {
        usage::measure_outside(&self.objects, sandbox).await
    }

    async fn storage_folder(&self) -> Result<Option<std::path::PathBuf>, EngineError> {
        let client = &self.objects.client;
        let root = client.capabilities().await?.data_root.as_ref();
        Ok(root
            .filter(|_| client.host().starts_with("unix://"))
            .map(Into::into))
    }

    async fn has_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError> {
        self.objects
            .has_volume(&self.objects.names.shared_home_name(owner, profile))
            .await
    }

    async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
        runtimes: &Runtimes,
    ) -> Result<bool, EngineError> {
        remove::shared_home(&self.objects, &self.locks, owner, profile, runtimes).await
    }

    async fn gc_orphans(&self) -> Result<Cleanup, EngineError> {
        let inventory = self.objects.list(Filter::All).await?;
        self.tools.adopt(&inventory.volumes);
        let containers = inventory.containers.iter();
        let ids = containers.filter_map(|it| label_of(it, ID).parse().ok());
        self.sockets.keep_only(&ids.collect());
        let orphans = remove::orphans(self.objects.clone(), inventory);
        let tools = self.tools.clone();
        Ok(Box::pin(async move {
            orphans.await;
            tools.collect().await;
        }))
    }
}
