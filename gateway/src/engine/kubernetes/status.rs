//! Reads what the cluster says of a Pod, free of I/O.

use arq_wire::pod::service_key;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ContainerStatus, Event, PersistentVolumeClaim, Pod, PodStatus};
use kube::Resource;

use crate::engine::labels::Labels;
use crate::engine::{ServiceState, ServiceStates, State};
use crate::model::names::ServiceName;

/// Reasons for waiting that only a change to the Pod, or a long back-off, would end.
const FATAL_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// How long past its grace period a deleted Pod may remain before its node is taken to be lost.
const STUCK_SECONDS: i64 = 60;

/// How far a Pod has come. Unlike the API's phase, this fails a Pod that can never start.
#[derive(Debug, PartialEq)]
pub enum PodPhase {
    /// With the scheduler's reason, if it gives one.
    Pending(Option<String>),
    Running,
    Succeeded,
    Failed(String),
}

/// How a container ended.
pub struct Termination {
    pub exit_code: i32,
    /// The contents of its `terminationMessagePath`, or else the end of its log.
    pub message: String,
}

pub fn name(object: &impl Resource) -> &str {
    object.meta().name.as_deref().unwrap_or_default()
}

/// An object's labels and its annotations, which hold what a label's value cannot.
pub fn labels(object: &impl Resource) -> Labels {
    let both = [&object.meta().annotations, &object.meta().labels];
    both.into_iter().flatten().flat_map(Clone::clone).collect()
}

pub fn is_terminating(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    let status = claim.status.as_ref();
    status.and_then(|status| status.phase.as_deref()) == Some("Bound")
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// The claims that a Pod mounts.
pub fn claim_names(pod: &Pod) -> Vec<&str> {
    let volumes = pod.spec.iter().flat_map(|spec| &spec.volumes).flatten();
    let claims = volumes.filter_map(|volume| volume.persistent_volume_claim.as_ref());
    claims.map(|claim| claim.claim_name.as_str()).collect()
}

/// Whether it has no services.
pub fn has_one_container(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|it| it.containers.len() == 1)
}

fn api_phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// Whether the init containers are done and the main one has started.
pub fn has_started(pod: &Pod) -> bool {
    api_phase(pod) == Some("Running")
}

/// When the main container started, if it runs and the Pod is not being deleted.
pub fn running_since(pod: &Pod) -> Option<Timestamp> {
    if !has_started(pod) || is_terminating(pod) {
        return None;
    }
    let main = main_containers(pod).find(|it| service_of(it).is_none())?;
    let started = main.state.as_ref()?.running.as_ref()?.started_at.as_ref()?;
    Timestamp::from_second(started.0.as_second()).ok()
}

fn main_containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|it| &it.container_statuses)
        .flatten()
}

fn service_of(container: &ContainerStatus) -> Option<ServiceName> {
    container.name.strip_prefix(&service_key(""))?.parse().ok()
}

pub fn services(pod: &Pod) -> ServiceStates {
    let states = main_containers(pod).filter_map(|container| {
        let state = match container.state.as_ref()?.terminated {
            Some(_) => ServiceState::Ended,
            None => ServiceState::Running,
        };
        Some((service_of(container)?, state))
    });
    states.collect()
}

/// Whether a deletion is overdue. It is never forced, as two Pods could then write to one volume.
fn is_stuck(pod: &Pod) -> bool {
    let due = pod.metadata.deletion_timestamp.as_ref();
    due.is_some_and(|due| Timestamp::now().as_second() - due.0.as_second() > STUCK_SECONDS)
}

/// The state of a sandbox that has this Pod, or none.
pub fn state(pod: Option<&Pod>) -> State {
    match pod {
        Some(pod) if is_stuck(pod) => State::Unknown(format!(
            "its Pod is still being deleted on the node {:?}; have the operator look at that node",
            node(pod).unwrap_or_default()
        )),
        Some(pod) if is_terminating(pod) => State::Starting,
        Some(pod) if running_since(pod).is_some() => State::Running,
        // Nobody waits for this Pod any more, so the next login replaces it.
        Some(pod) if api_phase(pod) == Some("Pending") => State::Broken,
        _ => State::Stopped,
    }
}

