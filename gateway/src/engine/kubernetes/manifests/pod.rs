//! The Pod of a sandbox, and the helper Pods that are made like it.

use arq_wire::pod::{FORBIDDEN_ADDRESS, IMAGE_REPORT, Identity, ImageFacts, VOLUMES};
use arq_wire::tls::PublicKey;
use k8s_openapi::api::core::v1::{
    Affinity, Container, DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource,
    LocalObjectReference, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm,
    ObjectFieldSelector, PersistentVolumeClaimVolumeSource, Pod, PodAffinity, PodAffinityTerm,
    PodDNSConfig, PodSecurityContext, PodSpec, ResourceRequirements, SeccompProfile, Toleration,
    Volume,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ObjectMeta;

use super::container::{self, ETC_VOLUME, RUNTIME_VOLUME, SANDBOX, empty_dir};
use super::metadata::metadata;
use super::services::{self, PodService};
use super::tools;
use crate::config::EngineSettings;
use crate::engine::labels::{ID, Labels, Naming, ROLE, SPEC_HASH, role};
use crate::engine::machine::{self, EtcFile};
use crate::engine::{ContainerSpec, STOP_SECONDS, SandboxMeta};
use crate::model::names::{Instance, SandboxId};

/// The names of a workspace's and a home's claims. A volume without one ends with its Pod.
#[derive(Clone, Default)]
pub struct Claims {
    pub workspace: Option<String>,
    pub home: Option<String>,
}

impl Claims {
    /// Each claim by the name of its volume in the Pod.
    pub fn by_volume(&self) -> [(&'static str, Option<&str>); 2] {
        [
            ("workspace", self.workspace.as_deref()),
            ("home", self.home.as_deref()),
        ]
    }
}

/// What a Pod is for.
pub enum Task {
    /// Runs the sandbox until the Pod is deleted.
    Serve {
        /// With one, the guest takes links on its port.
        gateway_key: Option<PublicKey>,
    },
    /// Copies `source` into the Pod's own claims, and ends.
    Copy {
        source: Claims,
        /// A sandbox whose Pod has `source` mounted, which ties those claims to its node.
        beside: Option<SandboxId>,
    },
    /// Reports the [`ImageFacts`], and ends. It mounts no claim, so that no user has a say in them.
    ProbeImage,
    /// Fails in a way that names the image's `USER`.
    ProbeUser,
}

pub struct PodParams<'a> {
    pub name: String,
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    pub claims: Claims,
    pub task: Task,
    /// The services of `spec`, each with its user.
    pub services: Vec<PodService<'a>>,
    /// An address that must stop answering before the services start, or any command.
    pub forbidden: Option<String>,
}

/// A helper that runs the guest beside claims, each of which it has by its volume's name in
/// [`VOLUMES`].
pub struct FilesPod<'a> {
    pub name: String,
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    pub claims: Claims,
    /// The sandbox's user and group. With another group the kubelet would change every file.
    pub ids: (u32, u32),
    /// Those of a service, in their place.
    pub run_as: Option<(u32, u32)>,
    /// A sandbox whose Pod has the claims mounted.
    pub beside: Option<SandboxId>,
}

/// Ends such a helper if whoever made it has died.
const FILES_DEADLINE_SECONDS: i64 = 24 * 3600;

/// Writes the manifests of one gateway's Pods.
#[derive(Clone)]
pub struct PodManifests {
    pub settings: EngineSettings,
    pub instance: Instance,
    /// The image that brings the guest.
    pub gateway_image: String,
    /// The hash of this build's guest, if `gateway_image` should be this very build.
    pub own_guest: Option<&'static str>,
}

impl Naming for PodManifests {
    fn instance(&self) -> &Instance {
        &self.instance
    }
}

fn claimed(name: &str, claim: &str) -> Volume {
    Volume {
        name: name.into(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: claim.into(),
            read_only: None,
        }),
        ..Volume::default()
    }
}

/// The annotation that holds a file's text.
fn annotation_of(file: &EtcFile) -> String {
    format!("arq.{}", file.name)
}

