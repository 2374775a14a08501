//! The gateway's [`Engine`] trait, as Kubernetes meets it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arq_files::Scope;
use arq_wire::pod::{DONE, Identity, service_key};
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use tokio::sync::OnceCell;

use super::cluster::Cluster;
use super::direct::Direct;
use super::files::{self, FileHelpers};
use super::head_start::HeadStarts;
use super::inventory::{Inventory, is_too_new};
use super::isolation::NetworkCheck;
use super::launcher::Launcher;
use super::manifests::{self, Claims, PodManifests, PodParams, Task};
use super::old_pods::{self, OldPods};
use super::pods::{PodRunner, Until};
use super::storage::Storage;
use super::{exec, status};
use crate::config::{EngineSettings, Profile};
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, role};
use crate::engine::machine;
use crate::engine::sandbox::TOO_NEW;
use crate::engine::{
    Backend, Carrier, Cleanup, ContainerSpec, DiskUse, Engine, EngineError, EngineInfo, FileEntry,
    FileHelper, FilesRequest, Filter, GuestStream, ObservedSandbox, Route, Runtimes, SandboxMeta,
    StartRequest, WORKSPACE,
};
use crate::model::error::Error;
use crate::model::names::{Instance, ProfileName, RunAs, SandboxId, ServiceName, UserName};

/// Connects to the cluster at its first use, so that the gateway can start during an outage.
pub struct Kubernetes {
    settings: EngineSettings,
    timeout: Duration,
    instance: Instance,
    /// The gateway's SSH port, which no sandbox may be able to reach.
    port: u16,
    guest: &'static [u8],
    guest_hash: &'static str,
    direct: Direct,
    parts: OnceCell<Parts>,
}

/// The engine's parts, once it has its credentials and knows the gateway's image.
struct Parts {
    cluster: Cluster,
    runner: PodRunner,
    manifests: PodManifests,
    inventory: Inventory,
    storage: Storage,
    launcher: Launcher,
    network: NetworkCheck,
    old_pods: OldPods,
}

impl Naming for Kubernetes {
    fn instance(&self) -> &Instance {
        &self.instance
    }
}

impl From<Kubernetes> for Backend {
    fn from(kubernetes: Kubernetes) -> Self {
        Self {
            engine: Arc::new(kubernetes),
            images: None,
            containers: None,
        }
    }
}

fn too_new_to_remove() -> EngineError {
    Error::conflict(format!("that cannot be removed: {TOO_NEW}")).into()
}

impl Kubernetes {
    pub fn new(
        settings: EngineSettings,
        timeout: Duration,
        instance: Instance,
        port: u16,
        guest: &'static [u8],
        guest_hash: &'static str,
        link_secret: Option<&[u8]>,
    ) -> Self {
        Self {
            direct: Direct::new(&settings, link_secret),
            settings,
            timeout,
            instance,
            port,
            guest,
            guest_hash,
            parts: OnceCell::new(),
        }
    }

    async fn parts(&self) -> Result<&Parts, EngineError> {
        self.parts.get_or_try_init(|| self.open()).await
    }

    async fn open(&self) -> Result<Parts, EngineError> {
        let Self {
            settings, instance, ..
        } = self;
        let cluster = Cluster::open(settings, self.timeout).await?;
        let own_image = |pod: Pod| pod.spec?.containers.into_iter().next()?.image;
        let manifests = PodManifests {
            settings: settings.clone(),
            instance: instance.clone(),
            gateway_image: match &settings.gateway_image {
                Some(image) => image.to_string(),
                None => cluster.own_pod(own_image).await?,
            },
            own_guest: settings.gateway_image.is_none().then_some(self.guest_hash),
        };
        let runner = PodRunner {
            cluster: cluster.clone(),
            start_timeout: settings.start_timeout,
        };
        Ok(Parts {
            inventory: Inventory {
                cluster: cluster.clone(),
                instance: instance.clone(),
                head_starts: HeadStarts::new(),
            },
            storage: Storage::new(cluster.clone(), settings.clone(), instance.clone()),
            launcher: Launcher::new(runner.clone(), manifests.clone()),
            network: NetworkCheck::new(runner.clone(), manifests.clone(), self.port),
            runner,
            old_pods: OldPods::new(cluster.clone(), self.guest),
            manifests,
            cluster,
        })
    }

