//! Sandboxes on Kubernetes. One exists for as long as a claim holds its files, or an ephemeral one
//! for as long as its Pod does.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use super::cluster::{Kind, Object};
use super::manifests::{Claims, OWNER_HASH, PodParams, Source};
use super::{Kubernetes, exec, status};
use crate::engine::archive::Archive;
use crate::engine::labels::{self, ID, Naming, ROLE, SPEC_HASH, is_too_new, label, role};
use crate::engine::{
    ContainerSpec, CreateRequest, DiskUse, EngineError, FileEntry, Filter, ObservedSandbox,
    SandboxMeta, State, TOO_NEW, WORKSPACE,
};
use crate::model::digest;
use crate::model::names::{ProfileName, SandboxId, UserName};

fn refuse_newer<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Result<(), EngineError> {
    if objects
        .into_iter()
        .any(|object| is_too_new(&status::labels(object)))
    {
        return Err(EngineError::failed(format!(
            "that cannot be removed: {TOO_NEW}"
        )));
    }
    Ok(())
}

impl Kubernetes {
    /// Names are not in labels, so the caller must pick among what this selects.
    pub(super) fn selector(&self, filter: &Filter<'_>) -> String {
        match filter {
            Filter::Id(id) => format!("arq.instance={},{ID}={id}", self.instance),
            Filter::Owner(owner) | Filter::Named(owner, _) => {
                format!(
                    "arq.instance={},{OWNER_HASH}={}",
                    self.instance,
                    digest::short([&***owner])
                )
            }
            Filter::All => format!("arq.instance={}", self.instance),
        }
    }

    /// Pods, and the claims that are not on their way out.
    async fn list(&self, filter: &Filter<'_>) -> Result<(Vec<Object>, Vec<Object>), EngineError> {
        let (cluster, selector) = (self.cluster().await?, self.selector(filter));
        let (pods, mut claims) = tokio::try_join!(
            cluster.list(Kind::Pod, &selector),
            cluster.list(Kind::Claim, &selector)
        )?;
        claims.retain(|claim| !status::is_terminating(claim));
        Ok((pods, claims))
    }

    async fn lock_shared_home(&self, claim: String) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.shared_homes.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns
                .get(&claim)
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            turns.insert(claim, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Makes an empty claim for `to` that is as large as `like`, and returns its name.
    async fn claim_like(
        &self,
        like: &Object,
        to: &SandboxMeta,
        role: &str,
    ) -> Result<String, EngineError> {
        let name = self.volume_name(&to.id, role);
        let mut manifest = self.claim_manifest(&name, to, role);
        manifest["spec"]["resources"] = like.data["spec"]["resources"].clone();
        self.cluster()
            .await?
            .create(Kind::Claim, manifest, false)
            .await?;
        Ok(name)
    }

    /// Returns the claim's name, and whether it is new.
    async fn claim(
        &self,
        sandbox: &SandboxMeta,
        role: &str,
    ) -> Result<(String, bool), EngineError> {
        let name = match &sandbox.owner {
            Some(owner) if role == role::SHARED_HOME => {
                self.shared_home_name(owner, &sandbox.name.profile)
            }
            _ => self.volume_name(&sandbox.id, role),
        };
        let cluster = self.cluster().await?;
        // Looked for first, since a full quota would refuse even one that exists.
        let is_new = cluster.get(Kind::Claim, &name).await?.is_none()
            && cluster
                .create(
                    Kind::Claim,
                    self.claim_manifest(&name, sandbox, role),
                    false,
                )
                .await?;
        Ok((name, is_new))
    }

    /// Starts the Pod, checks it, and puts `skeleton` into its home.
    async fn ensure_running(
        &self,
        params: &PodParams<'_>,
        skeleton: &[FileEntry],
    ) -> Result<(), EngineError> {
        let (pod, user) = self.launch(params).await?;
        self.check_isolation(&pod).await?;
        if skeleton.is_empty() {
            return Ok(());
        }
        let mut archive = Archive::new();
        for entry in skeleton {
            archive.add("", entry, (user.uid, user.gid))?;
        }
        let (cluster, arguments) = (self.cluster().await?, ["unpack", &user.home]);
        match exec::ask_guest(
            cluster,
            &params.name,
            &arguments,
            archive.finish()?,
            self.timeout,
        )
        .await?
        .trim()
        {
            "done" => Ok(()),
            why => Err(EngineError::failed(format!(
                "cannot copy the skeleton ({why:.200}); try again, or correct the profile's `skeleton`"
            ))),
        }
    }
}

impl Kubernetes {
    /// RuntimeClasses are the whole cluster's, and a rehearsal needs no right to read them.
    pub(super) async fn check_runtime_exists(&self, runtime: &str) -> Result<(), EngineError> {
        let cluster = self.cluster().await?;
        let manifest = self.dry_run_manifest(runtime, &cluster.gateway_image);
        cluster.create(Kind::Pod, manifest, true).await.map(drop)
    }

