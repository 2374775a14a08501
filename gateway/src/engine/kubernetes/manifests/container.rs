//! The containers of the gateway's Pods, and what each mounts.

use std::collections::BTreeMap;

use arq_wire::GUEST_PATH;
use arq_wire::pod::{
    EXPECTED_IMAGE_VOLUMES, FILES, ImageFacts, RUNTIME_DIR, SERVICE_VARIABLES, SOURCES, VOLUMES,
};
use arq_wire::tls::{GATEWAY_KEY, KEYS_VOLUME, PublicKey};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, EnvVar, Pod, ResourceRequirements,
    SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::engine::machine::EtcFile;
use crate::engine::{ContainerSpec, WORKSPACE};

/// The name of the container that sessions run in.
pub const SANDBOX: &str = "sandbox";
/// The name of the container that checks the [`ImageFacts`] and fills new volumes.
pub const INIT_VOLUMES: &str = "furnish";
/// The name of the volume that holds the guest and the amended user files.
pub const RUNTIME_VOLUME: &str = "kit";

/// The name of the volume that holds the other files for /etc.
pub const ETC_VOLUME: &str = "etc";

/// Escapes `text`, as the kubelet expands `$(NAME)` in commands and variables.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar {
        name: name.into(),
        value: Some(literal(value)),
        value_from: None,
    }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        ..VolumeMount::default()
    }
}

pub fn mount_part(volume: &str, sub_path: &str, path: &str) -> VolumeMount {
    VolumeMount {
        sub_path: Some(sub_path.into()),
        ..mount(volume, path)
    }
}

pub fn read_only(mount: VolumeMount) -> VolumeMount {
    VolumeMount {
        read_only: Some(true),
        ..mount
    }
}

pub fn empty_dir(name: &str, source: EmptyDirVolumeSource) -> Volume {
    Volume {
        name: name.into(),
        empty_dir: Some(source),
        ..Volume::default()
    }
}

/// The name of the volume that a fork copies into the volume `name`.
pub fn source_volume(name: &str) -> String {
    format!("source-{name}")
}

/// These limits, with `request_percent` of them as the requests.
pub fn resources(millicpus: u32, memory: u64, request_percent: u32) -> ResourceRequirements {
    let share = |percent: u32| {
        let millicpus = (u64::from(millicpus) * u64::from(percent)).div_ceil(100);
        let memory = u128::from(memory) * u128::from(percent) / 100;
        BTreeMap::from([
            ("cpu".into(), Quantity(format!("{millicpus}m"))),
            ("memory".into(), Quantity(memory.to_string())),
        ])
    };
    ResourceRequirements {
        limits: Some(share(100)),
        requests: Some(share(request_percent)),
        claims: None,
    }
}

/// Enough for the guest alone.
pub fn small(request_percent: u32) -> ResourceRequirements {
    resources(100, 128 << 20, request_percent)
}

/// What the `restricted` Pod Security level asks of a container.
fn restricted() -> SecurityContext {
    SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities {
            drop: Some(vec!["ALL".into()]),
            add: None,
        }),
        read_only_root_filesystem: Some(true),
        ..SecurityContext::default()
    }
}

pub fn container(name: &str, image: &str, command: &[&str], mounts: Vec<VolumeMount>) -> Container {
    Container {
        name: name.into(),
        image: Some(image.into()),
        command: Some(command.iter().map(|word| literal(word)).collect()),
        working_dir: Some("/".into()),
        volume_mounts: Some(mounts),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        security_context: Some(restricted()),
        ..Container::default()
    }
}

/// Copies the guest out of the gateway's image, and fails if it does not have `hash`.
pub fn install_guest(gateway_image: &str, hash: Option<&str>) -> Container {
    let mut command = vec!["arq-gateway", "guest", GUEST_PATH];
    command.extend(hash);
    let mounts = vec![mount(RUNTIME_VOLUME, RUNTIME_DIR)];
    container("guest", gateway_image, &command, mounts)
}

