//! A sandbox as an engine keeps it: who it is, what it is made of, and what state it is in.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use serde::Serialize;

use super::recipe::Recipe;
use super::service::{ServiceSpec, ServiceState, ServiceStates};
use crate::config::{Cpus, Mode, Size};
use crate::model::digest;
use crate::model::error::Error;
use crate::model::names::{
    ImageName, ProfileName, ResourceName, RunAs, SandboxId, SandboxName, UserName, VariableName,
};

pub use arq_wire::pod::WORKSPACE;

/// How long a sandbox has to stop: a little longer than the guest gives its programs.
pub(super) const STOP_SECONDS: i32 = 5;

/// Each profile's `runtime`, for the helper containers of a call that has no [`ContainerSpec`].
pub type Runtimes = HashMap<ProfileName, Option<ResourceName>>;

/// What stays the same for a sandbox's whole life. The engine keeps it in labels.
#[derive(Debug, Clone, PartialEq)]
pub struct SandboxMeta {
    pub id: SandboxId,
    /// `None` for one that was made as a spare.
    pub owner: Option<UserName>,
    pub name: SandboxName,
    pub ephemeral: bool,
    /// As asked for with `new`, in the place of the profile's.
    pub cpus: Option<Cpus>,
    pub memory: Option<Size>,
    pub recipe: Box<Recipe>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    /// On its way up or down. Asking again will soon give another state.
    Starting,
    Running,
    Stopped,
    /// Its files are there, and its container is gone or dead.
    Broken,
    /// Only an operator can mend it. Holds what is the matter, and the remedy.
    Unknown(String),
    /// Its labels are of a newer format, so it must be left untouched.
    TooNew,
}

pub(super) const TOO_NEW: &str = "a newer gateway made it; upgrade this one";

impl State {
    /// Why a sandbox in this state cannot be started, if it cannot.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Unknown(problem) => Some(problem),
            Self::TooNew => Some(TOO_NEW),
            _ => None,
        }
    }

    /// [`Self::problem`] as an error about the sandbox `name`.
    pub fn refusal(&self, name: &SandboxName) -> Option<Error> {
        let message = format!("the sandbox {name} cannot be used: {}", self.problem()?);
        Some(Error::conflict(message))
    }
}

/// What the engine said of a sandbox at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct ObservedSandbox {
    pub sandbox: SandboxMeta,
    pub state: State,
    /// The [`ContainerSpec::digest`] that its container was made with, if it has one.
    pub spec_hash: Option<String>,
    pub services: ServiceStates,
}

impl ObservedSandbox {
    /// Whether it has been killed, and a service of its own still runs.
    pub fn has_stray_services(&self) -> bool {
        matches!(self.state, State::Stopped | State::Broken)
            && self
                .services
                .values()
                .any(|it| *it == ServiceState::Running)
    }
}

/// All about a sandbox that can change only with a new container.
///
/// The names and order of the fields go into the digest that is stored in labels.
#[derive(Debug, Clone, Serialize)]
pub struct ContainerSpec {
    /// The image's id.
    pub image: ImageName,
    pub guest: &'static str,
    pub run_as: Option<RunAs>,
    pub cpus: Cpus,
    pub memory: Size,
    pub pids: Option<u32>,
    pub read_only: bool,
    pub network: ResourceName,
    pub runtime: Option<ResourceName>,
    pub shared_home: bool,
    pub mounts: Vec<HostMount>,
    /// The engine has no part in these. They are here so that a change shows as pending.
    pub doors: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub without_resolver: bool,
    /// The id of the image whose agents it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<ImageName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceSpec>,
    /// The `rw` sources of all profiles, with their placeholders, if a mount has `guard_git`.
    #[serde(skip)]
    pub writable_sources: Vec<String>,
    /// Only new volumes follow it, so a change calls for no new container.
    #[serde(skip)]
    pub disk: Option<Size>,
}

impl ContainerSpec {
    pub fn digest(&self) -> String {
        digest::short(serde_json::to_vec(self))
    }

    /// The variables that its services give its programs.
    pub(super) fn exports(&self) -> impl Iterator<Item = (&VariableName, &String)> {
        self.services.iter().flat_map(|service| &service.exports)
    }

    /// This with the image, user and memory of one of its services, and nothing added.
    pub(super) fn as_service(&self, service: &ServiceSpec) -> Self {
        Self {
            image: service.image.clone(),
            run_as: service.run_as.clone(),
            memory: service.memory,
            tools: None,
            services: Vec::new(),
            ..self.clone()
        }
    }

    pub fn is_offline(&self) -> bool {
        self.network == ResourceName::none()
    }

    /// The size of a file system that is kept in memory, such as /dev/shm.
    pub fn tmpfs_bytes(&self) -> u64 {
        self.memory.0 / 2
    }
}

/// One of a profile's `mounts`, with its placeholders filled in.
#[derive(Debug, Clone, Serialize)]
pub struct HostMount {
    pub source: Option<String>,
    pub target: String,
    pub mode: Mode,
    /// Whether `guard_git` has added mounts beneath it, which is how it goes into the digest.
    #[serde(skip)]
    pub guards_git: bool,
}

/// A file or folder to put somewhere, by its relative path.
#[derive(Debug, Clone, PartialEq)]
pub struct FileEntry {
    pub path: PathBuf,
    pub mode: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Folder,
    File(Bytes),
    Link(PathBuf),
}

/// In bytes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct DiskUse {
    pub workspace: u64,
    pub home: Option<u64>,
    /// `/tmp`, a writable root and services' data, as far as the engine can measure them.
    pub other: u64,
}

/// Which sandboxes to list.
#[derive(Debug, Clone, Copy)]
pub enum Filter<'a> {
    All,
    Owner(&'a UserName),
    Named(&'a UserName, &'a SandboxName),
    Id(&'a SandboxId),
}

impl Filter<'_> {
    /// Whether a sandbox is selected, given who owns it now: a spare's labels name no owner.
    pub fn selects(&self, sandbox: &SandboxMeta, owner: Option<&UserName>) -> bool {
        match *self {
            Self::All => true,
            Self::Owner(wanted) => owner == Some(wanted),
            Self::Named(wanted, name) => owner == Some(wanted) && sandbox.name == *name,
            Self::Id(id) => sandbox.id == *id,
        }
    }
}
