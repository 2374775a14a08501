//! Describes a sandbox's hardened container to the engine, free of I/O.

use std::collections::HashMap;
use std::path::Path;

use arq_wire::account::Account;
use arq_wire::machine::{NAME_SERVER, NO_USER_NAMESPACES};
use arq_wire::tools::HAS_TOOLS;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount};

use super::capabilities::Capabilities;
use super::mounts::{self, Seed};
use super::params::{ContainerParams, NestedMounts};
use super::resolver;
use crate::config::Mode;
use crate::engine::labels::{Naming, SPEC_HASH, role};
use crate::engine::{ContainerSpec, HostMount, machine};

/// The options of the empty tmpfs that hides a folder.
const HIDDEN: &str = "ro,mode=0555,size=4k";
/// What package managers need to act as root, for a profile that asks for root and a writable root.
const PACKAGE_MANAGER_CAPABILITIES: [&str; 5] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"];
/// A sandbox may have one pseudo-terminal for this many of its `pids`, and at least [`MIN_PTYS`].
/// With the default limits, all of one user's sandboxes then hold under half of the host's.
const PIDS_PER_PTY: u32 = 16;
const MIN_PTYS: u32 = 64;

/// Switches off an image's `HEALTHCHECK`, which would run the image's programs.
pub fn no_health_check() -> HealthConfig {
    HealthConfig {
        test: Some(vec!["NONE".into()]),
        ..Default::default()
    }
}

/// `runtime_dir` is the path of the guest's volume on the engine's host.
pub fn describe(
    params: &ContainerParams<'_>,
    nested: NestedMounts,
    host_mounts: &[HostMount],
    runtime_dir: &str,
    capabilities: &Capabilities,
) -> ContainerCreateBody {
    let ContainerParams { sandbox, spec, .. } = params;
    let Account { uid, gid, home, .. } = &params.account;
    let (mut mounts, tmpfs) = file_systems(params, nested, host_mounts, runtime_dir);
    let mut guest = arq_wire::GUEST_PATH.to_owned();
    let mut user = format!("{uid}:{gid}");
    let mut arguments = vec!["init".to_owned()];
    if params.has_resolver {
        guest = resolver::unknowable_path();
        user = "0:0".into();
        arguments.extend([uid.to_string(), gid.to_string()]);
        let source = format!("{runtime_dir}/guest");
        mounts.push(mounts::bind(source, guest.clone(), Mode::Ro));
    }
    let added: &[&str] = match uid {
        0 if !spec.read_only => &PACKAGE_MANAGER_CAPABILITIES,
        _ if params.has_resolver => &resolver::CAPABILITIES,
        _ => &[],
    };
    let hostname = machine::hostname(sandbox);
    // A runtime with a kernel of its own has terminals of its own, and could not use the host's.
    if capabilities.uses_host_kernel(spec.runtime.as_deref()) {
        let limit = spec.pids.unwrap_or_default() / PIDS_PER_PTY;
        mounts.push(mounts::devpts(limit.max(MIN_PTYS)));
    }
    let mut labels = params.names.labels(sandbox, role::SANDBOX);
    labels.insert(SPEC_HASH.into(), spec.digest());
    let exports = spec
        .exports()
        .map(|(name, value)| format!("{name}={value}"));
    let mut variables: Vec<String> = exports.chain([format!("HOME={home}")]).collect();
    variables.extend(spec.tools.as_ref().map(|_| format!("{HAS_TOOLS}=1")));
    variables.extend((capabilities.is_podman).then(|| format!("{NO_USER_NAMESPACES}=1")));
    ContainerCreateBody {
        image: Some(spec.image.to_string()),
        entrypoint: Some(vec![guest]),
        cmd: Some(arguments),
        hostname: Some(hostname.clone()),
        user: Some(user),
        env: Some(variables),
        working_dir: Some("/".into()),
        stop_signal: Some("SIGTERM".into()),
        healthcheck: Some(no_health_check()),
        labels: Some(labels),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            tmpfs: Some(tmpfs),
            network_mode: Some(spec.network.to_string()),
            cap_add: Some(added.iter().map(ToString::to_string).collect()),
            // The engine lists a container's name only for an interface of its own.
            extra_hosts: (spec.is_offline()).then(|| vec![format!("{hostname}:127.0.0.1")]),
            dns: params.has_resolver.then(|| vec![NAME_SERVER.to_string()]),
            dns_search: params.has_resolver.then(|| vec![".".into()]),
            sysctls: ipv6_loopback(spec),
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".into()),
                config: None,
            }),
            ..hardened(spec, capabilities)
        }),
        ..Default::default()
    }
}