/// `REASON: MESSAGE`, or as much of it as the cluster gave.
fn explanation(reason: &Option<String>, message: &Option<String>) -> Option<String> {
    let given = [reason, message].into_iter().flatten();
    let parts: Vec<&str> = given
        .map(|part| part.trim())
        .filter(|part| !part.is_empty())
        .collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

/// What the latest warning says, or else the latest event.
pub fn latest_explanation(events: &[Event]) -> Option<String> {
    let latest = events.iter().max_by_key(|event| {
        let is_warning = event.type_.as_deref() == Some("Warning");
        (is_warning, event.last_timestamp.as_ref().map(|time| time.0))
    })?;
    explanation(&latest.reason, &latest.message)
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let both = [&status.init_container_statuses, &status.container_statuses];
    both.into_iter().flatten().flatten()
}

/// Why a container of the Pod has failed, or can never start.
fn container_failure(status: &PodStatus) -> Option<String> {
    for container in containers(status) {
        let Some(state) = &container.state else {
            continue;
        };
        if let Some(waiting) = &state.waiting
            && FATAL_REASONS.contains(&waiting.reason.as_deref().unwrap_or_default())
        {
            return explanation(&waiting.reason, &waiting.message);
        }
        // The Pod's own reason, such as an eviction, says more than the exit code that it caused.
        // A sandbox outlives its services.
        if let Some(ended) = &state.terminated
            && service_of(container).is_none()
            && ended.exit_code != 0
            && status.reason.is_none()
        {
            return Some(explanation(&ended.reason, &ended.message).unwrap_or_default());
        }
    }
    None
}

fn why_unscheduled(status: &PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let unmet = conditions.find(|one| one.type_ == "PodScheduled" && one.status == "False")?;
    explanation(&unmet.reason, &unmet.message)
}

pub fn phase(pod: &Pod) -> PodPhase {
    let Some(status) = &pod.status else {
        return PodPhase::Pending(None);
    };
    if let Some(why) = container_failure(status) {
        return PodPhase::Failed(why);
    }
    match api_phase(pod) {
        _ if is_terminating(pod) => PodPhase::Failed("its Pod was deleted".into()),
        Some("Succeeded") => PodPhase::Succeeded,
        Some("Failed") => PodPhase::Failed(
            explanation(&status.reason, &status.message).unwrap_or("its Pod failed".into()),
        ),
        _ if running_since(pod).is_some() => PodPhase::Running,
        _ => PodPhase::Pending(why_unscheduled(status)),
    }
}

/// Whether the kubelet has put off a pull for its own rate limit, as it does on a new node.
pub fn is_pull_throttled(pod: &Pod) -> bool {
    let failure = pod.status.as_ref().and_then(container_failure);
    failure.is_some_and(|why| why.contains("pull QPS exceeded"))
}

/// Whether every init container has done its work.
pub fn is_initialized(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
    conditions.any(|it| it.type_ == "Initialized" && it.status == "True")
}

/// What the container of this name left as its termination message.
pub fn message_of<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    let container = containers(pod.status.as_ref()?).find(|container| container.name == name)?;
    let ended = container.state.as_ref()?.terminated.as_ref()?;
    ended.message.as_deref()
}

/// How the container of this name failed, if it has.
pub fn failure_of(pod: &Pod, name: &str) -> Option<Termination> {
    let container = containers(pod.status.as_ref()?).find(|container| container.name == name)?;
    let ended = container.state.as_ref()?.terminated.as_ref()?;
    (ended.exit_code != 0).then(|| Termination {
        exit_code: ended.exit_code,
        message: ended.message.clone().unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deleted_at(time: &str) -> Pod {
        let pod = format!(
            r#"{{"metadata": {{"deletionTimestamp": "{time}"}}, "spec": {{"nodeName": "lost"}}}}"#
        );
        serde_json::from_str(&pod).unwrap()
    }

    #[test]
    fn a_pod_that_outstays_its_deletion_names_its_node() {
        let recent = deleted_at(&Timestamp::now().to_string());
        assert_eq!(state(Some(&recent)), State::Starting);
        let stuck = state(Some(&deleted_at("2020-01-01T00:00:00Z")));
        assert!(
            matches!(&stuck, State::Unknown(why) if why.contains("lost")),
            "{stuck:?}"
        );
    }
}
