//! Runs long work on files in a thread of its own, which gives way to the gateway's sessions.

use std::io::{self, Read, Write};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::model::error::Error;

/// On Linux this is each thread's own, and the threads that it starts inherit it.
const NICENESS: i32 = 5;
/// Trees are walked by recursion.
const STACK: usize = 8 << 20;
/// The API server takes each write as one message.
const MAX_WRITE: usize = 128 << 10;
/// How long the other end of a stream may stand still.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub struct Job {
    runtime: Handle,
    cancel: CancellationToken,
}

/// An asynchronous stream, for a job to read and write.
pub struct Blocking<S> {
    job: Job,
    stream: S,
}

/// If this is dropped, `work` fails at its next use of a [`Blocking`] stream.
pub async fn run<T: Send + 'static>(
    work: impl FnOnce(&Job) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let job = Job {
        runtime: Handle::current(),
        cancel: CancellationToken::new(),
    };
    let _cancelled_on_drop = job.cancel.clone().drop_guard();
    let (done, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new()
        .name("files".into())
        .stack_size(STACK);
    let started = thread.spawn(move || {
        let _ = rustix::process::setpriority_process(None, NICENESS);
        let _in_runtime = job.runtime.enter();
        let _ = done.send(work(&job));
    });
    started.map_err(explain)?;
    let outcome = outcome
        .await
        .map_err(|_| Error::internal("the work on the files crashed"))?;
    outcome.map_err(explain)
}

fn explain(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(Error::unavailable)
}

impl Job {
    pub fn blocking<S>(&self, stream: S) -> Blocking<S> {
        let job = self.clone();
        Blocking { job, stream }
    }

    fn wait<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.cancel.cancelled() => Err(io::Error::other("the work was given up")),
                done = tokio::time::timeout(IDLE_TIMEOUT, step) => done?,
            }
        })
    }
}

impl<S: AsyncRead + Unpin> Read for Blocking<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.job.wait(self.stream.read(buffer))
    }
}

impl<S: AsyncWrite + Unpin> Write for Blocking<S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.job
            .wait(self.stream.write(&data[..data.len().min(MAX_WRITE)]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.job.wait(self.stream.flush())
    }
}
