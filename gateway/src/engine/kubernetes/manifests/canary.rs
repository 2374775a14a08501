//! The canary: a Pod that stands where a sandbox's does in the network, and runs only the guest.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::ObjectMeta;

use super::container;
use super::pod::PodManifests;
use crate::engine::labels::ID;

/// The label that a canary has in the place of a sandbox's id.
pub const CANARY: &str = "arq.canary";

/// The user and group of a canary, which needs no account.
const NOBODY: u32 = 65534;

/// When the kubelet ends a canary whose check was abandoned.
const MAX_RUNTIME: Duration = Duration::from_secs(600);

/// What a canary asks of its node. A full node admits only the first of these, and a LimitRange
/// may admit only the second.
#[derive(Clone, Copy)]
pub enum CanarySize {
    RequestsNothing,
    AsTheSandbox,
}

/// A canary with the node, RuntimeClass and labels of `sandbox`, so that the same policies apply.
pub fn canary(manifests: &PodManifests, name: &str, sandbox: &Pod, size: CanarySize) -> Pod {
    let like = sandbox.spec.clone().unwrap_or_default();
    let resources = match size {
        CanarySize::RequestsNothing => container::small(0),
        CanarySize::AsTheSandbox => {
            let main = like.containers.into_iter().next();
            main.and_then(|main| main.resources).unwrap_or_default()
        }
    };
    // The image that brought the sandbox's guest is on that node, unlike that of an upgraded gateway.
    let installer = like.init_containers.into_iter().flatten().next();
    let image = installer.and_then(|installer| installer.image);
    let manifests = PodManifests {
        gateway_image: image.unwrap_or_else(|| manifests.gateway_image.clone()),
        own_guest: None,
        ..manifests.clone()
    };
    let guest = container::guest(&manifests.gateway_image);
    let lifetime = manifests
        .settings
        .start_timeout
        .0
        .saturating_add(MAX_RUNTIME);
    let mut labels = sandbox.metadata.labels.clone().unwrap_or_default();
    labels.remove(ID);
    labels.insert(CANARY.into(), "true".into());
    Pod {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels),
            ..ObjectMeta::default()
        },
        spec: Some(PodSpec {
            // This passes by the scheduler, and so works on a cordoned node too.
            node_name: like.node_name,
            runtime_class_name: like.runtime_class_name,
            tolerations: like.tolerations,
            active_deadline_seconds: i32::try_from(lifetime.as_secs()).ok().map(i64::from),
            ..manifests.base(NOBODY, NOBODY, vec![guest], &resources)
        }),
        status: None,
    }
}
