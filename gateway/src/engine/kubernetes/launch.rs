//! Starts Pods and waits for them, and ends them.

use std::time::Duration;

use arq_wire::pod::Identity;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::cluster::{Kind, Object};
use super::manifests::{FURNISH, PodParams};
use super::status::{self, PodPhase, Termination};
use super::{Kubernetes, identity};
use crate::engine::EngineError;
use crate::engine::labels::{ROLE, role};

const COPY_TIMEOUT: Duration = Duration::from_secs(3600);

/// How long to pause, having waited since `began`: seldom enough for a long wait to cost little.
fn pause(began: Instant) -> Duration {
    (began.elapsed() / 25).clamp(Duration::from_millis(100), Duration::from_secs(2))
}

fn cannot_start(why: &str) -> EngineError {
    EngineError::failed(format!(
        "the cluster cannot start this sandbox ({why:.600}); try again, or ask the gateway's operator"
    ))
}

/// A Pod that did not start, or a helper that did not finish.
struct PodFailure {
    /// The cluster's reason. It may quote a user's file names, so it is only ever shown.
    why: String,
    /// Set if it was the container [`FURNISH`] that failed.
    init_volumes: Option<Termination>,
}

impl Kubernetes {
    /// Returns the Pod once it runs, or a helper once it has finished. One that fails is deleted.
    pub(super) async fn launch(
        &self,
        params: &PodParams<'_>,
    ) -> Result<(Object, Identity), EngineError> {
        let mut user = match self.identities.expected(params.spec) {
            Some(user) => user,
            None => self.probe_identity(params).await?,
        };
        let mut outcome = self.run_as(params, &user).await?;
        // A wrong identity is one cause of such a failure. This Pod had a user's volumes, so nothing
        // that it says is believed, and a Pod without them is asked.
        if matches!(&outcome, Err(failure) if failure.init_volumes.is_some()) {
            let reported = self.probe_identity(params).await?;
            if reported != user {
                self.identities.forget(params.spec);
                user = reported;
                outcome = self.run_as(params, &user).await?;
            }
        }
        let pod = outcome.map_err(|failure| cannot_start(&failure.why))?;
        self.identities.confirm(params.spec, user.clone());
        Ok((pod, user))
    }

    /// Asks the image for its identity, in a Pod that holds nothing of any user's.
    async fn probe_identity(&self, params: &PodParams<'_>) -> Result<Identity, EngineError> {
        let manifest = self.identity_probe_manifest(params, &self.cluster().await?.gateway_image);
        let Err(failure) = self.run_pod(params, manifest).await? else {
            self.end_pod(&params.name).await?;
            return Err(cannot_start("its image did not report its user"));
        };
        match failure.init_volumes.as_ref().and_then(identity::reported) {
            Some(Identity { uid: 0, .. }) => Err(cannot_start(
                "its user is root, which a restricted Pod cannot be",
            )),
            Some(user) => Ok(user),
            None => Err(cannot_start(&failure.why)),
        }
    }

    async fn run_as(
        &self,
        params: &PodParams<'_>,
        user: &Identity,
    ) -> Result<Result<Object, PodFailure>, EngineError> {
        let manifest = self.pod_manifest(params, user, &self.cluster().await?.gateway_image);
        self.run_pod(params, manifest).await
    }

    /// Makes the Pod in the place of any of its name, waits for it, and deletes it if it fails.
    async fn run_pod(
        &self,
        params: &PodParams<'_>,
        manifest: Value,
    ) -> Result<Result<Object, PodFailure>, EngineError> {
        let cluster = self.cluster().await?;
        let is_helper = manifest["metadata"]["labels"][ROLE] == role::HELPER;
        self.end_pod(&params.name).await?;
        cluster.create(Kind::Pod, manifest, false).await?;
        let outcome = self.await_pod(params, is_helper).await?;
        if outcome.is_err() {
            cluster.delete(Kind::Pod, &params.name).await?;
        }
        Ok(outcome)
    }

