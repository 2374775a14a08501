//! What differs between the engines that speak Docker's API. Each is asked once.

use bollard::models::SystemVersion;

use super::Docker;
use crate::config::Cpus;
use crate::engine::EngineError;

pub struct Capabilities {
    /// The engine refuses a limit above this.
    pub cpus: Cpus,
    pub is_podman: bool,
    /// The profile's limits that the engine accepts and drops, as rootless Docker does on cgroup v1.
    pub ignored_limits: Vec<&'static str>,
}

fn is_podman(version: &SystemVersion) -> bool {
    let mut parts = version.components.iter().flatten();
    parts.any(|part| part.name.starts_with("Podman"))
}

impl Docker {
    pub(super) async fn capabilities(&self) -> Result<&Capabilities, EngineError> {
        let asking = || async {
            let client = self.client()?;
            let (info, version) =
                tokio::try_join!(self.call(client.info()), self.call(client.version()))?;
            let limits = [
                ("cpus", info.cpu_cfs_quota),
                ("memory", info.memory_limit),
                ("pids", info.pids_limit),
            ];
            Ok(Capabilities {
                cpus: Cpus::whole(info.ncpu.unwrap_or(1).clamp(1, 4096) as u32),
                is_podman: is_podman(&version),
                ignored_limits: limits
                    .into_iter()
                    .filter_map(|(key, holds)| (holds == Some(false)).then_some(key))
                    .collect(),
            })
        };
        self.capabilities.get_or_try_init(asking).await
    }
}
