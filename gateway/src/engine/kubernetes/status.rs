//! Reads what the cluster says of a Pod, free of I/O.

use serde_json::Value;

use super::cluster::Object;
use crate::engine::State;
use crate::engine::labels::Labels;

/// Reasons for waiting that only a change to the Pod, or a long back-off, would end.
const FATAL_REASONS: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
];

const STUCK_SECONDS: i64 = 60;

#[derive(Debug, PartialEq)]
pub enum PodPhase {
    /// With the cluster's reason, if it gives one.
    Pending(Option<String>),
    Running,
    Succeeded,
    Failed(String),
}

pub fn name(object: &Object) -> &str {
    object.metadata.name.as_deref().unwrap_or_default()
}

/// Its labels and its annotations.
pub fn labels(object: &Object) -> Labels {
    let both = [&object.metadata.annotations, &object.metadata.labels];
    both.into_iter().flatten().flat_map(Clone::clone).collect()
}

pub fn is_terminating(object: &Object) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

/// Deleting it by force could leave two Pods writing to one volume.
fn is_stuck(pod: &Object) -> bool {
    let due = pod
        .metadata
        .deletion_timestamp
        .as_ref()
        .map(|due| due.0.as_second());
    due.is_some_and(|due| jiff::Timestamp::now().as_second() - due > STUCK_SECONDS)
}

pub fn running_since(pod: &Object) -> Option<jiff::Timestamp> {
    let status = &pod.data["status"];
    let since = status["containerStatuses"][0]["state"]["running"]["startedAt"].as_str();
    since
        .filter(|_| status["phase"] == "Running" && !is_terminating(pod))?
        .parse()
        .ok()
}

pub fn state(pod: Option<&Object>) -> State {
    match pod {
        Some(pod) if is_stuck(pod) => State::Unknown(format!(
            "its Pod is still being deleted on the node {}; have the operator look at that node",
            pod.data["spec"]["nodeName"]
        )),
        Some(pod) if is_terminating(pod) => State::Starting,
        Some(pod) if running_since(pod).is_some() => State::Running,
        // Whoever waited for it has gone, so the next login makes another.
        Some(pod) if pod.data["status"]["phase"] == "Pending" => State::Broken,
        _ => State::Stopped,
    }
}

/// The reason and message of a condition, a container's state or an event.
pub fn words(metadata: &Value) -> Option<String> {
    let parts = ["reason", "message"].map(|key| metadata[key].as_str().map(str::trim));
    let parts: Vec<_> = parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

pub fn phase(pod: &Object) -> PodPhase {
    let status = &pod.data["status"];
    let all = |key: &str| status[key].as_array().into_iter().flatten();
    for container in all("initContainerStatuses").chain(all("containerStatuses")) {
        let (waiting, ended) = (
            &container["state"]["waiting"],
            &container["state"]["terminated"],
        );
        if FATAL_REASONS
            .iter()
            .any(|reason| waiting["reason"] == *reason)
        {
            return PodPhase::Failed(words(waiting).unwrap_or_default());
        }
        if ended["exitCode"].as_i64().is_some_and(|code| code != 0) && status["reason"].is_null() {
            return PodPhase::Failed(words(ended).unwrap_or_default());
        }
    }
    match status["phase"].as_str() {
        _ if is_terminating(pod) => PodPhase::Failed("its Pod was deleted".into()),
        Some("Succeeded") => PodPhase::Succeeded,
        Some("Failed") => PodPhase::Failed(words(status).unwrap_or("its Pod failed".into())),
        _ if running_since(pod).is_some() => PodPhase::Running,
        _ => {
            let unplaced = |condition: &&Value| {
                condition["type"] == "PodScheduled" && condition["status"] == "False"
            };
            PodPhase::Pending(all("conditions").find(unplaced).and_then(words))
        }
    }
}

/// How a container ended.
pub struct Termination {
    pub exit_code: i64,
    /// The contents of its `terminationMessagePath`, or else the end of its log.
    pub message: String,
}

/// How the container of this name failed, if it has.
pub fn failure_of(pod: &Object, name: &str) -> Option<Termination> {
    let all = |key: &str| pod.data["status"][key].as_array().into_iter().flatten();
    let container = all("initContainerStatuses")
        .chain(all("containerStatuses"))
        .find(|container| container["name"] == name)?;
    let ended = &container["state"]["terminated"];
    Some(Termination {
        exit_code: ended["exitCode"].as_i64().filter(|code| *code != 0)?,
        message: ended["message"].as_str().unwrap_or_default().to_owned(),
    })
}

/// Whether its last container has begun.
pub fn has_begun(pod: &Object) -> bool {
    pod.data["status"]["phase"] == "Running"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_outstays_its_deletion_names_its_node() {
        let deleted = |at: String| {
            let pod = serde_json::json!({ "metadata": { "deletionTimestamp": at }, "spec": { "nodeName": "lost" } });
            state(Some(&serde_json::from_value(pod).unwrap()))
        };
        assert_eq!(deleted(jiff::Timestamp::now().to_string()), State::Starting);
        let stuck = deleted("2020-01-01T00:00:00Z".into());
        assert!(
            matches!(&stuck, State::Unknown(why) if why.contains("lost")),
            "{stuck:?}"
        );
    }
}
