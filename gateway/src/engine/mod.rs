//! What the gateway needs of a container engine.

mod archive;
pub mod docker;
pub mod kubernetes;
mod labels;
mod sandbox;

use std::collections::BTreeMap;
use std::pin::Pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::io::AsyncWrite;

pub use sandbox::*;

use crate::model::error::{Error, failure};
use crate::model::names::{ResourceName, RunAs, SandboxId, SandboxName};

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    #[error(
        "cannot reach the container engine at {host} ({cause}); start it, or correct `[engine]`, and try again"
    )]
    Unreachable { host: String, cause: String },
    #[error("the container {0} does not exist; create it, or correct the profile's `container`")]
    Missing(ResourceName),
    #[error("the container {0} is stopped; start it with `docker start {0}`")]
    Stopped(ResourceName),
    #[error("the container {0} is paused; resume it with `docker unpause {0}`")]
    Paused(ResourceName),
    #[error(
        "the container engine refused: {0}; ask the gateway's operator to run `arq-gateway check`"
    )]
    Refused(String),
    /// In the user's words, with the remedy.
    #[error("{0}")]
    Failed(String),
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        Self::new(error)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A container that was running when it was looked up. No `Debug`: `variables` may hold secrets.
#[derive(Clone)]
pub struct Container {
    pub id: ResourceName,
    pub name: ResourceName,
    /// Set if the gateway made it. Users know it by this name.
    pub sandbox: Option<SandboxName>,
    pub sandbox_id: Option<SandboxId>,
    pub started: jiff::Timestamp,
    /// May be left empty for a sandbox, whose guest inherits them whole.
    pub variables: BTreeMap<String, String>,
}

impl Container {
    /// Recognises, in what an exec printed, that the container does not know `user`.
    pub fn unknown_user(&self, user: &RunAs, printed: &str) -> Option<Error> {
        printed.contains("unable to find").then(|| {
            failure!("the container {self} has no such user or group as {user}; correct the profile's `run_as`, or give a UID")
        })
    }
}

impl std::fmt::Display for Container {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.sandbox {
            Some(sandbox) => sandbox.fmt(f),
            None => self.name.fmt(f),
        }
    }
}

/// No `Debug`: `env` may hold secrets.
#[derive(Default)]
pub struct ExecSpec {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub user: Option<RunAs>,
    pub tty: bool,
}

pub type Frames = BoxStream<'static, Result<(Stream, Bytes), EngineError>>;

pub struct Exec {
    pub id: String,
    /// `shutdown` ends the process's input; dropping does not.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Frames,
}

/// Every call ends within a deadline, but for reading and writing an [`Exec`].
#[async_trait]
pub trait Engine: SandboxEngine {
    /// The engine's name, version and address.
    async fn describe(&self) -> Result<String, EngineError>;

    /// A protection that sandboxes lack on this engine, with the remedy.
    async fn warning(&self) -> Option<String>;

    async fn running(&self, name: &ResourceName) -> Result<Container, EngineError>;

    async fn exec(&self, container: &ResourceName, spec: ExecSpec) -> Result<Exec, EngineError>;

    async fn resize(&self, exec: &str, columns: u16, rows: u16) -> Result<(), EngineError>;
}
