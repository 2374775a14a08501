//! What the gateway asks of an engine, in the gateway's own terms.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arq_files::Scope;
use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::carrier::{Carrier, Route};
use super::error::EngineError;
use super::exec::{Container, Exec, ExecSpec};
use super::files::{FileHelper, FilesRequest};
use super::sandbox::{
    ContainerSpec, DiskUse, FileEntry, Filter, ObservedSandbox, Runtimes, SandboxMeta,
};
use crate::config::Profile;
use crate::model::error::Error;
use crate::model::names::{
    ImageName, ProfileName, ResourceName, RunAs, SandboxId, ServiceName, UserName,
};

/// Keeps sandboxes, and is the only record of which exist and whose they are.
///
/// Every call ends within a deadline, touches only this gateway's objects, and may be repeated.
/// One that fails, or whose caller dies, may still take effect a little later. The gateway makes
/// one change to a sandbox at a time. `contract` has the rest of these rules as tests.
#[async_trait]
pub trait Engine: Send + Sync {
    /// Says what the engine is. Fails if it does not answer.
    async fn describe(&self) -> Result<EngineInfo, EngineError>;

    /// Fails unless sandboxes can run under this runtime. Makes nothing.
    async fn check_runtime(&self, runtime: &str) -> Result<(), EngineError>;

    /// What an operator should know about a profile's sandboxes on this engine, each with its remedy.
    /// Makes nothing.
    async fn advise(&self, _profile: &Profile) -> Result<Vec<String>, EngineError> {
        Ok(Vec::new())
    }

    /// The kind of link that a new sandbox of this profile would get. Makes nothing.
    async fn expected_route(&self, profile: &Profile) -> Result<Route, EngineError>;

    /// The name by which an operator finds the sandbox's container on the engine.
    fn container_name(&self, sandbox: &SandboxId) -> String;

