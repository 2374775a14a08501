//! The `[engine]` table, and what each kind of engine cannot give a profile.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::error::ValidationError;
use super::profile::{Home, Profile};
use super::units::{Period, Size};
use crate::model::names::{ImageName, ResourceName};

const DOCKER_KEYS: [&str; 3] = ["kind", "host", "link"];

/// The profile's keys that cannot hold on Kubernetes, with what to do instead.
const NOT_IN_A_POD: [(&str, &str); 5] = [
    ("container", "use `image`"),
    (
        "dockerfile",
        "build and push the image, and name it in `image`",
    ),
    ("mounts", "bring files in with `skeleton`, git or scp"),
    ("network", "allow hosts under `egress`"),
    ("pids", "set podPidsLimit on the nodes' kubelets"),
];

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct EngineSettings {
    pub kind: EngineKind,
    pub host: Option<String>,
    pub link: LinkChoice,

    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<ResourceName>,
    pub gateway_image: Option<ImageName>,
    pub storage_class: Option<ResourceName>,
    pub shared_storage_class: Option<ResourceName>,
    pub storage_size: Size,
    pub node_selector: BTreeMap<String, String>,
    pub pod_annotations: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub pull_secrets: Vec<ResourceName>,
    pub request_percent: u32,
    pub start_timeout: Period,
    pub allow_unenforced_network_policy: bool,
}

impl Default for EngineSettings {
    fn default() -> Self {
        Self {
            kind: EngineKind::Docker,
            host: None,
            link: LinkChoice::Auto,
            kubeconfig: None,
            namespace: None,
            gateway_image: None,
            storage_class: None,
            shared_storage_class: None,
            storage_size: Size(10 << 30),
            node_selector: BTreeMap::new(),
            pod_annotations: BTreeMap::new(),
            tolerations: Vec::new(),
            pull_secrets: Vec::new(),
            request_percent: 100,
            start_timeout: Period(Duration::from_secs(120)),
            allow_unenforced_network_policy: false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Docker,
    Kubernetes,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkChoice {
    /// The quickest that each sandbox can have.
    Auto,
    Exec,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    pub key: Option<String>,
    pub operator: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
    pub toleration_seconds: Option<i64>,
}

impl EngineSettings {
    pub(super) fn validate(&self, written: &[&str]) -> Result<(), ValidationError> {
        match self.kind {
            EngineKind::Docker => Self::validate_for_docker(written),
            EngineKind::Kubernetes => self.validate_for_kubernetes(),
        }
    }

    fn validate_for_docker(written: &[&str]) -> Result<(), ValidationError> {
        match written.iter().find(|key| !DOCKER_KEYS.contains(key)) {
            Some(key) => Err(ValidationError::at(
                &[key],
                "applies only with kind = \"kubernetes\"",
            )),
            None => Ok(()),
        }
    }

    fn validate_for_kubernetes(&self) -> Result<(), ValidationError> {
        let is_outside = self.kubeconfig.is_some();
        let rules = [
            (
                "host",
                self.host.is_some(),
                "applies only with kind = \"docker\"; use `kubeconfig`",
            ),
            (
                "pod_annotations",
                (self.pod_annotations.keys()).any(|key| key.starts_with("arq.")),
                "cannot have a key that starts with `arq.`, as those are the gateway's own",
            ),
            (
                "request_percent",
                !(1..=100).contains(&self.request_percent),
                "must be from 1 to 100",
            ),
            (
                "storage_size",
                self.storage_size < Size(1 << 20),
                "must be at least 1MiB; write it with a unit, like \"10GiB\"",
            ),
            (
                "kubeconfig",
                is_outside && self.gateway_image.is_none(),
                "needs `gateway_image`, an image with this version of arq-gateway",
            ),
            (
                "kubeconfig",
                is_outside && !self.allow_unenforced_network_policy,
                "a gateway outside the cluster cannot check that Pods are cut off; run it inside, or set allow_unenforced_network_policy = true",
            ),
        ];
        match rules.into_iter().find(|(_, wrong, _)| *wrong) {
            Some((key, _, message)) => Err(ValidationError::at(&[key], message)),
            None => Ok(()),
        }
    }

    /// Refuses a profile that asks for what this engine cannot give. `written` is its keys.
    pub(super) fn admit(&self, profile: &Profile, written: &[&str]) -> Result<(), ValidationError> {
        match self.kind {
            EngineKind::Docker => Ok(()),
            EngineKind::Kubernetes => self.admit_to_kubernetes(profile, written),
        }
    }

    fn admit_to_kubernetes(
        &self,
        profile: &Profile,
        written: &[&str],
    ) -> Result<(), ValidationError> {
        let by_value = [
            (
                "run_as",
                profile.runs_as_root(),
                "a restricted Pod cannot be root, so name another user",
            ),
            (
                "home",
                profile.home == Home::Shared && self.shared_storage_class.is_none(),
                "name a ReadWriteMany class in `engine.shared_storage_class`",
            ),
        ];
        let by_key = NOT_IN_A_POD.map(|(key, remedy)| (key, written.contains(&key), remedy));
        match by_key
            .into_iter()
            .chain(by_value)
            .find(|(_, wrong, _)| *wrong)
        {
            Some((key, _, remedy)) => Err(ValidationError::at(
                &[key],
                format!("cannot hold on Kubernetes; {remedy}"),
            )),
            None => Ok(()),
        }
    }

    /// Whether the two admit the same profiles.
    pub fn admits_like(&self, other: &Self) -> bool {
        (self.kind, self.shared_storage_class.is_some())
            == (other.kind, other.shared_storage_class.is_some())
    }

    /// Takes away the defaults that do not hold on this engine.
    pub(super) fn adapt(&self, profile: &mut Profile) {
        match self.kind {
            EngineKind::Docker => {}
            EngineKind::Kubernetes => profile.pids = None,
        }
    }
}
