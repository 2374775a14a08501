//! What differs between the engines that speak Docker's API.

use bollard::models::{SystemInfo, SystemVersion};

use crate::config::Cpus;

/// The runtimes under which a container's system calls go to the host's kernel.
const NATIVE_RUNTIMES: [&str; 4] = ["runc", "crun", "io.containerd.runc.v2", "nvidia"];

pub struct Capabilities {
    /// The host's processors. The engine refuses a limit above this.
    pub cpus: Cpus,
    pub is_podman: bool,
    /// As `uname -r` prints it on the engine's host.
    pub kernel: String,
    /// The profile's limits that the engine accepts and drops, as rootless Docker does on cgroup v1.
    pub ignored_limits: Vec<&'static str>,
    /// On the engine's host.
    pub data_root: Option<String>,
    default_runtime: String,
}

impl Capabilities {
    pub fn new(info: SystemInfo, version: &SystemVersion) -> Self {
        let limits = [
            ("cpus", info.cpu_cfs_quota),
            ("memory", info.memory_limit),
            ("pids", info.pids_limit),
        ];
        let mut components = version.components.iter().flatten();
        Self {
            cpus: Cpus::whole(info.ncpu.unwrap_or(1).clamp(1, 4096) as u32),
            is_podman: components.any(|it| it.name.starts_with("Podman")),
            kernel: info.kernel_version.unwrap_or_default(),
            ignored_limits: limits
                .into_iter()
                .filter_map(|(key, holds)| (holds == Some(false)).then_some(key))
                .collect(),
            data_root: info.docker_root_dir,
            default_runtime: info.default_runtime.unwrap_or_else(|| "runc".into()),
        }
    }

    /// Whether it is Ubuntu's snap, whose AppArmor profile fails every hardened container's first exec.
    pub fn is_snap(&self) -> bool {
        (self.data_root.as_ref()).is_some_and(|it| it.starts_with("/var/snap/"))
    }

    /// Whether a container with this `runtime` setting is known to use the host's kernel.
    pub fn uses_host_kernel(&self, runtime: Option<&str>) -> bool {
        NATIVE_RUNTIMES.contains(&runtime.unwrap_or(&self.default_runtime))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_snap_is_known_by_its_folder() {
        let is_snap = |root: &str| {
            let info = SystemInfo {
                docker_root_dir: Some(root.into()),
                ..Default::default()
            };
            Capabilities::new(info, &SystemVersion::default()).is_snap()
        };
        assert!(is_snap("/var/snap/docker/common/var-lib-docker"));
        assert!(!is_snap("/var/lib/docker"));
    }

    #[test]
    fn a_profile_without_a_runtime_has_the_engines_default() {
        let with_default = |runtime: &str| {
            let info = SystemInfo {
                default_runtime: Some(runtime.into()),
                ..Default::default()
            };
            Capabilities::new(info, &SystemVersion::default())
        };
        assert!(with_default("runc").uses_host_kernel(None));
        assert!(!with_default("runc").uses_host_kernel(Some("runsc")));
        assert!(!with_default("runsc").uses_host_kernel(None));
        assert!(with_default("runsc").uses_host_kernel(Some("crun")));
    }
}
