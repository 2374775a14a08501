//! Starts a sandbox's Pod, or a fork's helper, with the right facts about its image.

use arq_wire::pod::{Identity, ImageFacts};
use k8s_openapi::api::core::v1::Pod;
use lru::LruCache;
use parking_lot::Mutex;

use super::image_facts::{self, KnownImages, MAX_KNOWN_IMAGES};
use super::manifests::{Claims, PodManifests, PodParams, PodService, Task};
use super::pods::{Outcome, PodFailure, PodRunner, Until};
use crate::engine::labels::Naming;
use crate::engine::{ContainerSpec, EngineError, SandboxMeta};
use crate::model::names::{ImageName, RunAs};

pub struct Launcher {
    runner: PodRunner,
    manifests: PodManifests,
    images: KnownImages,
    /// The `USER` of each image that has been asked. `None` is root.
    users: Mutex<LruCache<ImageName, Option<RunAs>>>,
}

impl Launcher {
    pub fn new(runner: PodRunner, manifests: PodManifests) -> Self {
        Self {
            runner,
            manifests,
            images: KnownImages::new(),
            users: Mutex::new(LruCache::new(MAX_KNOWN_IMAGES)),
        }
    }

    /// Returns a sandbox's Pod once it is initialized, or a helper once it has finished, and its user.
    pub async fn launch(&self, params: &PodParams<'_>) -> Result<(Pod, Identity), EngineError> {
        let mut facts = match self.images.expected(params.spec) {
            Some(facts) => facts,
            None => self.probe_image(params.sandbox, params.spec).await?,
        };
        let mut outcome = self.run(params, &facts).await?;
        // Wrong facts are one cause of such a failure. This Pod had a user's volumes, so nothing
        // that it says is believed, and a Pod without them is asked.
        if matches!(&outcome, Err(failure) if failure.init_volumes.is_some()) {
            let reported = self.probe_image(params.sandbox, params.spec).await?;
            if reported != facts {
                self.images.forget(params.spec);
                facts = reported;
                outcome = self.run(params, &facts).await?;
            }
        }
        let pod = outcome?;
        self.images.confirm(params.spec, facts.clone());
        Ok((pod, facts.identity))
    }

    /// The `USER` of `spec`'s image, unless that is root.
    pub async fn image_user(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Option<RunAs>, EngineError> {
        if let Some(user) = self.users.lock().get(&spec.image) {
            return Ok(user.clone());
        }
        let failure = self.probe(sandbox, spec, Task::ProbeUser).await?;
        let user = image_facts::user_in(&failure.why).ok_or(failure)?;
        self.users.lock().put(spec.image.clone(), user.clone());
        Ok(user)
    }

    /// Finds out which user each of `spec`'s services runs as.
    pub async fn services<'a>(
        &self,
        sandbox: &SandboxMeta,
        spec: &'a ContainerSpec,
    ) -> Result<Vec<PodService<'a>>, EngineError> {
        let mut services = Vec::new();
        for service in &spec.services {
            let mut own = spec.as_service(service);
            if own.run_as.is_none() {
                own.run_as = self.image_user(sandbox, &own).await?;
            }
            let (uid, gid) = self.ids(sandbox, &own).await?;
            services.push(PodService {
                spec: service,
                uid,
                gid,
            });
        }
        Ok(services)
    }

    /// The numbers of `spec`'s user and group. The image is asked only for a name.
    pub async fn ids(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(u32, u32), EngineError> {
        let given = spec
            .run_as
            .as_deref()
            .unwrap_or("1000:1000")
            .split_once(':');
        if let Some((Ok(uid), Ok(gid))) = given.map(|(uid, gid)| (uid.parse(), gid.parse())) {
            return Ok((uid, gid));
        }
        let facts = match self.images.confirmed(spec) {
            Some(facts) => facts,
            None => self.probe_image(sandbox, spec).await?,
        };
        self.images.confirm(spec, facts.clone());
        Ok((facts.identity.uid, facts.identity.gid))
    }

    /// Runs a Pod that holds nothing of any user's, and that answers by failing.
    async fn probe(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
        task: Task,
    ) -> Result<PodFailure, EngineError> {
        let probe = PodParams {
            name: self.manifests.container_name(&sandbox.id),
            sandbox,
            spec,
            claims: Claims::default(),
            task,
            services: Vec::new(),
            forbidden: None,
        };
        // No account is given `/` as its home, so the guest always corrects this.
        let impossible = Identity {
            uid: 1000,
            gid: 1000,
            home: "/".into(),
        };
        match self.run(&probe, &impossible.into()).await? {
            Ok(_) => Err(PodFailure::new("its image did not report its user").into()),
            Err(failure) => Ok(failure),
        }
    }

    /// Asks the image for its facts.
    async fn probe_image(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<ImageFacts, EngineError> {
        let failure = self.probe(sandbox, spec, Task::ProbeImage).await?;
        let reported = failure
            .init_volumes
            .as_ref()
            .and_then(image_facts::reported);
        let facts = reported.ok_or(failure)?;
        if facts.identity.uid == 0 {
            let why = "its user is root, which a restricted Pod cannot be";
            return Err(PodFailure::new(why).into());
        }
        Ok(facts)
    }

    async fn run(
        &self,
        params: &PodParams<'_>,
        facts: &ImageFacts,
    ) -> Result<Outcome, EngineError> {
        let until = match params.task {
            Task::Serve { .. } => Until::Initialized,
            Task::Copy { .. } | Task::ProbeImage | Task::ProbeUser => Until::Succeeded,
        };
        let manifest = self.manifests.pod(params, facts);
        self.runner.run(&manifest, until).await
    }
}