/// The limits and the hardening that a sandbox and its services have alike.
pub fn hardened(spec: &ContainerSpec, capabilities: &Capabilities) -> HostConfig {
    let memory = i64::try_from(spec.memory.0).ok();
    HostConfig {
        readonly_rootfs: Some(spec.read_only),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        ipc_mode: Some("private".into()),
        shm_size: i64::try_from(spec.tmpfs_bytes()).ok(),
        nano_cpus: Some(i64::from(spec.cpus.min(capabilities.cpus).thousandths()) * 1_000_000),
        memory,
        memory_swap: memory,
        pids_limit: spec.pids.map(i64::from),
        init: Some(false),
        runtime: spec.runtime.as_ref().map(ToString::to_string),
        ..Default::default()
    }
}

/// The container's mounts, and the options of each tmpfs by its path.
fn file_systems(
    params: &ContainerParams<'_>,
    nested: NestedMounts,
    host_mounts: &[HostMount],
    runtime_dir: &str,
) -> (Vec<Mount>, HashMap<String, String>) {
    let mut mounts = vec![Mount {
        read_only: Some(true),
        ..params.runtime_mount()
    }];
    mounts.extend(params.base_mounts(Seed::Nothing));
    mounts.extend(nested.mounts);
    mounts.extend_from_slice(params.tools);
    for file in params.etc_files() {
        let source = format!("{runtime_dir}/{}", file.name);
        mounts.push(mounts::bind(source, file.target.into(), Mode::Ro));
    }
    let mut tmpfs = HashMap::new();
    let Account { uid, gid, home, .. } = &params.account;
    let targets = host_mounts.iter().map(|mount| &mount.target);
    // A file that is left in /tmp from the last start could stand in the way of such a mount.
    if targets.chain([home]).any(|it| it.starts_with("/tmp/")) {
        let size = params.spec.tmpfs_bytes();
        let options = format!("rw,exec,nosuid,nodev,mode=1777,uid={uid},gid={gid},size={size}");
        tmpfs.insert("/tmp".to_owned(), options);
    } else if home != "/tmp" {
        let source = format!("{runtime_dir}/tmp");
        mounts.push(mounts::bind(source, "/tmp".into(), Mode::Rw));
    }
    tmpfs.extend(nested.hidden.into_iter().map(|path| (path, HIDDEN.into())));
    // A profile's mount takes the place of any of ours at the same path.
    for wanted in host_mounts {
        let target = wanted.target.clone();
        mounts.retain(|mount| mount.target.as_ref() != Some(&target));
        tmpfs.remove(&target);
        match &wanted.source {
            Some(source) => mounts.push(mounts::bind(source.clone(), target, wanted.mode)),
            None => {
                tmpfs.insert(target, HIDDEN.into());
            }
        }
    }
    (mounts, tmpfs)
}

/// The sysctl that switches `::1` on, which older engines leave off though some servers listen on
/// nothing else. A kernel without IPv6 would refuse it.
fn ipv6_loopback(spec: &ContainerSpec) -> Option<HashMap<String, String>> {
    let wanted = spec.is_offline() && Path::new("/proc/sys/net/ipv6").exists();
    wanted.then(|| HashMap::from([("net.ipv6.conf.all.disable_ipv6".into(), "0".into())]))
}