/// Fills new volumes: those named in `sources` from another sandbox's, and the rest from the image.
pub fn init_volumes(spec: &ContainerSpec, facts: &ImageFacts, sources: &[&str]) -> Container {
    let mut mounts = vec![mount(RUNTIME_VOLUME, RUNTIME_DIR)];
    for name in ["workspace", "home", "tmp"] {
        mounts.push(mount(name, &format!("{VOLUMES}/{name}")));
    }
    for name in sources {
        let source = mount(&source_volume(name), &format!("{SOURCES}/{name}"));
        mounts.push(read_only(source));
    }
    let run_as = spec.run_as.as_deref().unwrap_or_default();
    let identity = facts.identity.to_string();
    let command = [GUEST_PATH, "furnish", run_as, &identity];
    let expected = variable(EXPECTED_IMAGE_VOLUMES, &facts.volume_list());
    Container {
        env: Some(vec![expected]),
        ..container(INIT_VOLUMES, &spec.image, &command, mounts)
    }
}

/// Has the container of [`init_volumes`] make a key for the guest, which is to admit `gateway`.
pub fn ask_for_key(init: &mut Container, gateway: &PublicKey) {
    let keys = mount(KEYS_VOLUME, &format!("{VOLUMES}/{KEYS_VOLUME}"));
    init.volume_mounts.get_or_insert_default().push(keys);
    let gateway = variable(GATEWAY_KEY, &gateway.to_string());
    init.env.get_or_insert_default().push(gateway);
}

/// Says which user `image` runs as, in a Pod that names none.
pub fn report_user(image: &str) -> Container {
    let mounts = vec![read_only(mount(RUNTIME_VOLUME, RUNTIME_DIR))];
    container("user", image, &[GUEST_PATH, "report-user"], mounts)
}

/// Runs the guest in `image`, with none of a user's files.
pub fn guest(image: &str) -> Container {
    let mounts = vec![read_only(mount(RUNTIME_VOLUME, RUNTIME_DIR))];
    container(SANDBOX, image, &[GUEST_PATH, "init"], mounts)
}

/// Runs the guest in the sandbox's image, with its files.
pub fn sandbox(spec: &ContainerSpec, facts: &ImageFacts, etc_files: &[EtcFile]) -> Container {
    let mut container = guest(&spec.image);
    let home = facts.identity.home.as_str();

    let mounts = container.volume_mounts.get_or_insert_default();
    mounts.push(mount_part("workspace", FILES, WORKSPACE));
    mounts.push(mount_part("tmp", FILES, "/tmp"));
    if home != WORKSPACE {
        mounts.push(mount_part("home", FILES, home));
    }
    for file in ["passwd", "group"] {
        let amended = mount_part(RUNTIME_VOLUME, file, &format!("/etc/{file}"));
        mounts.push(read_only(amended));
    }
    for file in etc_files {
        mounts.push(read_only(mount_part(ETC_VOLUME, file.name, file.target)));
    }
    mounts.push(mount("shm", "/dev/shm"));
    // containerd covers each `VOLUME` with a throw-away folder, unless a mount has its exact path.
    for path in &facts.volumes {
        if let Some((volume, folder)) = facts.identity.locate(path) {
            mounts.push(mount_part(volume, &format!("{FILES}/{folder}"), path));
        }
    }

    let mut variables = Vec::from(SERVICE_VARIABLES.map(|name| variable(name, "")));
    variables.extend(spec.exports().map(|(name, value)| variable(name, value)));
    variables.push(variable("HOME", home));
    container.env = Some(variables);
    container.security_context = Some(SecurityContext {
        read_only_root_filesystem: Some(spec.read_only),
        ..restricted()
    });
    container
}

/// Where a sandbox's Pod has its home, unless that is the workspace.
pub fn home_of(pod: &Pod) -> Option<&str> {
    let mounts = pod
        .spec
        .as_ref()?
        .containers
        .first()?
        .volume_mounts
        .as_ref()?;
    let home = mounts.iter().find(|mount| mount.name == "home")?;
    Some(&home.mount_path)
}

/// Whether a sandbox's Pod mounts its claims at the image's `VOLUME`s. Release 0.1.0's do not.
pub fn keeps_image_volumes(pod: &Pod) -> bool {
    (pod.spec.iter())
        .flat_map(|spec| spec.init_containers.iter().flatten())
        .flat_map(|container| container.env.iter().flatten())
        .any(|variable| variable.name == EXPECTED_IMAGE_VOLUMES)
}
