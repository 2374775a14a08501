//! Finds where a sandbox's files lie, and reaches them through a helper Pod.

use arq_files::{Graft, Scope};
use arq_wire::pod::{FILES, VOLUMES, service_key};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};

use super::inventory::Inventory;
use super::launcher::Launcher;
use super::manifests::{Claims, FilesPod, PodManifests};
use super::pods::{PodRunner, Until};
use super::storage::Storage;
use super::{exec, status};
use crate::engine::labels::{Naming, role};
use crate::engine::{
    EngineError, FileHelper, FilesRequest, Filter, Part, Purpose, SandboxMeta, root,
};
use crate::model::error::Error;
use crate::model::names::SandboxId;

/// Where a sandbox's Pod mounts its workspace, the home that `is_own` accepts, and parts of those.
pub fn scope_inside(pod: &Pod, is_own: impl Fn(&str) -> bool) -> Scope {
    let Some(spec) = &pod.spec else {
        return Scope::default();
    };
    let is_shared = |volume: &str| {
        let same = spec.volumes.iter().flatten().filter(|it| it.name == volume);
        let mut claims = same.filter_map(|it| it.persistent_volume_claim.as_ref());
        claims.any(|it| !is_own(&it.claim_name))
    };
    let mounts = spec
        .containers
        .iter()
        .take(1)
        .flat_map(|it| it.volume_mounts.iter().flatten());
    let own = mounts
        .filter(|it| [root::WORKSPACE, root::HOME].contains(&&*it.name) && !is_shared(&it.name));
    Scope::of(own.filter_map(|it| {
        let inner = it.sub_path.as_ref()?.strip_prefix(FILES)?;
        Some(Graft::new(
            format!("{}{inner}", it.name),
            it.mount_path.as_bytes(),
        ))
    }))
}

pub struct FileHelpers<'a> {
    pub runner: &'a PodRunner,
    pub manifests: &'a PodManifests,
    pub inventory: &'a Inventory,
    pub storage: &'a Storage,
    pub launcher: &'a Launcher,
}

impl FileHelpers<'_> {
    pub async fn open(&self, request: FilesRequest<'_>) -> Result<Option<FileHelper>, EngineError> {
        let sandbox = request.sandbox;
        let objects = self.inventory.objects(Filter::Id(&sandbox.id)).await?;
        let claim = |role| objects.claim(role).map(|it| status::name(it).to_owned());
        let files_of =
            |root: &str, folder: &str| Graft::new(root, format!("{VOLUMES}/{folder}/{FILES}"));
        let (workspace, home, scope) = match request.part {
            Part::Own => {
                let home =
                    claim(role::HOME).filter(|_| request.spec.is_none_or(|it| !it.shared_home));
                let roots = [Some(root::WORKSPACE), home.as_ref().map(|_| root::HOME)];
                let scope = Scope::of(roots.into_iter().flatten().map(|it| files_of(it, it)));
                (claim(role::WORKSPACE), home, scope)
            }
            Part::SharedHome => {
                let scope = Scope::of([files_of(root::HOME, root::HOME)]);
                (
                    None,
                    self.shared_home(sandbox, request.purpose).await?,
                    scope,
                )
            }
            Part::Service(name) => {
                let folder = format!("{}/{}", root::WORKSPACE, service_key(name));
                (
                    claim(role::WORKSPACE),
                    None,
                    Scope::of([files_of(root::DATA, &folder)]),
                )
            }
        };
        if workspace.is_none() && home.is_none() {
            return Ok(None);
        }
        let spec = request.spec.ok_or_else(|| {
            let profile = &sandbox.name.profile;
            Error::conflict(format!(
                "the profile {profile} is gone, so it is not known whose the files are"
            ))
            .with_hint("ask the gateway's operator to put it back")
        })?;
        // A Pod that asks an image for its user takes the place of the sandbox's own.
        let stand_in = SandboxMeta {
            id: SandboxId::random(),
            ..sandbox.clone()
        };
        let mut run_as = None;
        if let Part::Service(name) = request.part {
            let services = self.launcher.services(&stand_in, spec).await?;
            let Some(service) = services.iter().find(|it| it.spec.name == *name) else {
                return Ok(None);
            };
            run_as = Some((service.uid, service.gid));
        }
        let own_pod = self.manifests.container_name(&sandbox.id);
        let is_running =
            |it: &Pod| status::name(it) == own_pod && status::running_since(it).is_some();
        let params = FilesPod {
            name: format!("{own_pod}-files-{:06x}", rand::random::<u32>() >> 8),
            sandbox,
            spec,
            claims: Claims { workspace, home },
            ids: self.launcher.ids(&stand_in, spec).await?,
            run_as,
            beside: objects
                .pods
                .iter()
                .any(is_running)
                .then(|| sandbox.id.clone()),
        };
        let (cluster, name) = (self.runner.cluster.clone(), params.name.clone());
        let starting = async {
            self.runner
                .run(&self.manifests.files_pod(&params), Until::Running)
                .await??;
            exec::start_guest(&cluster, &name, &["files"]).await
        };
        let started = starting.await;
        let removal = Box::pin(async move {
            // One that stays goes with its sandbox, or at the gateway's next start.
            let _ = cluster.delete_and_wait::<Pod>(&name).await;
        });
        match started {
            Ok(exec) => Ok(Some(FileHelper {
                exec,
                scope,
                removal,
            })),
            Err(error) => {
                removal.await;
                Err(error)
            }
        }
    }

    async fn shared_home(
        &self,
        sandbox: &SandboxMeta,
        purpose: Purpose,
    ) -> Result<Option<String>, EngineError> {
        let Some(owner) = &sandbox.owner else {
            return Ok(None);
        };
        let name = self
            .manifests
            .shared_home_name(owner, &sandbox.name.profile);
        if purpose == Purpose::Fill {
            self.storage
                .ensure_claim(&name, sandbox, role::SHARED_HOME)
                .await?;
        }
        let found = self
            .runner
            .cluster
            .get::<PersistentVolumeClaim>(&name)
            .await?;
        Ok(found.map(|_| name))
    }
}
