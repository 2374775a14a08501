//! Finds where a sandbox's files lie, and reaches them through a helper.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use arq_files::{Graft, Scope};
use bollard::models::{ContainerInspectResponse, Mount};
use futures_util::{StreamExt, TryStreamExt};

use super::client::explain;
use super::helper::{Attach, Helpers, runtime_for};
use super::mounts::{self, RUNTIME_DIR, Seed};
use super::names::{Names, VolumeOwner};
use super::objects::Objects;
use super::pause::Pause;
use super::survey::{Survey, anonymous_volumes};
use super::volume_paths::{Base, clean};
use crate::engine::labels::{Naming, role};
use crate::engine::{
    EngineError, Exec, FileHelper, FilesRequest, Part, Purpose, SandboxMeta, Stream, root,
};
use crate::model::error::Error;
use crate::model::names::SandboxId;

/// One of a container's mounts that lies in its workspace or own home, or is one of those.
struct Mounted {
    /// Its path in the tree of files.
    at: String,
    target: PathBuf,
    /// Its name, if it holds files of the sandbox's own.
    volume: Option<String>,
}

fn mounted_in(
    names: &Names,
    sandbox: &SandboxId,
    container: &ContainerInspectResponse,
) -> Vec<Mounted> {
    let listed = container.mounts.iter().flatten();
    let listed =
        listed.filter_map(|it| Some((it.name.as_deref(), clean(it.destination.as_ref()?))));
    let in_memory = container
        .host_config
        .iter()
        .flat_map(|it| it.tmpfs.iter().flatten());
    let all = Vec::from_iter(listed.chain(in_memory.map(|(path, _)| (None, clean(path)))));
    let anonymous: HashSet<&str> = anonymous_volumes(container).map(|(name, _)| name).collect();
    let mut found = Vec::new();
    for (root, role) in [(root::WORKSPACE, role::WORKSPACE), (root::HOME, role::HOME)] {
        let base = names.volume_name(sandbox, role);
        let Some((_, top)) = all.iter().find(|(name, _)| *name == Some(&base)) else {
            continue;
        };
        for (name, target) in &all {
            if let Ok(inner) = target.strip_prefix(top) {
                let own = name.filter(|it| it.starts_with(&base) || anonymous.contains(it));
                found.push(Mounted {
                    at: tree_path(root, inner),
                    target: target.clone(),
                    volume: own.map(String::from),
                });
            }
        }
    }
    found.sort_by(|a, b| a.at.cmp(&b.at));
    found
}

fn tree_path(root: &str, inner: &Path) -> String {
    format!("{root}/{}", inner.display())
        .trim_end_matches('/')
        .into()
}

pub async fn scope_inside(objects: &Objects, sandbox: &SandboxId) -> Result<Scope, EngineError> {
    let container = objects.container(sandbox).await?;
    let container = container.ok_or_else(|| Error::conflict("the sandbox has no container"))?;
    let mut scope = Scope::default();
    for Mounted { at, target, volume } in mounted_in(&objects.names, sandbox, &container) {
        match volume {
            Some(_) => scope
                .grafts
                .push(Graft::new(at, target.to_string_lossy().as_bytes())),
            None => scope.skipped.push(at.into()),
        }
    }
    Ok(scope)
}

/// The volumes that a helper needs. They are mounted side by side, as a user's link could stand where
/// one belongs in another.
#[derive(Default)]
struct Volumes {
    scope: Scope,
    mounts: Vec<Mount>,
}

impl Volumes {
    fn add(&mut self, at: String, mut mount: Mount) {
        let target = format!("{RUNTIME_DIR}-{}", self.mounts.len());
        self.scope.grafts.push(Graft::new(at, target.clone()));
        mount.target = Some(target);
        self.mounts.push(mount);
    }

