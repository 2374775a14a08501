//! The Pods that are known to run before their status says so.
//!
//! The kubelet looks at its containers once a second. A login need not wait for that, once the guest
//! has shown its key.

use std::num::NonZeroUsize;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateRunning, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use lru::LruCache;
use parking_lot::Mutex;

/// Far more Pods than start within a second.
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// When each Pod's guest answered, by the Pod's UID.
#[derive(Clone)]
pub struct HeadStarts(Arc<Mutex<LruCache<Option<String>, Time>>>);

impl HeadStarts {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(LruCache::new(MAX_REMEMBERED))))
    }

    /// `pod` must have one container, whose guest has just answered.
    pub fn note(&self, pod: &Pod) {
        let now = Time(k8s_openapi::jiff::Timestamp::now());
        self.0.lock().put(pod.metadata.uid.clone(), now);
    }

    /// Gives `pod` the status that it is about to have. Any later news of the kubelet's stands.
    pub fn amend(&self, pod: &mut Pod) {
        if let Some(started) = self.0.lock().peek(&pod.metadata.uid)
            && let Some(status) = &mut pod.status
            && status.phase.as_deref() == Some("Pending")
            && let Some([container]) = status.container_statuses.as_deref_mut()
            && (container.state.as_ref()).is_some_and(|it| it.waiting.is_some())
        {
            status.phase = Some("Running".into());
            container.state = Some(ContainerState {
                running: Some(ContainerStateRunning {
                    started_at: Some(started.clone()),
                }),
                ..ContainerState::default()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::engine::State;
    use crate::engine::kubernetes::status;

    fn pod(uid: &str, phase: &str, state: Value) -> Pod {
        let container = json!({ "name": "sandbox", "state": state });
        let status = json!({ "phase": phase, "containerStatuses": [container] });
        serde_json::from_value(json!({ "metadata": { "uid": uid }, "status": status })).unwrap()
    }

    #[test]
    fn only_the_pod_that_answered_runs_early_and_only_until_the_kubelet_knows_better() {
        let known = HeadStarts::new();
        let state = |mut pod: Pod| {
            known.amend(&mut pod);
            status::state(Some(&pod))
        };
        let waiting = |uid| pod(uid, "Pending", json!({ "waiting": {} }));
        known.note(&waiting("a"));
        assert_eq!(state(waiting("a")), State::Running);
        assert_eq!(state(waiting("b")), State::Broken);
        let ended = json!({ "terminated": { "exitCode": 1 } });
        assert_eq!(state(pod("a", "Failed", ended)), State::Stopped);
    }
}
