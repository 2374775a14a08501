//! What the gateway needs of an engine to keep sandboxes. The engine says what exists and whose it is.

use async_trait::async_trait;
use serde::Serialize;

use super::EngineError;
use crate::config::{Cpus, Mode, Size};
use crate::model::digest;
use crate::model::names::{
    ImageName, ProfileName, ResourceName, RunAs, SandboxId, SandboxName, UserName,
};

pub const WORKSPACE: &str = "/workspace";

/// What a sandbox is for its whole life, as kept in labels.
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
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum State {
    Starting,
    Running,
    Stopped,
    /// Its files are there, and its container is gone or dead.
    Broken,
    /// With what is the matter, and the remedy.
    Unknown(String),
}

pub(super) const TOO_NEW: &str = "a newer gateway made it; upgrade this one";

impl State {
    /// The reason to leave the sandbox untouched, if its labels are of a newer format.
    pub fn too_new(&self) -> Option<&str> {
        matches!(self, Self::Unknown(why) if why == TOO_NEW).then_some(TOO_NEW)
    }
}

#[derive(Debug, Clone)]
pub struct ObservedSandbox {
    pub sandbox: SandboxMeta,
    pub state: State,
    /// The [`ContainerSpec::digest`] that its container was made with.
    pub spec_hash: Option<String>,
}

/// All about a sandbox that can change only with a new container.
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
}

impl ContainerSpec {
    pub fn digest(&self) -> String {
        digest::short(serde_json::to_vec(self))
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct HostMount {
    pub source: Option<String>,
    pub target: String,
    pub mode: Mode,
}

/// A file or folder to put somewhere, by its relative path.
#[derive(Debug, Clone, PartialEq)]
pub struct FileEntry {
    pub path: std::path::PathBuf,
    pub mode: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Folder,
    File(bytes::Bytes),
    Link(std::path::PathBuf),
}

pub struct CreateRequest<'a> {
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    pub guest: &'static [u8],
    /// For a home that does not exist yet.
    pub skeleton: Vec<FileEntry>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct DiskUse {
    pub workspace: u64,
    pub home: Option<u64>,
}

pub enum Filter<'a> {
    All,
    Owner(&'a UserName),
    Named(&'a UserName, &'a SandboxName),
    Id(&'a SandboxId),
}

/// Takes a line of progress.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// Each call touches only this gateway's own objects, and may be repeated.
#[async_trait]
pub trait SandboxEngine: Send + Sync {
    /// The id of an image that the engine has, or its name if the engine fetches it by itself.
    async fn image(&self, name: &ImageName) -> Result<Option<ImageName>, EngineError>;

    async fn pull(&self, name: &ImageName, progress: Progress<'_>) -> Result<(), EngineError>;

    async fn build(
        &self,
        tag: &ImageName,
        dockerfile: &str,
        context: Vec<FileEntry>,
        progress: Progress<'_>,
    ) -> Result<(), EngineError>;

    async fn check_runtime(&self, runtime: &str) -> Result<(), EngineError>;

    async fn find(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError>;

    fn container_of(&self, sandbox: &SandboxId) -> Result<ResourceName, EngineError>;

    /// Makes its container, in the place of any that it has, and whichever volumes it lacks.
    async fn create(&self, request: CreateRequest<'_>) -> Result<(), EngineError>;

    /// Gives `to`, which does not exist yet, a copy of the workspace and own home of `from`.
    async fn copy(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError>;

    async fn start(&self, sandbox: &SandboxId) -> Result<(), EngineError>;

    async fn stop(&self, sandbox: &SandboxId) -> Result<(), EngineError>;

    /// Deletes its files too, but for a shared home.
    async fn remove(&self, sandbox: &SandboxId) -> Result<(), EngineError>;

    /// False if there was none.
    async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError>;

    async fn disk_use(&self, sandbox: &SandboxId) -> Result<Option<DiskUse>, EngineError>;

    /// Removes what an interrupted call left behind, none of which holds anyone's files.
    async fn gc_orphans(&self) -> Result<(), EngineError>;
}