    /// Waits until an initialized Pod runs, and has passed the network's check. The kubelet looks at
    /// its containers once a second, so the guest's own answer is taken if it comes first.
    async fn see_started(&self, sandbox: &SandboxId, pod: &Pod) -> Result<(), EngineError> {
        let parts = self.parts().await?;
        let has_answered = AtomicBool::new(false);
        let mut early = pin!(async {
            self.direct.wait_for_guest(pod).await;
            has_answered.store(true, Ordering::Relaxed);
            parts.network.check_new(pod).await
        });
        let mut running = pin!(parts.runner.wait(status::name(pod), Until::Running));
        tokio::select! {
            // A proxy may have answered in the guest's place, before there was a container to check in.
            // So a failure is left to the next check, and a success needs the guest's key.
            checked = &mut early => {
                if checked.is_ok()
                    && status::has_one_container(pod)
                    && self.direct.connect(sandbox, pod).await.is_ok()
                {
                    parts.inventory.head_starts.note(pod);
                    return Ok(());
                }
                running.await??;
            }
            ran = &mut running => {
                ran??;
                if has_answered.load(Ordering::Relaxed) {
                    return early.await;
                }
            }
        }
        tokio::join!(self.direct.survey(pod), parts.network.check_new(pod)).1
    }

    /// The sandbox's Pod, and when it started. Fails unless it runs.
    async fn running_pod(&self, sandbox: &SandboxId) -> Result<(Pod, Timestamp), EngineError> {
        let name = Naming::container_name(self, sandbox);
        let pod = self.parts().await?.inventory.pod(&name).await?;
        let name = name.parse().map_err(Error::internal)?;
        let Some(pod) = pod else {
            return Err(EngineError::Missing(name));
        };
        let started = status::running_since(&pod).ok_or(EngineError::Stopped(name))?;
        Ok((pod, started))
    }
}

/// Unpacks a profile's skeleton into the home of a Pod's user.
async fn copy_skeleton(
    cluster: &Cluster,
    pod: &str,
    user: &Identity,
    skeleton: &[FileEntry],
) -> Result<(), EngineError> {
    let mut archive = Archive::new();
    for entry in skeleton {
        archive.add("", entry, (user.uid, user.gid))?;
    }
    let printed =
        exec::run_guest(cluster, pod, &["unpack", &user.home], &archive.finish()?).await?;
    if printed != DONE {
        let error = Error::unavailable(format!("cannot copy the skeleton ({printed:.200})"))
            .with_hint("try again, or correct the profile's `skeleton`");
        return Err(error.into());
    }
    Ok(())
}

#[async_trait]
impl Engine for Kubernetes {
    async fn describe(&self) -> Result<EngineInfo, EngineError> {
        let parts = self.parts().await?;
        // The version is open to anyone, so it would not show that the gateway has its rights.
        parts.inventory.check_access().await?;
        let warning = "allow_unenforced_network_policy is set, \
                       so nothing checks that sandboxes are cut off from the network";
        let is_unchecked = self.settings.allow_unenforced_network_policy;
        Ok(EngineInfo {
            name: parts.cluster.describe().await?,
            warning: is_unchecked.then(|| warning.into()),
        })
    }

    /// RuntimeClasses belong to the whole cluster, and a dry run needs no right to read them.
    async fn check_runtime(&self, runtime: &str) -> Result<(), EngineError> {
        let parts = self.parts().await?;
        let pod = parts.manifests.dry_run(runtime);
        parts.cluster.dry_run(&pod).await
    }

    async fn advise(&self, profile: &Profile) -> Result<Vec<String>, EngineError> {
        let reason = "a restricted Pod cannot set up the resolver";
        let advice = profile
            .wants_resolver()
            .then(|| machine::no_resolver(reason));
        Ok(Vec::from_iter(advice))
    }

    async fn expected_route(&self, _: &Profile) -> Result<Route, EngineError> {
        Ok(self.direct.expected_route())
    }

    fn container_name(&self, sandbox: &SandboxId) -> String {
        Naming::container_name(self, sandbox)
    }

