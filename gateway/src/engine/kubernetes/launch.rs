//! Starts Pods and waits for them, and ends them.

use std::time::Duration;

use arq_wire::account::ImageUsers;
use arq_wire::pod::{Identity, OTHER_IDENTITY};
use tokio::time::{Instant, sleep};

use super::Kubernetes;
use super::cluster::{Kind, Object};
use super::manifests::{Claims, Plan, Source};
use super::status::{self, Course};
use crate::engine::{EngineError, Shape};

const LONGEST_COPY: Duration = Duration::from_secs(3600);
const MAX_KNOWN_IMAGES: usize = 64;

/// How long to pause, having waited since `began`: seldom enough for a long wait to cost little.
fn pause(began: Instant) -> Duration {
    (began.elapsed() / 25).clamp(Duration::from_millis(100), Duration::from_secs(2))
}

fn cannot_start(why: &str) -> EngineError {
    EngineError::Failed(format!(
        "the cluster cannot start this sandbox ({why:.600}); try again, or ask the gateway's operator"
    ))
}

impl Kubernetes {
    /// What the image has said before, or else what one that lacks the user would. `None` if only
    /// the image knows the group: a Pod with a wrong one would change every file of its volumes.
    fn identity(&self, shape: &Shape) -> Option<Identity> {
        let key = (shape.image.clone(), shape.run_as.clone());
        let run_as = shape.run_as.as_deref();
        let has_gid = |run_as: &str| {
            run_as
                .split_once(':')
                .is_some_and(|(_, group)| group.parse::<u32>().is_ok())
        };
        let guess = || {
            let account = ImageUsers::default().account(run_as).ok()?;
            run_as.is_none_or(has_gid).then(|| Identity::from(&account))
        };
        self.identities.lock().get(&key).cloned().or_else(guess)
    }

    /// Returns the Pod once it runs, or a helper once it has finished. One that fails is deleted.
    pub(super) async fn launch(&self, plan: &Plan<'_>) -> Result<(Object, Identity), EngineError> {
        let (cluster, mut known) = (self.cluster().await?, self.identity(plan.shape));
        // It has no claims, and fails by telling the truth about a user that no image can have.
        let scout = Plan {
            name: plan.name.clone(),
            claims: Claims::default(),
            source: Some(Source {
                claims: Claims::default(),
                beside: None,
            }),
            ..*plan
        };
        let nobody = Identity {
            uid: 1000,
            gid: 1000,
            home: "/".into(),
        };
        let mut is_corrected = false;
        loop {
            let (plan, user) = known.map_or((&scout, nobody.clone()), |user| (plan, user));
            self.end_pod(&plan.name).await?;
            let manifest = self.pod_manifest(plan, &user, &cluster.gateway_image);
            cluster.create(Kind::Pod, manifest, false).await?;
            let why = match self.await_pod(plan).await? {
                Ok(pod) => return Ok((pod, user)),
                Err(why) => why,
            };
            cluster.delete(Kind::Pod, &plan.name).await?;
            let told = why
                .split_once(OTHER_IDENTITY)
                .and_then(|(_, told)| told.parse::<Identity>().ok());
            let user = match told {
                Some(Identity { uid: 0, .. }) => {
                    return Err(cannot_start(
                        "its user is root, which a restricted Pod cannot be",
                    ));
                }
                Some(told) if !is_corrected => told,
                _ => return Err(cannot_start(&why)),
            };
            (known, is_corrected) = (Some(user.clone()), true);
            let mut identities = self.identities.lock();
            if identities.len() >= MAX_KNOWN_IMAGES {
                identities.clear();
            }
            identities.insert((plan.shape.image.clone(), plan.shape.run_as.clone()), user);
        }
    }

    /// The inner error is the cluster's reason.
    async fn await_pod(&self, plan: &Plan<'_>) -> Result<Result<Object, String>, EngineError> {
        let (cluster, is_helper) = (self.cluster().await?, plan.source.is_some());
        let (began, mut answered) = (Instant::now(), Instant::now());
        loop {
            sleep(pause(began)).await;
            let pod = match cluster.get(Kind::Pod, &plan.name).await {
                Ok(Some(pod)) => pod,
                Ok(None) => return Ok(Err("its Pod was deleted".into())),
                // The Pod does not depend on an API server that is restarting.
                Err(_) if answered.elapsed() < self.timeout => continue,
                Err(error) => return Err(error),
            };
            answered = Instant::now();
            let patience = if is_helper && status::has_begun(&pod) {
                LONGEST_COPY
            } else {
                self.settings.start_timeout.0
            };
            return Ok(match (status::course(&pod), is_helper) {
                (Course::Running, false) | (Course::Succeeded, true) => Ok(pod),
                (Course::Succeeded, false) => Err("it ended at once".into()),
                (Course::Failed(why), _) => Err(why),
                _ if began.elapsed() < patience => continue,
                (Course::Running, true) => Err("the copy took more than an hour".into()),
                (Course::Pending(why), _) => Err(self.why_pending(plan, &pod, why).await),
            });
        }
    }

    /// The scheduler's reason or the kubelet's, and that of a claim that is not bound.
    async fn why_pending(&self, plan: &Plan<'_>, pod: &Object, unplaced: Option<String>) -> String {
        let mut reasons = vec![format!(
            "still pending after {}",
            self.settings.start_timeout
        )];
        reasons.extend(match unplaced {
            None => self.last_event(pod).await,
            known => known,
        });
        for name in [&plan.claims.workspace, &plan.claims.home]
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

    async fn last_event(&self, about: &Object) -> Option<String> {
        let events = self.cluster().await.ok()?.events(about).await.ok()?;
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
                return Err(EngineError::Failed(format!(
                    "the cluster is still deleting {name}; try again, or ask the gateway's operator to look at its node"
                )));
            }
            sleep(pause(began)).await;
        }
        Ok(existed)
    }
}
