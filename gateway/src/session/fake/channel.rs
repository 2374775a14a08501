//! The client's end of a channel, in memory.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::model::error::Error;
use crate::session::client::{
    ChannelIo, Exit, Input, Output, Requests, Stream, Terminal, WindowSize,
};

/// Longer than anything takes that a test does not hold up.
const DEADLINE: Duration = Duration::from_secs(600);

/// What `ssh -t` asks for.
pub fn terminal() -> Terminal {
    Terminal {
        term: "xterm".into(),
        size: WindowSize::default(),
        modes: Vec::new(),
    }
}

/// A channel that is being served, whose stdin stays open.
pub struct Running<T = Exit> {
    stdin: mpsc::UnboundedSender<Bytes>,
    printed: Arc<Printed>,
    closed: CancellationToken,
    task: JoinHandle<T>,
}

#[derive(Debug, PartialEq)]
pub struct Finished<T = Exit> {
    pub exit: T,
    pub stdout: String,
    pub stderr: String,
}

impl<T: Send + 'static> Running<T> {
    /// Opens a channel, and gives it to `serve` in a task.
    pub fn spawn<F>(serve: impl FnOnce(ChannelIo) -> F) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (stdin, input) = mpsc::unbounded_channel();
        let printed = Arc::new(Printed::default());
        let closed = CancellationToken::new();
        let channel = ChannelIo {
            input: Box::new(Stdin(input)),
            output: printed.clone(),
            requests: Requests {
                sizes: watch::channel(WindowSize::default()).1,
                signals: mpsc::channel(1).1,
                on_resize: None,
            },
            closed: closed.clone(),
        };
        Self {
            stdin,
            printed,
            closed,
            task: tokio::spawn(serve(channel)),
        }
    }

    pub fn feed(&self, input: impl Into<Bytes>) {
        self.stdin.send(input.into()).unwrap();
    }

    /// Waits until stdout or stderr has `text`.
    pub async fn expect(&self, text: &str) {
        let printed = &self.printed;
        let waiting = async {
            while !printed.stdout.lock().contains(text) && !printed.stderr.lock().contains(text) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(DEADLINE, waiting).await.expect(text);
    }

    /// Ends stdin, and waits for the command's end.
    pub async fn finish(self) -> Finished<T> {
        drop(self.stdin);
        Finished {
            exit: timeout(DEADLINE, self.task).await.unwrap().unwrap(),
            stdout: self.printed.stdout.lock().clone(),
            stderr: self.printed.stderr.lock().clone(),
        }
    }

    /// Closes the channel, as a client does that leaves.
    pub async fn leave(self) -> T {
        self.closed.cancel();
        timeout(DEADLINE, self.task).await.unwrap().unwrap()
    }
}

struct Stdin(mpsc::UnboundedReceiver<Bytes>);

#[async_trait]
impl Input for Stdin {
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        Ok(self.0.recv().await)
    }
}

#[derive(Default)]
struct Printed {
    stdout: Mutex<String>,
    stderr: Mutex<String>,
}

#[async_trait]
impl Output for Printed {
    async fn write(&self, stream: Stream, data: Bytes) {
        let text = match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        };
        text.lock().push_str(str::from_utf8(&data).unwrap());
    }

    async fn end(&self) {}
}