    pub(super) async fn find(
        &self,
        filter: Filter<'_>,
    ) -> Result<Vec<ObservedSandbox>, EngineError> {
        let (pods, claims) = self.list(&filter).await?;
        let mut by_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for object in claims.iter().chain(&pods) {
            let labels = status::labels(object);
            by_id
                .entry(label(&labels, ID).to_owned())
                .or_default()
                .push((object, labels));
        }
        let found = by_id.values().filter_map(|parts| {
            let part = |role| parts.iter().find(|(_, labels)| label(labels, ROLE) == role);
            let (claim, pod) = (
                part(role::WORKSPACE).or(part(role::HOME)),
                part(role::SANDBOX),
            );
            let sandbox = labels::sandbox_of(&claim.or(pod)?.1)?;
            let owner = sandbox.owner.as_ref();
            let is_wanted = match &filter {
                Filter::All | Filter::Id(_) => true,
                Filter::Owner(wanted) => owner == Some(wanted),
                Filter::Named(wanted, name) => owner == Some(wanted) && sandbox.name == **name,
            };
            let state = if parts.iter().any(|(_, labels)| is_too_new(labels)) {
                State::TooNew
            } else {
                status::state(pod.map(|(pod, _)| *pod))
            };
            // A Pod that has ended cannot start again.
            let spec_hash = pod
                .filter(|_| state == State::Running)
                .map(|(_, labels)| label(labels, SPEC_HASH).to_owned());
            is_wanted.then_some(ObservedSandbox {
                sandbox,
                state,
                spec_hash,
            })
        });
        Ok(found.collect())
    }

    pub(super) async fn create(&self, request: CreateRequest<'_>) -> Result<(), EngineError> {
        let CreateRequest {
            sandbox,
            spec,
            skeleton,
            ..
        } = request;
        let (mut claims, mut home_is_new) = (Claims::default(), true);
        // So that the others who share a new home wait until it has been filled.
        let mut alone = None;
        if !sandbox.ephemeral {
            claims.workspace = Some(self.claim(sandbox, role::WORKSPACE).await?.0);
            if let Some(owner) = sandbox.owner.as_ref().filter(|_| spec.shared_home) {
                alone = Some(
                    self.lock_shared_home(self.shared_home_name(owner, &sandbox.name.profile))
                        .await,
                );
            }
            let role = if spec.shared_home {
                role::SHARED_HOME
            } else {
                role::HOME
            };
            let (home, is_new) = self.claim(sandbox, role).await?;
            (claims.home, home_is_new) = (Some(home), is_new);
        }
        drop(alone.take_if(|_| !home_is_new));
        let name = self.container_name(&sandbox.id);
        let params = PodParams {
            name,
            sandbox,
            spec,
            claims,
            source: None,
        };
        let outcome = self
            .ensure_running(&params, if home_is_new { &skeleton } else { &[] })
            .await;
        if outcome.is_err() {
            let cluster = self.cluster().await?;
            let _ = cluster.delete(Kind::Pod, &params.name).await;
            if let Some(home) = params.claims.home.filter(|_| home_is_new) {
                let _ = self.delete_and_wait(Kind::Claim, &home).await;
            }
        }
        outcome
    }