    async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        self.parts().await?.inventory.sandboxes(filter).await
    }

    async fn image_user(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Option<RunAs>, EngineError> {
        self.parts().await?.launcher.image_user(sandbox, spec).await
    }

    async fn start(&self, request: StartRequest<'_>) -> Result<(), EngineError> {
        let StartRequest {
            sandbox,
            spec,
            skeleton,
            ..
        } = request;
        let parts = self.parts().await?;
        let skeleton = skeleton.await?;
        let services = parts.launcher.services(sandbox, spec).await?;
        let forbidden = parts.network.forbidden_address().await?;
        let volumes = parts.storage.ensure(sandbox, spec).await?;
        let params = PodParams {
            name: Naming::container_name(self, &sandbox.id),
            sandbox,
            spec,
            claims: volumes.claims.clone(),
            task: Task::Serve {
                gateway_key: self.direct.public_key(&sandbox.id)?,
            },
            services,
            forbidden,
        };
        let starting = async {
            let (pod, user) = parts.launcher.launch(&params).await?;
            self.see_started(&sandbox.id, &pod).await?;
            if volumes.home_is_new && !skeleton.is_empty() {
                copy_skeleton(&parts.cluster, &params.name, &user, &skeleton).await?;
            }
            Ok(())
        };
        let outcome = starting.await;
        if outcome.is_err() {
            // The first error is the one to report. A Pod that stays is checked before any command.
            let _ = parts.cluster.delete::<Pod>(&params.name).await;
            // A new home holds nothing of its user's yet, and if it stayed it would get no skeleton.
            if volumes.home_is_new
                && let Some(home) = &volumes.claims.home
            {
                let _ = parts
                    .cluster
                    .delete_and_wait::<PersistentVolumeClaim>(home)
                    .await;
            }
        }
        outcome
    }

    async fn connect(&self, sandbox: &SandboxId) -> Result<GuestStream, EngineError> {
        let parts = self.parts().await?;
        let (pod, started) = self.running_pod(sandbox).await?;
        parts.network.check_running(&pod).await?;
        let uptime = Timestamp::now().duration_since(started);
        let (carrier, route) = match self.direct.connect(sandbox, &pod).await {
            Ok(carrier) => (carrier, Route::TLS),
            Err(route) => {
                let exec = exec::start_guest(&parts.cluster, status::name(&pod), &["connect"]);
                (Carrier::Exec(exec.await?), route)
            }
        };
        Ok(GuestStream {
            carrier,
            route,
            uptime: uptime.try_into().unwrap_or_default(),
        })
    }

    async fn check_running(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        self.running_pod(sandbox).await?;
        Ok(())
    }

    async fn service_output(
        &self,
        sandbox: &SandboxId,
        service: &ServiceName,
    ) -> Result<String, EngineError> {
        let pod = Naming::container_name(self, sandbox);
        let cluster = &self.parts().await?.cluster;
        cluster.log(&pod, service_key(service)).await
    }

    async fn stop(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let name = Naming::container_name(self, sandbox);
        let parts = self.parts().await?;
        let pod = parts.cluster.get::<Pod>(&name).await?;
        // A sandbox can make the saving fail, and must not be able to prevent its own stop.
        if let Some(pod) = pod.filter(old_pods::needs_saving)
            && let Err(error) = parts
                .old_pods
                .save(sandbox, &pod, &["workspace", "home"])
                .await
        {
            tracing::warn!(
                pod = name,
                cause = error.to_string(),
                "stopping a Pod without saving its image's volumes"
            );
        }
        parts.cluster.delete_and_wait::<Pod>(&name).await?;
        Ok(())
    }

    async fn remove(&self, sandbox: &SandboxId, _: &Runtimes) -> Result<(), EngineError> {
        let Parts {
            cluster, inventory, ..
        } = self.parts().await?;
        let objects = inventory.objects(Filter::Id(sandbox)).await?;
        if objects.are_too_new() {
            return Err(too_new_to_remove());
        }
        for pod in &objects.pods {
            cluster.delete_and_wait::<Pod>(status::name(pod)).await?;
        }
        for claim in &objects.claims {
            cluster
                .delete::<PersistentVolumeClaim>(status::name(claim))
                .await?;
        }
        Ok(())
    }

    async fn fork(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let parts = self.parts().await?;
        let objects = parts.inventory.objects(Filter::Id(&from.id)).await?;
        let Some(workspace) = objects.claim(role::WORKSPACE) else {
            let error = Error::conflict(format!("{} has no claim to copy", from.name));
            return Err(error.with_hint("use git or scp").into());
        };
        let mut source = Claims {
            workspace: Some(status::name(workspace).into()),
            home: None,
        };
        let mut claims = Claims {
            workspace: Some(
                parts
                    .storage
                    .create_like(workspace, to, role::WORKSPACE)
                    .await?,
            ),
            home: None,
        };
        if !spec.shared_home
            && let Some(home) = objects.claim(role::HOME)
        {
            source.home = Some(status::name(home).into());
            claims.home = Some(parts.storage.create_like(home, to, role::HOME).await?);
        }
        let own_pod = Naming::container_name(self, &from.id);
        let is_old = |pod: &&Pod| status::name(*pod) == own_pod && old_pods::needs_saving(pod);
        let _saved = match objects.pods.iter().find(is_old) {
            Some(pod) => {
                let copied = source
                    .by_volume()
                    .into_iter()
                    .filter_map(|(volume, claim)| claim.and(Some(volume)));
                let copied: Vec<&str> = copied.collect();
                Some(parts.old_pods.save(&from.id, pod, &copied).await?)
            }
            None => None,
        };
        let is_running = objects
            .pods
            .iter()
            .any(|pod| status::running_since(pod).is_some());
        let params = PodParams {
            name: format!("{}-helper", Naming::container_name(self, &to.id)),
            sandbox: to,
            spec,
            claims,
            task: Task::Copy {
                source,
                beside: is_running.then(|| from.id.clone()),
            },
            services: parts.launcher.services(to, spec).await?,
            forbidden: None,
        };
        parts.launcher.launch(&params).await?;
        parts.cluster.delete_and_wait::<Pod>(&params.name).await?;
        Ok(())
    }

    async fn provide(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        self.parts().await?.storage.ensure(sandbox, spec).await?;
        Ok(())
    }

    async fn file_scope(&self, sandbox: &SandboxId) -> Result<Scope, EngineError> {
        let (pod, _) = self.running_pod(sandbox).await?;
        Ok(files::scope_inside(&pod, |claim| {
            claim.starts_with(status::name(&pod))
        }))
    }

    async fn open_files(
        &self,
        request: FilesRequest<'_>,
    ) -> Result<Option<FileHelper>, EngineError> {
        let parts = self.parts().await?;
        let helpers = FileHelpers {
            runner: &parts.runner,
            manifests: &parts.manifests,
            inventory: &parts.inventory,
            storage: &parts.storage,
            launcher: &parts.launcher,
        };
        helpers.open(request).await
    }

    /// Only a sandbox that runs has its volumes mounted anywhere, so no other can be measured.
    async fn disk_use(
        &self,
        sandbox: &SandboxId,
        _: &Runtimes,
    ) -> Result<Option<DiskUse>, EngineError> {
        let Parts {
            cluster, inventory, ..
        } = self.parts().await?;
        let name = Naming::container_name(self, sandbox);
        let is_usable = |pod: &Pod| status::running_since(pod).is_some() && !is_too_new(pod);
        let Some(pod) = inventory.pod(&name).await?.filter(is_usable) else {
            return Ok(None);
        };
        let mut arguments = vec!["usage", "/tmp", WORKSPACE];
        arguments.extend(manifests::home_of(&pod));
        let printed = exec::run_guest(cluster, &name, &arguments, &[]).await?;
        let mut figures = printed.lines().map_while(|line| line.parse().ok());
        let other = figures.next().unwrap_or_default();
        Ok(figures.next().map(|workspace| DiskUse {
            workspace,
            home: figures.next(),
            other,
        }))
    }

    async fn has_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError> {
        let (cluster, name) = (
            &self.parts().await?.cluster,
            self.shared_home_name(owner, profile),
        );
        Ok(cluster.get::<PersistentVolumeClaim>(&name).await?.is_some())
    }

    async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
        _: &Runtimes,
    ) -> Result<bool, EngineError> {
        let parts = self.parts().await?;
        let name = self.shared_home_name(owner, profile);
        let _lock = parts.storage.lock_shared_home(&name).await;
        match parts.cluster.get::<PersistentVolumeClaim>(&name).await? {
            None => return Ok(false),
            Some(home) if is_too_new(&home) => return Err(too_new_to_remove()),
            Some(_) => {}
        }
        let owned = parts.inventory.sandboxes(Filter::Owner(owner)).await?;
        let users: Vec<String> = owned
            .iter()
            .filter(|observed| observed.sandbox.name.profile == *profile)
            .map(|observed| observed.sandbox.name.to_string())
            .collect();
        if !users.is_empty() {
            return Err(EngineError::home_in_use(&users));
        }
        parts
            .cluster
            .delete_and_wait::<PersistentVolumeClaim>(&name)
            .await
    }

    /// A deletion does not wait for its Pod to go. None can be left for later, as a sandbox's next
    /// Pod may have the name of the helper that probed its image.
    async fn gc_orphans(&self) -> Result<Cleanup, EngineError> {
        let parts = self.parts().await?;
        for helper in parts.inventory.helpers().await? {
            let pod = status::name(&helper);
            if !is_too_new(&helper)
                && let Err(error) = parts.cluster.delete::<Pod>(pod).await
            {
                tracing::warn!(
                    pod,
                    cause = error.to_string(),
                    "cannot remove a leftover helper"
                );
            }
        }
        Ok(Box::pin(std::future::ready(())))
    }
}