/// Files that the kubelet writes from the Pod's annotations, which needs no object and no right.
fn from_annotations(files: &[EtcFile]) -> Volume {
    let items = files.iter().map(|file| DownwardAPIVolumeFile {
        path: file.name.into(),
        field_ref: Some(ObjectFieldSelector {
            field_path: format!("metadata.annotations['{}']", annotation_of(file)),
            api_version: None,
        }),
        mode: Some(0o444),
        ..DownwardAPIVolumeFile::default()
    });
    Volume {
        name: ETC_VOLUME.into(),
        downward_api: Some(DownwardAPIVolumeSource {
            items: Some(items.collect()),
            ..DownwardAPIVolumeSource::default()
        }),
        ..Volume::default()
    }
}

/// What the `restricted` Pod Security level asks of a Pod.
fn restricted() -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        seccomp_profile: Some(SeccompProfile {
            type_: "RuntimeDefault".into(),
            localhost_profile: None,
        }),
        ..PodSecurityContext::default()
    }
}

/// Has only the init containers run as the user that the Pod names.
fn leave_user_to_image(pod: &mut PodSpec) {
    let context = pod.security_context.get_or_insert_default();
    let user = context.run_as_user.take();
    context.run_as_group = None;
    for container in pod.init_containers.iter_mut().flatten() {
        container
            .security_context
            .get_or_insert_default()
            .run_as_user = user;
    }
}

/// The nodes on which this build's guest can run.
fn own_platform() -> Option<NodeAffinity> {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        _ => return None,
    };
    let is = |key: &str, value: &str| NodeSelectorRequirement {
        key: key.into(),
        operator: "In".into(),
        values: Some(vec![value.into()]),
    };
    let term = NodeSelectorTerm {
        match_expressions: Some(vec![
            is("kubernetes.io/os", "linux"),
            is("kubernetes.io/arch", arch),
        ]),
        match_fields: None,
    };
    Some(NodeAffinity {
        required_during_scheduling_ignored_during_execution: Some(NodeSelector {
            node_selector_terms: vec![term],
        }),
        preferred_during_scheduling_ignored_during_execution: None,
    })
}

/// The node that runs this sandbox's Pod.
fn node_of(sandbox: &SandboxId) -> PodAffinity {
    let labels = [
        (ID.into(), sandbox.to_string()),
        (ROLE.into(), role::SANDBOX.into()),
    ];
    let term = PodAffinityTerm {
        label_selector: Some(LabelSelector {
            match_labels: Some(labels.into()),
            match_expressions: None,
        }),
        topology_key: "kubernetes.io/hostname".into(),
        ..PodAffinityTerm::default()
    };
    PodAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![term]),
        preferred_during_scheduling_ignored_during_execution: None,
    }
}

fn tolerations(settings: &EngineSettings) -> Vec<Toleration> {
    let configured = settings.tolerations.iter().cloned();
    let converted = configured.map(|toleration| Toleration {
        key: toleration.key,
        operator: toleration.operator,
        value: toleration.value,
        effect: toleration.effect,
        toleration_seconds: toleration.toleration_seconds,
    });
    converted.collect()
}

impl PodManifests {
    /// What all Pods that run have in common: the guest, and no knowledge of the cluster.
    pub(super) fn base(
        &self,
        uid: u32,
        gid: u32,
        mut containers: Vec<Container>,
        resources: &ResourceRequirements,
    ) -> PodSpec {
        containers.insert(
            0,
            container::install_guest(&self.gateway_image, self.own_guest),
        );
        for container in &mut containers {
            container.resources = Some(resources.clone());
        }
        // All but the last are init containers, so that they run in order.
        let main = containers.split_off(containers.len() - 1);
        let pull_secrets = self.settings.pull_secrets.iter();
        let pull_secrets = pull_secrets.map(|name| LocalObjectReference {
            name: name.to_string(),
        });
        PodSpec {
            init_containers: Some(containers),
            containers: main,
            volumes: Some(vec![empty_dir(RUNTIME_VOLUME, Default::default())]),
            restart_policy: Some("Never".into()),
            termination_grace_period_seconds: Some(STOP_SECONDS.into()),
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            // So that a look-up fails at once, and names nothing of the cluster's.
            dns_policy: Some("None".into()),
            dns_config: Some(PodDNSConfig {
                nameservers: Some(vec!["127.0.0.1".into()]),
                ..PodDNSConfig::default()
            }),
            image_pull_secrets: Some(pull_secrets.collect()),
            security_context: Some(PodSecurityContext {
                run_as_user: Some(uid.into()),
                run_as_group: Some(gid.into()),
                fs_group: Some(gid.into()),
                // The default would open every private file to the group, at each start.
                fs_group_change_policy: Some("OnRootMismatch".into()),
                ..restricted()
            }),
            ..PodSpec::default()
        }
    }

