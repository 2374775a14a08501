//! Starts a sandbox's Pod, or a fork's helper, with the right facts about its image.

use arq_wire::pod::{Identity, ImageFacts};
use k8s_openapi::api::core::v1::Pod;

use super::image_facts::{self, KnownImages};
use super::manifests::{Claims, PodManifests, PodParams, Task};
use super::pods::{Outcome, PodFailure, PodRunner, Until};
use crate::engine::EngineError;

pub struct Launcher {
    runner: PodRunner,
    manifests: PodManifests,
    images: KnownImages,
}

impl Launcher {
    pub fn new(runner: PodRunner, manifests: PodManifests) -> Self {
        Self {
            runner,
            manifests,
            images: KnownImages::new(),
        }
    }

    /// Returns a sandbox's Pod once it runs, or a helper once it has finished, and its user.
    pub async fn launch(&self, params: &PodParams<'_>) -> Result<(Pod, Identity), EngineError> {
        let mut facts = match self.images.expected(params.spec) {
            Some(facts) => facts,
            None => self.probe_image(params).await?,
        };
        let mut outcome = self.run(params, &facts).await?;
        // Wrong facts are one cause of such a failure. This Pod had a user's volumes, so nothing
        // that it says is believed, and a Pod without them is asked.
        if matches!(&outcome, Err(failure) if failure.init_volumes.is_some()) {
            let reported = self.probe_image(params).await?;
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

    /// Asks the image for its facts, in a Pod that holds nothing of any user's.
    async fn probe_image(&self, like: &PodParams<'_>) -> Result<ImageFacts, EngineError> {
        let probe = PodParams {
            name: like.name.clone(),
            claims: Claims::default(),
            task: Task::ProbeImage,
            ..*like
        };
        // No account is given `/` as its home, so the guest always corrects this.
        let impossible = Identity {
            uid: 1000,
            gid: 1000,
            home: "/".into(),
        };
        let Err(failure) = self.run(&probe, &impossible.into()).await? else {
            return Err(PodFailure::new("its image did not report its user").into());
        };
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
            Task::Serve => Until::Running,
            Task::Copy { .. } | Task::ProbeImage => Until::Succeeded,
        };
        let manifest = self.manifests.pod(params, facts);
        self.runner.run(&manifest, until).await
    }
}
