//! The fields of the manifests that keep a sandbox in.

use std::collections::BTreeSet;

use arq_wire::pod::{Identity, ImageFacts};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};

use super::canary::{CANARY, CanarySize, canary};
use super::pod::{Claims, PodManifests, PodParams, Task};
use crate::config::{Cpus, EngineSettings, Size};
use crate::engine::kubernetes::status;
use crate::engine::{ContainerSpec, SandboxMeta};
use crate::model::names::{ResourceName, SandboxId};

fn manifests() -> PodManifests {
    let tolerations = "tolerations = [{ key = 'pool', toleration_seconds = 7 }]";
    PodManifests {
        settings: toml::from_str::<EngineSettings>(tolerations).unwrap(),
        instance: "test".parse().unwrap(),
        gateway_image: "gateway:2".into(),
        own_guest: Some("hash"),
    }
}

fn facts() -> ImageFacts {
    ImageFacts::from("33:34:/home/me".parse::<Identity>().unwrap())
}

fn claims(prefix: &str) -> Claims {
    Claims {
        workspace: Some(format!("{prefix}-workspace")),
        home: Some(format!("{prefix}-home")),
    }
}

fn copy() -> Task {
    Task::Copy {
        source: claims("source"),
        beside: Some(SandboxId::random()),
    }
}

fn pod(task: Task, facts: &ImageFacts) -> Pod {
    let sandbox = SandboxMeta {
        id: SandboxId::random(),
        owner: Some("alice".parse().unwrap()),
        name: "dev.a".parse().unwrap(),
        ephemeral: false,
        cpus: None,
        memory: None,
        recipe: Default::default(),
    };
    let spec = ContainerSpec {
        image: "image".parse().unwrap(),
        guest: "hash",
        run_as: None,
        cpus: Cpus::whole(2),
        memory: Size(1 << 30),
        pids: None,
        read_only: true,
        network: ResourceName::none(),
        runtime: Some("gvisor".parse().unwrap()),
        shared_home: false,
        mounts: Vec::new(),
        doors: Vec::new(),
        without_resolver: false,
        tools: None,
        services: Vec::new(),
        writable_sources: Vec::new(),
        disk: None,
    };
    let params = PodParams {
        name: "pod".into(),
        sandbox: &sandbox,
        spec: &spec,
        claims: claims("own"),
        task,
        services: Vec::new(),
        forbidden: None,
    };
    manifests().pod(&params, facts)
}

fn serve() -> Task {
    Task::Serve {
        gateway_key: "a2V5".parse().ok(),
    }
}

/// A Pod of each kind that runs.
fn every_pod() -> Vec<Pod> {
    let mut pods = Vec::from([serve(), copy(), Task::ProbeImage].map(|it| pod(it, &facts())));
    for size in [CanarySize::RequestsNothing, CanarySize::AsTheSandbox] {
        pods.push(canary(&manifests(), "canary", &pods[0], size));
    }
    pods
}

fn spec(pod: &Pod) -> &PodSpec {
    pod.spec.as_ref().unwrap()
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    let init = spec(pod).init_containers.iter().flatten();
    init.chain(&spec(pod).containers)
}

/// The main container's mounts, each as `VOLUME/SUB_PATH PATH rw|ro`.
fn mounts(pod: &Pod) -> Vec<String> {
    let mounts = spec(pod).containers[0].volume_mounts.iter().flatten();
    let shown = mounts.map(|mount| {
        let part = mount.sub_path.as_deref().unwrap_or_default();
        let mode = if mount.read_only == Some(true) {
            "ro"
        } else {
            "rw"
        };
        format!("{}/{part} {} {mode}", mount.name, mount.mount_path)
    });
    shown.collect()
}

#[test]
fn every_container_is_unprivileged_and_bounded() {
    let expected = r#"{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true}"#;
    for container in every_pod().iter().flat_map(containers) {
        let security = serde_json::to_string(&container.security_context).unwrap();
        assert_eq!(security, expected, "{}", container.name);
        let limits = container.resources.clone().unwrap().limits.unwrap();
        assert!(limits.contains_key("cpu") && limits.contains_key("memory"));
    }
}