    pub(super) async fn copy(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError> {
        let (pods, claims) = self.list(&Filter::Id(&from.id)).await?;
        let own = |role| {
            claims
                .iter()
                .find(|claim| status::name(claim) == self.volume_name(&from.id, role))
        };
        let Some(workspace) = own(role::WORKSPACE) else {
            return Err(EngineError::failed(format!(
                "{} has no claim to copy; use git or scp",
                from.name
            )));
        };
        let home = own(role::HOME).filter(|_| !spec.shared_home);
        let source = Claims {
            workspace: Some(status::name(workspace).into()),
            home: home.map(|home| status::name(home).into()),
        };
        let claims = Claims {
            workspace: Some(self.claim_like(workspace, to, role::WORKSPACE).await?),
            home: match home {
                Some(home) => Some(self.claim_like(home, to, role::HOME).await?),
                None => None,
            },
        };
        let runs = pods.iter().any(|pod| status::running_since(pod).is_some());
        let params = PodParams {
            name: format!("{}-helper", self.container_name(&to.id)),
            sandbox: to,
            spec,
            claims,
            source: Some(Source {
                claims: source,
                beside: runs.then(|| from.id.to_string()),
            }),
        };
        self.launch(&params).await?;
        self.end_pod(&params.name).await
    }

    pub(super) async fn stop_sandbox(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        self.end_pod(&self.container_name(sandbox)).await
    }

    pub(super) async fn remove_sandbox(&self, sandbox: &SandboxId) -> Result<(), EngineError> {
        let (pods, claims) = self.list(&Filter::Id(sandbox)).await?;
        refuse_newer(pods.iter().chain(&claims))?;
        for pod in &pods {
            self.end_pod(status::name(pod)).await?;
        }
        for claim in &claims {
            self.cluster()
                .await?
                .delete(Kind::Claim, status::name(claim))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn delete_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError> {
        let name = self.shared_home_name(owner, profile);
        let _alone = self.lock_shared_home(name.clone()).await;
        let Some(home) = self.cluster().await?.get(Kind::Claim, &name).await? else {
            return Ok(false);
        };
        refuse_newer([&home])?;
        let names = self
            .find(Filter::Owner(owner))
            .await?
            .into_iter()
            .map(|found| found.sandbox.name);
        let users: Vec<String> = names
            .filter(|name| name.profile == *profile)
            .map(|name| name.to_string())
            .collect();
        if !users.is_empty() {
            return Err(EngineError::failed(format!(
                "that home is in use; remove {} first",
                users.join(", ")
            )));
        }
        self.delete_and_wait(Kind::Claim, &name).await
    }

    /// Only a sandbox that runs has its volumes mounted anywhere.
    pub(super) async fn measure_sandbox(
        &self,
        sandbox: &SandboxId,
    ) -> Result<Option<DiskUse>, EngineError> {
        let (cluster, name) = (self.cluster().await?, self.container_name(sandbox));
        let is_usable = |pod: &Object| {
            status::running_since(pod).is_some() && !is_too_new(&status::labels(pod))
        };
        let Some(pod) = cluster.get(Kind::Pod, &name).await?.filter(is_usable) else {
            return Ok(None);
        };
        let mut mounts = pod.data["spec"]["containers"][0]["volumeMounts"]
            .as_array()
            .into_iter()
            .flatten();
        let home = mounts
            .find(|mount| mount["name"] == "home")
            .and_then(|mount| mount["mountPath"].as_str());
        let arguments: Vec<&str> = ["usage", WORKSPACE].into_iter().chain(home).collect();
        let printed =
            exec::ask_guest(cluster, &name, &arguments, Bytes::new(), self.timeout).await?;
        let mut figures = printed.lines().map(|line| line.parse().ok());
        Ok(figures.next().flatten().map(|workspace| DiskUse {
            workspace,
            home: figures.next().flatten(),
        }))
    }

    pub(super) async fn remove_orphans(&self) -> Result<(), EngineError> {
        let cluster = self.cluster().await?;
        let helpers = format!("{},{ROLE}={}", self.selector(&Filter::All), role::HELPER);
        for helper in cluster.list(Kind::Pod, &helpers).await? {
            if refuse_newer([&helper]).is_ok() {
                cluster.delete(Kind::Pod, status::name(&helper)).await?;
            }
        }
        Ok(())
    }
}
