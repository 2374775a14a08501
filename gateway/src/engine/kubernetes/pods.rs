//! Makes a Pod, waits for it, and finds out why if it does not start.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Resource;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, poll_interval};
use super::manifests::INIT_VOLUMES;
use super::status::{self, PodPhase, Termination};
use crate::config::Period;
use crate::engine::EngineError;
use crate::engine::tools::Step;
use crate::model::error::Error;

/// How long a helper may work, once it has started.
const COPY_TIMEOUT: Duration = Duration::from_secs(3600);

/// The phase that a Pod is waited for.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// Its init containers have ended, and the others are about to start.
    Initialized,
    Running,
    Succeeded,
}

/// What became of a Pod, on a cluster that answered.
pub type Outcome = Result<Pod, PodFailure>;

/// A Pod that did not reach its phase.
pub struct PodFailure {
    /// The cluster's reason. It may quote a user's file names, so it is only ever shown.
    pub why: String,
    /// Set if it was the container [`INIT_VOLUMES`] that failed.
    pub init_volumes: Option<Termination>,
    /// Set if it was a [`Step`] of adding the profile's `tools` that failed.
    tools: Option<Error>,
}

impl PodFailure {
    pub fn new(why: &str) -> Self {
        Self {
            why: why.into(),
            init_volumes: None,
            tools: None,
        }
    }
}

impl From<PodFailure> for EngineError {
    fn from(PodFailure { why, tools, .. }: PodFailure) -> Self {
        if let Some(error) = tools {
            return error.into();
        }
        Error::unavailable(format!(
            "the cluster cannot start this sandbox ({why:.600})"
        ))
        .with_hint("try again, or ask the gateway's operator")
        .into()
    }
}

#[derive(Clone)]
pub struct PodRunner {
    pub cluster: Cluster,
    /// How long a Pod may wait for a node, its volumes and its images.
    pub start_timeout: Period,
}

impl PodRunner {
    /// Makes the Pod in the place of any of its name, waits for it, and deletes it if it fails.
    pub async fn run(&self, manifest: &Pod, until: Until) -> Result<Outcome, EngineError> {
        let name = status::name(manifest);
        self.cluster.delete_and_wait::<Pod>(name).await?;
        self.cluster.create(manifest).await?;
        let outcome = self.wait(name, until).await?;
        if outcome.is_err() {
            self.cluster.delete::<Pod>(name).await?;
        }
        Ok(outcome)
    }

    pub async fn wait(&self, name: &str, until: Until) -> Result<Outcome, EngineError> {
        let began = Instant::now();
        let mut answered = began;
        // The back-off that follows need not say why.
        let mut was_throttled = false;
        loop {
            sleep(poll_interval(began)).await;
            let pod = match self.cluster.get::<Pod>(name).await {
                Ok(Some(pod)) => pod,
                Ok(None) => return Ok(Err(PodFailure::new("its Pod was deleted"))),
                // The Pod goes on starting while the API server restarts.
                Err(_) if answered.elapsed() < self.cluster.timeout => continue,
                Err(error) => return Err(error),
            };
            answered = Instant::now();
            let timeout = if until == Until::Succeeded && status::has_started(&pod) {
                COPY_TIMEOUT
            } else {
                self.start_timeout.0
            };
            was_throttled |= status::is_pull_throttled(&pod);
            let why = match (status::phase(&pod), until) {
                (PodPhase::Running, Until::Initialized | Until::Running)
                | (PodPhase::Succeeded, Until::Succeeded) => {
                    return Ok(Ok(pod));
                }
                (PodPhase::Pending(_), Until::Initialized) if status::is_initialized(&pod) => {
                    return Ok(Ok(pod));
                }
                (PodPhase::Succeeded, Until::Initialized | Until::Running) => {
                    "it ended at once".into()
                }
                (PodPhase::Failed(why), _)
                    if was_throttled && why.contains("ImagePull") && began.elapsed() < timeout =>
                {
                    continue;
                }
                (PodPhase::Failed(why), _) => why,
                _ if began.elapsed() < timeout => continue,
                (PodPhase::Running, Until::Succeeded) => "the copy took more than an hour".into(),
                (PodPhase::Pending(unscheduled), _) => self.why_pending(&pod, unscheduled).await,
            };
            let tools = Step::ALL.into_iter().find_map(|step| {
                Some(step.failure(&status::failure_of(&pod, step.command())?.message))
            });
            let init_volumes = status::failure_of(&pod, INIT_VOLUMES);
            return Ok(Err(PodFailure {
                why,
                init_volumes,
                tools,
            }));
        }
    }

    /// The scheduler's reason or else the kubelet's, and that of the first claim that is not bound.
    async fn why_pending(&self, pod: &Pod, unscheduled: Option<String>) -> String {
        let mut reasons = vec![format!("still pending after {}", self.start_timeout)];
        match unscheduled {
            Some(reason) => reasons.push(reason),
            None => reasons.extend(self.latest_event(pod).await),
        }
        for name in status::claim_names(pod) {
            if let Ok(Some(claim)) = self.cluster.get::<PersistentVolumeClaim>(name).await
                && !status::is_bound(&claim)
            {
                reasons.extend(self.latest_event(&claim).await);
                break;
            }
        }
        reasons.join("; ")
    }

    async fn latest_event(&self, object: &impl Resource) -> Option<String> {
        status::latest_explanation(&self.cluster.events(object).await.ok()?)
    }
}