#[test]
fn every_pod_is_restricted_and_under_the_policy_and_the_runtime() {
    for pod in every_pod() {
        let spec = spec(&pod);
        let security = spec.security_context.clone().unwrap();
        assert_eq!(security.run_as_non_root, Some(true));
        assert_eq!(security.seccomp_profile.unwrap().type_, "RuntimeDefault");
        assert_eq!(spec.automount_service_account_token, Some(false));
        assert_eq!(spec.enable_service_links, Some(false));
        assert_eq!(spec.dns_policy.as_deref(), Some("None"));
        assert_eq!([spec.host_network, spec.host_pid, spec.host_ipc], [None; 3]);
        assert_eq!(spec.runtime_class_name.as_deref(), Some("gvisor"));
        let toleration = &spec.tolerations.as_ref().unwrap()[0];
        assert_eq!(toleration.toleration_seconds, Some(7));
        // The shipped NetworkPolicy selects by this label.
        let labels = pod.metadata.labels.as_ref().unwrap();
        assert!(labels.contains_key("arq.role"));
        for volume in spec.volumes.iter().flatten() {
            let is_own = volume.empty_dir.is_some() || volume.downward_api.is_some();
            assert!(is_own || volume.persistent_volume_claim.is_some());
        }
    }
}

#[test]
fn claims_get_the_users_group_and_only_when_their_root_has_another() {
    for task in [serve(), copy()] {
        let security = pod(task, &facts()).spec.unwrap().security_context.unwrap();
        let ids = [
            security.run_as_user,
            security.run_as_group,
            security.fs_group,
        ];
        assert_eq!(ids, [33, 34, 34].map(Some));
        assert_eq!(security.fs_group_change_policy.unwrap(), "OnRootMismatch");
    }
}

#[test]
fn a_sandbox_cannot_change_its_guest_and_has_each_image_volume_in_its_claims() {
    let mut facts = facts();
    facts.volumes = BTreeSet::from(["/workspace/a/b", "/home/me/.m2"].map(String::from));
    let expected = [
        "kit/ /.arq ro",
        "workspace/files /workspace rw",
        "tmp/files /tmp rw",
        "home/files /home/me rw",
        "kit/passwd /etc/passwd ro",
        "kit/group /etc/group ro",
        "etc/login-path /etc/profile.d/00-arq.sh ro",
        "etc/ssh-settings /etc/ssh/ssh_config.d/00-arq.conf ro",
        "shm/ /dev/shm rw",
        "home/files/.m2 /home/me/.m2 rw",
        "workspace/files/a/b /workspace/a/b rw",
    ];
    assert_eq!(mounts(&pod(serve(), &facts)), expected);
}

#[test]
fn a_fork_cannot_write_to_its_source() {
    let mut mounts = mounts(&pod(copy(), &facts()));
    mounts.retain(|mount| mount.starts_with("source-"));
    let expected = [
        "source-workspace/ /.arq-sources/workspace ro",
        "source-home/ /.arq-sources/home ro",
    ];
    assert_eq!(mounts, expected);
}

#[test]
fn a_probe_of_the_image_mounts_no_claim_even_if_given_some() {
    assert_eq!(
        status::claim_names(&pod(Task::ProbeImage, &facts())),
        [""; 0]
    );
}

#[test]
fn a_canary_has_the_sandboxs_node_labels_and_guest_and_none_of_its_files() {
    let mut sandbox = pod(serve(), &facts());
    sandbox.spec.as_mut().unwrap().node_name = Some("node".into());
    let upgraded = PodManifests {
        gateway_image: "gateway:3".into(),
        ..manifests()
    };
    let canary = canary(&upgraded, "canary", &sandbox, CanarySize::RequestsNothing);
    assert_eq!(status::node(&canary), Some("node"));
    assert_eq!(status::claim_names(&canary), [""; 0]);
    assert!(containers(&canary).all(|it| it.image.as_deref() == Some("gateway:2")));

    let mut expected = sandbox.metadata.labels.unwrap();
    expected.remove("arq.id");
    expected.insert(CANARY.into(), "true".into());
    assert_eq!(canary.metadata.labels, Some(expected));
}

#[test]
fn the_kubelet_expands_nothing_in_an_images_home() {
    let mut facts = facts();
    facts.identity.home = "/home/$(X)".into();
    let pod = pod(serve(), &facts);
    let init = containers(&pod).nth(1).unwrap();
    assert_eq!(init.command.as_ref().unwrap()[3], "33:34:/home/$$(X)");
    let home = spec(&pod).containers[0].env.iter().flatten().last();
    assert_eq!(home.unwrap().value.as_deref(), Some("/home/$$(X)"));
}
