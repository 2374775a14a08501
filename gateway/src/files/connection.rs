//! A way to `arq_files`: in a sandbox's own guest, in a helper container, or on this machine.

use std::io;
use std::os::unix::net::UnixStream;

use arq_files::Scope;
use arq_wire::{Duplex, Request};
use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::StreamReader;

use crate::engine::{Engine, Exec};
use crate::guest::{CallError, Link};
use crate::model::names::SandboxId;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Nothing has been sent on it yet, so its scope can still be narrowed.
pub struct Connection {
    pub scope: Scope,
    pub(super) stream: Box<dyn Stream>,
    /// Dropped once the stream has been.
    pub(super) held: Box<dyn Send>,
}

impl Connection {
    /// To the workspace and own home of a running sandbox.
    pub async fn inside(
        engine: &dyn Engine,
        sandbox: &SandboxId,
        link: &Link,
    ) -> Result<Self, CallError> {
        let (scope, stream) =
            tokio::join!(engine.file_scope(sandbox), link.request(&Request::Files));
        Ok(Self {
            stream: Box::new(Duplex::new(stream?)),
            scope: scope.map_err(|error| CallError::Failed(error.into()))?,
            held: Box::new(()),
        })
    }

    pub fn of_helper(exec: Exec, scope: Scope, held: impl Send + 'static) -> Self {
        let output = exec
            .output
            .map_ok(|(_, data)| data)
            .map_err(io::Error::other);
        Self {
            scope,
            stream: Box::new(tokio::io::join(StreamReader::new(output), exec.input)),
            held: Box::new(held),
        }
    }

    /// To folders of the gateway's own.
    pub fn local(scope: Scope) -> io::Result<Self> {
        Self::to_thread(scope, |far| arq_files::serve(&far, &far, |_| Ok(())))
    }

    pub fn to_thread(
        scope: Scope,
        serve: impl FnOnce(UnixStream) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        std::thread::Builder::new().spawn(move || serve(far))?;
        near.set_nonblocking(true)?;
        Ok(Self {
            scope,
            stream: Box::new(tokio::net::UnixStream::from_std(near)?),
            held: Box::new(()),
        })
    }

    pub fn excluding(mut self, globs: impl IntoIterator<Item = String>) -> Self {
        self.scope.excluded.extend(globs);
        self
    }
}