    /// Nothing makes an evicted Pod again, so Karpenter is asked to leave it alone.
    fn pod_metadata(&self, name: &str, own: Labels) -> ObjectMeta {
        let mut annotations = Labels::from([("karpenter.sh/do-not-disrupt".into(), "true".into())]);
        annotations.extend(self.settings.pod_annotations.clone());
        annotations.extend(own);
        metadata(name, annotations)
    }

    /// The volumes for /tmp, the workspace and the home.
    fn file_volumes(&self, params: &PodParams<'_>) -> Vec<Volume> {
        let on_disk = EmptyDirVolumeSource {
            medium: None,
            size_limit: Some(Quantity(self.settings.storage_size.0.to_string())),
        };
        let mut volumes = vec![empty_dir("tmp", on_disk.clone())];
        let is_probe = matches!(params.task, Task::ProbeImage);
        for (name, claim) in params.claims.by_volume() {
            volumes.push(match claim.filter(|_| !is_probe) {
                Some(claim) => claimed(name, claim),
                None => empty_dir(name, on_disk.clone()),
            });
        }
        volumes
    }

    /// The Pod for `params`. It fails before it touches a volume if its image differs from `facts`.
    pub fn pod(&self, params: &PodParams<'_>, facts: &ImageFacts) -> Pod {
        let PodParams { sandbox, spec, .. } = params;
        let mut volumes = self.file_volumes(params);
        let mut affinity = Affinity {
            node_affinity: self.own_guest.and(own_platform()),
            ..Affinity::default()
        };
        let mut etc_files = Vec::new();
        let (role, containers) = match &params.task {
            Task::Serve { gateway_key } => {
                let mut init = container::init_volumes(spec, facts, &[]);
                if let Some(key) = gateway_key {
                    container::ask_for_key(&mut init, key);
                }
                if let Some(address) = &params.forbidden {
                    let address = container::variable(FORBIDDEN_ADDRESS, address);
                    init.env.get_or_insert_default().push(address);
                }
                let in_memory = EmptyDirVolumeSource {
                    medium: Some("Memory".into()),
                    size_limit: Some(Quantity(spec.tmpfs_bytes().to_string())),
                };
                etc_files = machine::etc_files(sandbox, spec);
                volumes.extend([empty_dir("shm", in_memory), from_annotations(&etc_files)]);
                let mut main = container::sandbox(spec, facts, &etc_files);
                let tools = tools::add(spec, &mut main);
                (role::SANDBOX, [vec![init], tools, vec![main]].concat())
            }
            Task::Copy { source, beside } => {
                let mut copied = Vec::new();
                for (name, claim) in source.by_volume() {
                    if let Some(claim) = claim {
                        volumes.push(claimed(&container::source_volume(name), claim));
                        copied.push(name);
                    }
                }
                affinity.pod_affinity = beside.as_ref().map(node_of);
                let copy = container::init_volumes(spec, facts, &copied);
                (role::HELPER, vec![copy])
            }
            Task::ProbeImage => {
                let mut probe = container::init_volumes(spec, facts, &[]);
                probe.termination_message_path = Some(IMAGE_REPORT.into());
                (role::HELPER, vec![probe])
            }
            Task::ProbeUser => (role::HELPER, vec![container::report_user(&spec.image)]),
        };

        let Identity { uid, gid, .. } = facts.identity;
        let resources = container::resources(
            spec.cpus.thousandths(),
            spec.memory.0,
            self.settings.request_percent,
        );
        let mut pod = self.base(uid, gid, containers, &resources);
        pod.volumes.get_or_insert_default().extend(volumes);
        self.add_services(&mut pod, params);
        if matches!(params.task, Task::ProbeUser) {
            leave_user_to_image(&mut pod);
        }
        pod.hostname = Some(machine::hostname(sandbox));
        pod.runtime_class_name = spec.runtime.as_ref().map(ToString::to_string);
        pod.node_selector = Some(self.settings.node_selector.clone());
        pod.tolerations = Some(tolerations(&self.settings));
        pod.affinity = Some(affinity);

        let mut labels = self.labels(sandbox, role);
        labels.insert(SPEC_HASH.into(), spec.digest());
        labels.extend(
            etc_files
                .into_iter()
                .map(|it| (annotation_of(&it), it.text)),
        );
        Pod {
            metadata: self.pod_metadata(&params.name, labels),
            spec: Some(pod),
            status: None,
        }
    }

