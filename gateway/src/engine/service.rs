//! A service as an engine runs it: a container on its sandbox's loopback.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::config::Size;
use crate::model::names::{ImageName, RunAs, ServiceName, VariableName};

/// The folders that a service can write beside its data. They are emptied at each start.
pub(super) const SCRATCH_FOLDERS: [&str; 2] = ["/tmp", "/run"];
/// How many lines of a service's output are fetched, and how many bytes of those are read.
pub(super) const OUTPUT_LINES: u16 = 20;
pub(super) const OUTPUT_BYTES: usize = 64 << 10;

/// Its other limits, and its hardening, are its sandbox's.
#[derive(Debug, Clone, Serialize)]
pub struct ServiceSpec {
    pub name: ServiceName,
    /// The image's id.
    pub image: ImageName,
    pub command: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub data: Option<String>,
    /// Variables for the sandbox's own container.
    pub exports: BTreeMap<VariableName, String>,
    pub memory: Size,
    /// `None` is the image's own user, or 1000:1000 if that is root.
    pub run_as: Option<RunAs>,
}

impl ServiceSpec {
    /// The size of each of its file systems that is kept in memory.
    pub fn tmpfs_bytes(&self) -> u64 {
        self.memory.0 / 2
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServiceState {
    Running,
    Ended,
}

/// The services that have a container.
pub type ServiceStates = BTreeMap<ServiceName, ServiceState>;
