//! How the gateway asks an engine for a way to a sandbox's files.

use arq_files::Scope;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::exec::Exec;
use super::sandbox::{ContainerSpec, Runtimes, SandboxMeta};
use crate::model::names::ServiceName;

/// The names at the top of a tree of files. Checkpoints, exports and backups store them.
pub mod root {
    pub const WORKSPACE: &str = "workspace";
    pub const HOME: &str = "home";
    pub const DATA: &str = "data";
}

/// Files that are read or written together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The workspace and the sandbox's own home, where those are no mounts.
    Own,
    /// The home of its owner and profile. The sandbox itself need not exist.
    SharedHome,
    Service(ServiceName),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// As `Read`, and a service is paused meanwhile, where the engine can do that.
    ReadPaused,
    /// The volume of a shared home or a service is made if there is none.
    Fill,
}

pub struct FilesRequest<'a> {
    pub sandbox: &'a SandboxMeta,
    /// `None` if its profile, or an image of it, is gone.
    pub spec: Option<&'a ContainerSpec>,
    pub runtimes: &'a Runtimes,
    pub part: &'a Part,
    pub purpose: Purpose,
}

/// A container that runs `arq-guest files`, and nothing of any image's.
pub struct FileHelper {
    pub exec: Exec,
    pub scope: Scope,
    /// Removes it.
    pub removal: BoxFuture<'static, ()>,
}
