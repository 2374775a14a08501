//! Finds this gateway's objects, and reads sandboxes out of them.
//!
//! A sandbox exists for as long as a claim holds its files, or an ephemeral one as long as its Pod does.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Resource;

use super::cluster::Cluster;
use super::head_start::HeadStarts;
use super::manifests::{CANARY, OWNER_HASH, owner_hash};
use super::status;
use crate::engine::labels::{self, ID, ROLE, SPEC_HASH, label, role};
use crate::engine::{EngineError, Filter, ObservedSandbox, State};
use crate::model::names::Instance;

#[derive(Default)]
pub struct Objects {
    pub pods: Vec<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
}

pub struct Inventory {
    pub cluster: Cluster,
    pub instance: Instance,
    pub head_starts: HeadStarts,
}

pub fn is_too_new(object: &impl Resource) -> bool {
    labels::is_too_new(&status::labels(object))
}

fn with_role<'a, K: Resource>(objects: &'a [K], role: &str) -> Option<&'a K> {
    let mut objects = objects.iter();
    objects.find(|object| label(&status::labels(*object), ROLE) == role)
}

fn id_of(object: &impl Resource) -> String {
    label(&status::labels(object), ID).into()
}

impl Objects {
    pub fn are_too_new(&self) -> bool {
        self.pods.iter().any(is_too_new) || self.claims.iter().any(is_too_new)
    }

    pub fn claim(&self, role: &str) -> Option<&PersistentVolumeClaim> {
        with_role(&self.claims, role)
    }

    /// The sandbox that these objects, which all have one id, make up.
    fn observe(&self) -> Option<ObservedSandbox> {
        let pod = with_role(&self.pods, role::SANDBOX);
        let claim = self.claim(role::WORKSPACE).or(self.claim(role::HOME));
        let pod_labels = pod.map(status::labels);
        let sandbox =
            labels::sandbox_of(claim.map(status::labels).as_ref().or(pod_labels.as_ref())?)?;
        let state = if self.are_too_new() {
            State::TooNew
        } else {
            status::state(pod)
        };
        // A Pod that has ended cannot start again, so its spec no longer matters.
        let spec_hash = pod_labels
            .filter(|_| state == State::Running)
            .map(|labels| label(&labels, SPEC_HASH).to_owned());
        Some(ObservedSandbox {
            sandbox,
            state,
            spec_hash,
            services: pod.map(status::services).unwrap_or_default(),
        })
    }
}

impl Inventory {
    /// A label selector for at least what `filter` selects. A sandbox's name is not a label.
    fn selector(&self, filter: Filter<'_>) -> String {
        let own = format!("arq.instance={}", self.instance);
        match filter {
            Filter::All => own,
            Filter::Id(id) => format!("{own},{ID}={id}"),
            Filter::Owner(owner) | Filter::Named(owner, _) => {
                format!("{own},{OWNER_HASH}={}", owner_hash(owner))
            }
        }
    }

    async fn pods_with(&self, requirement: &str) -> Result<Vec<Pod>, EngineError> {
        let selector = format!("{},{requirement}", self.selector(Filter::All));
        self.cluster.list(&selector).await
    }

    pub async fn pod(&self, name: &str) -> Result<Option<Pod>, EngineError> {
        let mut pod = self.cluster.get::<Pod>(name).await?;
        pod.iter_mut().for_each(|pod| self.head_starts.amend(pod));
        Ok(pod)
    }

    /// Fails unless the gateway may list Pods. It asks for next to none.
    pub async fn check_access(&self) -> Result<(), EngineError> {
        self.pods_with(CANARY).await?;
        Ok(())
    }

    /// The Pods that are no sandbox's own: those that copy, probe or check the network.
    pub async fn helpers(&self) -> Result<Vec<Pod>, EngineError> {
        let mut helpers = self.pods_with(&format!("{ROLE}={}", role::HELPER)).await?;
        helpers.extend(self.pods_with(CANARY).await?);
        Ok(helpers)
    }

    /// Pods, and the claims that are not being deleted.
    pub async fn objects(&self, filter: Filter<'_>) -> Result<Objects, EngineError> {
        let selector = self.selector(filter);
        let (mut pods, mut claims) = tokio::try_join!(
            self.cluster.list(&selector),
            self.cluster.list::<PersistentVolumeClaim>(&selector)
        )?;
        pods.iter_mut().for_each(|pod| self.head_starts.amend(pod));
        claims.retain(|claim| !status::is_terminating(claim));
        Ok(Objects { pods, claims })
    }

    pub async fn sandboxes(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        let all = self.objects(filter).await?;
        let mut by_id: BTreeMap<String, Objects> = BTreeMap::new();
        for pod in all.pods {
            by_id.entry(id_of(&pod)).or_default().pods.push(pod);
        }
        for claim in all.claims {
            by_id.entry(id_of(&claim)).or_default().claims.push(claim);
        }
        let observed = by_id.values().filter_map(Objects::observe);
        let selected = observed.filter(|it| filter.selects(&it.sandbox, it.sandbox.owner.as_ref()));
        Ok(selected.collect())
    }
}
