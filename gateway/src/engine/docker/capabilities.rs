//! What differs between the engines that speak Docker's API.

use bollard::models::{SystemInfo, SystemInfoCgroupVersionEnum, SystemVersion};

use crate::config::Cpus;

/// What Podman calls the runtime of every container.
const PODMAN_RUNTIME: &str = "oci";
/// The first that fills a volume from the image before its container has run.
const OLDEST_PODMAN: [u32; 2] = [5, 4];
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
    version: Vec<u32>,
}

impl Capabilities {
    pub fn new(info: SystemInfo, version: &SystemVersion) -> Self {
        let limits = [
            ("cpus", info.cpu_cfs_quota),
            ("memory", info.memory_limit),
            ("pids", info.pids_limit),
        ];
        let mut components = version.components.iter().flatten();
        let is_podman = components.any(|it| it.name.starts_with("Podman"));
        let is_rootless = (info.security_options.iter().flatten()).any(|it| it == "name=rootless");
        // There Podman claims all three, and enforces none.
        let has_no_cgroup =
            is_rootless && info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_1);
        Self {
            cpus: Cpus::whole(info.ncpu.unwrap_or(1).clamp(1, 4096) as u32),
            is_podman,
            kernel: info.kernel_version.unwrap_or_default(),
            ignored_limits: limits
                .into_iter()
                .filter_map(|(key, holds)| (has_no_cgroup || holds == Some(false)).then_some(key))
                .collect(),
            data_root: info.docker_root_dir,
            default_runtime: info.default_runtime.unwrap_or_else(|| "runc".into()),
            version: (version.version.iter().flat_map(|it| it.split('.')))
                .map_while(|part| part.parse().ok())
                .collect(),
        }
    }

    /// Whether it is Ubuntu's snap, whose AppArmor profile fails every hardened container's first exec.
    pub fn is_snap(&self) -> bool {
        (self.data_root.as_ref()).is_some_and(|it| it.starts_with("/var/snap/"))
    }

    pub fn is_old_podman(&self) -> bool {
        self.is_podman && self.version[..] < OLDEST_PODMAN[..]
    }

    /// Whether a container with this `runtime` setting is known to use the host's kernel.
    pub fn uses_host_kernel(&self, runtime: Option<&str>) -> bool {
        NATIVE_RUNTIMES.contains(&self.other_runtime(runtime).unwrap_or(&self.default_runtime))
    }

    /// `runtime`, unless it is the engine's default.
    pub fn other_runtime<'a>(&self, runtime: Option<&'a str>) -> Option<&'a str> {
        runtime
            .filter(|it| *it != self.default_runtime && !(self.is_podman && *it == PODMAN_RUNTIME))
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
    fn rootless_on_cgroup_v1_has_no_limits_whatever_it_claims() {
        let ignored = |cgroups: &str| {
            let info = serde_json::json!({
                "MemoryLimit": true, "PidsLimit": true, "CpuCfsQuota": true,
                "SecurityOptions": ["name=rootless"], "CgroupVersion": cgroups,
            });
            let info = serde_json::from_value(info).unwrap();
            Capabilities::new(info, &SystemVersion::default()).ignored_limits
        };
        assert_eq!(ignored("1"), ["cpus", "memory", "pids"]);
        assert!(ignored("2").is_empty());
    }

    #[test]
    fn podman_is_old_by_its_numbers() {
        let is_old = |number: &str| {
            let version = serde_json::json!({
                "Version": number,
                "Components": [{ "Name": "Podman Engine", "Version": number }],
            });
            let version = serde_json::from_value(version).unwrap();
            Capabilities::new(SystemInfo::default(), &version).is_old_podman()
        };
        assert!(is_old("4.9.3") && is_old("5.3.2"));
        assert!(!is_old("5.4.0-dev") && !is_old("5.10.1") && !is_old("6.0.0"));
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