    /// Adds a base that exists or is to be made, and the volumes nested in it.
    fn add_base(&mut self, names: &Names, sandbox: &SandboxMeta, survey: &Survey, base: Base) {
        let (root, owned_by) = match base {
            Base::Workspace => (root::WORKSPACE, VolumeOwner::Sandbox),
            Base::Home => (root::HOME, VolumeOwner::Sandbox),
            Base::SharedHome => (root::HOME, VolumeOwner::SharedHome),
        };
        let mount =
            |name| mounts::volume(name, "", names.labels(sandbox, base.role()), Seed::Nothing);
        self.add(root.into(), mount(names.base_name(sandbox, base)));
        for (place, _) in (survey.nested.iter()).filter(|it| it.0.base == base && *it.1 == owned_by)
        {
            let volume = names.nested_name(sandbox, place, owned_by);
            self.add(tree_path(root, &place.path), mount(volume));
        }
    }

    fn of(names: &Names, request: &FilesRequest<'_>, survey: &Survey) -> Self {
        let sandbox = request.sandbox;
        let exists = |name: String| survey.volumes.contains(&name);
        let is_wanted = |name| request.purpose == Purpose::Fill || exists(name);
        let mut volumes = Self::default();
        match (request.part, &survey.container) {
            (Part::Own, Some(container)) => {
                for Mounted { at, volume, .. } in mounted_in(names, &sandbox.id, container) {
                    let labels = names.labels(sandbox, role::NESTED);
                    match volume {
                        Some(name) => {
                            volumes.add(at, mounts::volume(name, "", labels, Seed::Nothing))
                        }
                        None => volumes.scope.skipped.push(at.into()),
                    }
                }
            }
            (Part::Own, None) => {
                for base in [Base::Workspace, Base::Home] {
                    if exists(names.base_name(sandbox, base)) {
                        volumes.add_base(names, sandbox, survey, base);
                    }
                }
            }
            (Part::SharedHome, _) if is_wanted(names.base_name(sandbox, Base::SharedHome)) => {
                volumes.add_base(names, sandbox, survey, Base::SharedHome);
            }
            (Part::Service(name), _) if is_wanted(names.service_name(&sandbox.id, name)) => {
                volumes.add(
                    root::DATA.into(),
                    names.data_mount(sandbox, name, "", Seed::Nothing),
                );
            }
            (Part::SharedHome | Part::Service(_), _) => {}
        }
        volumes
    }
}

pub async fn open(
    objects: &Objects,
    request: FilesRequest<'_>,
) -> Result<Option<FileHelper>, EngineError> {
    let sandbox = request.sandbox;
    let survey = Survey::take(objects, sandbox).await?;
    let Volumes { scope, mounts } = Volumes::of(&objects.names, &request, &survey);
    if mounts.is_empty() {
        return Ok(None);
    }
    let runtime = runtime_for(
        request.runtimes,
        &sandbox.name.profile,
        survey.container.as_ref(),
    );
    let mut helpers = Helpers::new(objects, sandbox, None, runtime).running("files", []);
    helpers.disk = request.spec.and_then(|it| it.disk);
    let helper = helpers.make_interactive(mounts).await?;
    let starting = async {
        helper.upload_guest(objects.guest).await?;
        let attached = helper.start_attached(Attach::Dialogue).await?;
        let pause = match (request.part, request.purpose) {
            (Part::Service(name), Purpose::ReadPaused) => {
                Some(Pause::begin(objects, objects.names.service_name(&sandbox.id, name)).await?)
            }
            _ => None,
        };
        Ok((attached, pause))
    };
    let (attached, pause) = match starting.await {
        Ok(started) => started,
        Err(error) => return objects.remove_container(&helper.name).await.and(Err(error)),
    };
    let host = objects.client.host();
    let output = attached
        .output
        .map_ok(|it| (Stream::Stdout, it.into_bytes()));
    let exec = Exec {
        id: helper.name.clone(),
        input: attached.input,
        output: output
            .map_err(move |error| explain(host.clone(), error))
            .boxed(),
    };
    let (objects, name) = (objects.clone(), helper.name);
    let removal = Box::pin(async move {
        if let Some(pause) = pause {
            pause.end().await;
        }
        // One that stays goes with its sandbox, or at the gateway's next start.
        let _ = objects.remove_container(&name).await;
    });
    Ok(Some(FileHelper {
        exec,
        scope,
        removal,
    }))
}