    pub fn files_pod(&self, params: &FilesPod<'_>) -> Pod {
        let mut guest = container::guest(&self.gateway_image);
        let mut volumes = Vec::new();
        for (name, claim) in params.claims.by_volume() {
            if let Some(claim) = claim {
                let mount = container::mount(name, &format!("{VOLUMES}/{name}"));
                guest.volume_mounts.get_or_insert_default().push(mount);
                volumes.push(claimed(name, claim));
            }
        }
        let security = guest.security_context.get_or_insert_default();
        security.run_as_user = params.run_as.map(|(uid, _)| uid.into());
        security.run_as_group = params.run_as.map(|(_, gid)| gid.into());
        let resources =
            container::resources(1000, 256 << 20, self.settings.request_percent.min(10));
        let mut pod = self.base(params.ids.0, params.ids.1, vec![guest], &resources);
        pod.volumes.get_or_insert_default().extend(volumes);
        pod.active_deadline_seconds = Some(FILES_DEADLINE_SECONDS);
        pod.runtime_class_name = params.spec.runtime.as_ref().map(ToString::to_string);
        pod.node_selector = Some(self.settings.node_selector.clone());
        pod.tolerations = Some(tolerations(&self.settings));
        pod.affinity = Some(Affinity {
            node_affinity: self.own_guest.and(own_platform()),
            pod_affinity: params.beside.as_ref().map(node_of),
            ..Affinity::default()
        });
        Pod {
            metadata: self.pod_metadata(&params.name, self.labels(params.sandbox, role::HELPER)),
            spec: Some(pod),
            status: None,
        }
    }

    fn add_services(&self, pod: &mut PodSpec, params: &PodParams<'_>) {
        let percent = self.settings.request_percent;
        let before = pod.init_containers.get_or_insert_default();
        for service in &params.services {
            let confined = |container| service.confine(container, params.spec, percent);
            if matches!(params.task, Task::Copy { .. }) {
                pod.containers.push(confined(service.furnish(true)));
                continue;
            }
            let (server, volumes) = service.server(params.spec);
            before.push(confined(service.furnish(false)));
            pod.containers.push(confined(server));
            pod.volumes.get_or_insert_default().extend(volumes);
        }
        let forbidden = (params.forbidden.iter()).filter(|_| !params.services.is_empty());
        before.extend(forbidden.map(|address| Container {
            resources: Some(container::small(percent)),
            ..services::wait_for_isolation(&self.gateway_image, address)
        }));
    }

    /// A Pod that is never made, with only what admission needs to judge `runtime`.
    pub fn dry_run(&self, runtime: &str) -> Pod {
        let mut container =
            container::container(SANDBOX, &self.gateway_image, &["arq-gateway"], Vec::new());
        container.resources = Some(container::small(100));
        Pod {
            metadata: ObjectMeta {
                name: Some(format!("arq-{}-rehearsal", self.instance)),
                ..ObjectMeta::default()
            },
            spec: Some(PodSpec {
                containers: vec![container],
                runtime_class_name: Some(runtime.into()),
                security_context: Some(restricted()),
                ..PodSpec::default()
            }),
            status: None,
        }
    }
}