    /// A sandbox is listed for as long as any of its files exist.
    async fn list(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError>;

    /// As [`Self::list`], for showing many sandboxes: it may be a moment late with a change that
    /// this gateway did not make, and can be much quicker for that.
    async fn overview(&self, filter: Filter<'_>) -> Result<Vec<ObservedSandbox>, EngineError> {
        self.list(filter).await
    }

    /// The `USER` of `spec`'s image, unless that is root. `sandbox` is about to be made.
    async fn image_user(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Option<RunAs>, EngineError>;

    /// Starts a sandbox that is new, stopped or broken, and its services. Whatever it lacks is made,
    /// a container of another spec is replaced, and its files are kept. A service may have ended.
    async fn start(&self, request: StartRequest<'_>) -> Result<(), EngineError>;

    /// Opens a byte stream to the guest of a running sandbox.
    async fn connect(&self, sandbox: &SandboxId) -> Result<GuestStream, EngineError>;

    /// Fails with [`EngineError::Stopped`] or [`EngineError::Missing`] if the sandbox does not run.
    async fn check_running(&self, sandbox: &SandboxId) -> Result<(), EngineError>;

    /// The last lines that a service wrote, as it wrote them.
    async fn service_output(
        &self,
        sandbox: &SandboxId,
        service: &ServiceName,
    ) -> Result<String, EngineError>;

    /// Ends its processes and its services', and keeps their files.
    async fn stop(&self, sandbox: &SandboxId) -> Result<(), EngineError>;

    /// Deletes all of it, its files too, but for a shared home.
    async fn remove(&self, sandbox: &SandboxId, runtimes: &Runtimes) -> Result<(), EngineError>;

    /// Gives `to`, which does not exist yet, a copy of `from`'s workspace, own home and services' data.
    /// If this fails or is dropped, removing `to` clears whatever it left.
    async fn fork(
        &self,
        from: &SandboxMeta,
        to: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<(), EngineError>;

    /// Makes a sandbox that does not exist, and leaves it stopped. None of its programs has run.
    async fn provide(&self, sandbox: &SandboxMeta, spec: &ContainerSpec)
    -> Result<(), EngineError>;

    /// Where the guest of a running sandbox finds the files of [`Part::Own`](super::Part::Own).
    async fn file_scope(&self, sandbox: &SandboxId) -> Result<Scope, EngineError>;

    /// Reaches files from outside their sandbox, which may be running or not. `None` if there are
    /// none. Removing the sandbox removes the helper too.
    async fn open_files(
        &self,
        request: FilesRequest<'_>,
    ) -> Result<Option<FileHelper>, EngineError>;

    /// `None` if the engine cannot measure the sandbox in its present state.
    async fn disk_use(
        &self,
        sandbox: &SandboxId,
        runtimes: &Runtimes,
    ) -> Result<Option<DiskUse>, EngineError>;

    /// The bytes of a running sandbox that its guest cannot measure: writable roots, and services' data.
    async fn disk_use_outside(&self, _sandbox: &SandboxId) -> Result<u64, EngineError> {
        Ok(0)
    }

    /// The folder of this machine under which the engine keeps volumes, if it has one here.
    async fn storage_folder(&self) -> Result<Option<PathBuf>, EngineError> {
        Ok(None)
    }

    async fn has_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, EngineError>;

    /// Returns whether there was one. Refuses while a sandbox has it.
    async fn remove_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
        runtimes: &Runtimes,
    ) -> Result<bool, EngineError>;

    /// Finds what interrupted calls left behind, none of which holds anyone's files. It is called
    /// once, before any other call that changes anything. Every login waits for it, so whatever is
    /// slow to remove belongs in the [`Cleanup`].
    async fn gc_orphans(&self) -> Result<Cleanup, EngineError>;
}

/// Removes orphans while other calls go on, and warns of each that it cannot remove.
pub type Cleanup = BoxFuture<'static, ()>;

pub struct EngineInfo {
    /// Its name, version and address.
    pub name: String,
    /// A protection that sandboxes lack on it, with the remedy.
    pub warning: Option<String>,
}

pub struct StartRequest<'a> {
    pub sandbox: &'a SandboxMeta,
    pub spec: &'a ContainerSpec,
    /// The guest's program.
    pub guest: &'static [u8],
    /// The files for a home that does not exist yet. They are read only if this is awaited.
    pub skeleton: BoxFuture<'a, Result<Vec<FileEntry>, Error>>,
    /// What [`Engine::list`] has just said of it. `None` for a new sandbox.
    pub observed: Option<&'a ObservedSandbox>,
}

pub struct GuestStream {
    pub carrier: Carrier,
    pub route: Route,
    /// How long the sandbox has been running.
    pub uptime: Duration,
}

/// Takes a line of progress.
pub type Progress<'a> = &'a (dyn Fn(&str) + Send + Sync);

/// The images of an engine that leaves it to the gateway to fetch them.
#[async_trait]
pub trait ImageStore: Send + Sync {
    /// The image's id, if the engine has it.
    async fn find(&self, name: &ImageName) -> Result<Option<ImageName>, EngineError>;

    async fn pull(&self, name: &ImageName, progress: Progress<'_>) -> Result<(), EngineError>;

    /// `dockerfile` is a path within `context`.
    async fn build(
        &self,
        tag: &ImageName,
        dockerfile: &str,
        context: &[FileEntry],
        progress: Progress<'_>,
    ) -> Result<(), EngineError>;

    /// The tags of the images that this gateway has built and no container has, each with its size.
    async fn unused_builds(&self) -> Result<Vec<(ImageName, u64)>, EngineError>;

    /// Fails if a container has it.
    async fn remove(&self, tag: &ImageName) -> Result<(), EngineError>;
}

/// Runs processes in containers that someone else made, for profiles with `container`.
#[async_trait]
pub trait ContainerHost: Send + Sync {
    /// Fails unless the container exists and runs.
    async fn running(&self, name: &ResourceName) -> Result<Container, EngineError>;

    async fn exec(&self, container: &ResourceName, spec: ExecSpec) -> Result<Exec, EngineError>;

    async fn resize(&self, exec: &str, columns: u16, rows: u16) -> Result<(), EngineError>;
}

/// An engine, with the optional parts that it has.
#[derive(Clone)]
pub struct Backend {
    pub engine: Arc<dyn Engine>,
    /// `None` if the engine fetches images by itself, and builds none.
    pub images: Option<Arc<dyn ImageStore>>,
    pub containers: Option<Arc<dyn ContainerHost>>,
}