    async fn await_pod(
        &self,
        params: &PodParams<'_>,
        is_helper: bool,
    ) -> Result<Result<Object, PodFailure>, EngineError> {
        let cluster = self.cluster().await?;
        let (began, mut answered) = (Instant::now(), Instant::now());
        loop {
            sleep(pause(began)).await;
            let pod = match cluster.get(Kind::Pod, &params.name).await {
                Ok(Some(pod)) => pod,
                Ok(None) => {
                    return Ok(Err(PodFailure {
                        why: "its Pod was deleted".into(),
                        init_volumes: None,
                    }));
                }
                // The Pod does not depend on an API server that is restarting.
                Err(_) if answered.elapsed() < self.timeout => continue,
                Err(error) => return Err(error),
            };
            answered = Instant::now();
            let timeout = if is_helper && status::has_begun(&pod) {
                COPY_TIMEOUT
            } else {
                self.settings.start_timeout.0
            };
            let why = match (status::phase(&pod), is_helper) {
                (PodPhase::Running, false) | (PodPhase::Succeeded, true) => return Ok(Ok(pod)),
                (PodPhase::Succeeded, false) => "it ended at once".into(),
                (PodPhase::Failed(why), _) => why,
                _ if began.elapsed() < timeout => continue,
                (PodPhase::Running, true) => "the copy took more than an hour".into(),
                (PodPhase::Pending(why), _) => self.why_pending(params, &pod, why).await,
            };
            let init_volumes = status::failure_of(&pod, FURNISH);
            return Ok(Err(PodFailure { why, init_volumes }));
        }
    }

    /// The scheduler's reason or the kubelet's, and that of a claim that is not bound.
    async fn why_pending(
        &self,
        params: &PodParams<'_>,
        pod: &Object,
        unplaced: Option<String>,
    ) -> String {
        let mut reasons = vec![format!(
            "still pending after {}",
            self.settings.start_timeout
        )];
        reasons.extend(match unplaced {
            None => self.last_event(pod).await,
            known => known,
        });
        for name in [&params.claims.workspace, &params.claims.home]
            .into_iter()
            .flatten()
        {
            let claim = async {
                self.cluster()
                    .await
                    .ok()?
                    .get(Kind::Claim, name)
                    .await
                    .ok()?
            };
            if let Some(claim) = claim
                .await
                .filter(|claim| claim.data["status"]["phase"] != "Bound")
            {
                reasons.extend(self.last_event(&claim).await);
                break;
            }
        }
        reasons.join("; ")
    }

    async fn last_event(&self, metadata: &Object) -> Option<String> {
        let events = self.cluster().await.ok()?.events(metadata).await.ok()?;
        let rank = |event: &&Object| {
            (
                event.data["type"] == "Warning",
                event.data["lastTimestamp"].as_str().map(String::from),
            )
        };
        status::words(&events.iter().max_by_key(rank)?.data)
    }

    /// Returns once the Pod is gone, and its name and volumes are free.
    pub(super) async fn end_pod(&self, name: &str) -> Result<(), EngineError> {
        self.passed.lock().remove(name);
        self.delete_and_wait(Kind::Pod, name).await.map(drop)
    }

    /// False if there was none.
    pub(super) async fn delete_and_wait(
        &self,
        kind: Kind,
        name: &str,
    ) -> Result<bool, EngineError> {
        let (cluster, began) = (self.cluster().await?, Instant::now());
        let existed = cluster.delete(kind, name).await?;
        while existed && cluster.get(kind, name).await?.is_some() {
            if began.elapsed() >= self.timeout {
                return Err(EngineError::failed(format!(
                    "the cluster is still deleting {name}; try again, or ask the gateway's operator to look at its node"
                )));
            }
            sleep(pause(began)).await;
        }
        Ok(existed)
    }
}
