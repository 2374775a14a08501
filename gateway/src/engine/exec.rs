//! A process that an engine runs in a container, and the container that it runs in.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::io::AsyncWrite;

use super::error::EngineError;
use crate::model::error::Error;
use crate::model::names::{ResourceName, RunAs};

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
    pub started: jiff::Timestamp,
    /// The program and arguments that its first process was started with.
    pub command: Vec<String>,
    pub runtime: Option<String>,
    pub variables: BTreeMap<String, String>,
}

impl Container {
    /// Recognises, in what the engine printed for an exec, that the container does not know `user`.
    pub fn unknown_user(&self, user: &RunAs, printed: &str) -> Option<Error> {
        unknown_user(&format!("the container {self}"), user, printed)
    }
}

/// The error for `user`, if the engine's `words` say that `container` has no such one.
pub(super) fn unknown_user(container: &str, user: &RunAs, words: &str) -> Option<Error> {
    words.contains("unable to find").then(|| {
        Error::invalid(format!("{container} has no such user or group as {user}"))
            .with_hint("correct the profile's `run_as`, or give a UID")
    })
}

impl fmt::Display for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// What to run. No `Debug`: `env` may hold secrets.
#[derive(Default)]
pub struct ExecSpec {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub user: Option<RunAs>,
    pub tty: bool,
}

/// A process's output, in the pieces in which it came.
pub type Frames = BoxStream<'static, Result<(Stream, Bytes), EngineError>>;

/// A running process. Reading and writing have no deadline.
pub struct Exec {
    pub id: String,
    /// `shutdown` ends the process's input; dropping does not.
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub output: Frames,
}
