//! Owns all that one connection gives rise to, and ends it when it is cut or falls silent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Scope {
    pub cancel: CancellationToken,
    tasks: TaskTracker,
    last_byte: Arc<Mutex<Instant>>,
}

impl Scope {
    pub fn new() -> Self {
        Self {
            cancel: CancellationToken::new(),
            tasks: TaskTracker::new(),
            last_byte: Arc::new(Mutex::new(Instant::now())),
        }
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let cancel = self.cancel.clone();
        self.tasks
            .spawn(async move { drop(cancel.run_until_cancelled(task).await) }.in_current_span());
    }

    pub fn watch<T>(&self, socket: T) -> Watched<T> {
        Watched {
            socket,
            last_byte: self.last_byte.clone(),
        }
    }

    /// Runs `work` and all that it spawns, until they end or the watched socket is silent for `idle`.
    pub async fn run(&self, idle: Duration, work: impl Future) {
        let _cut_the_rest = self.cancel.clone().drop_guard();
        let working = async {
            work.await;
            self.tasks.close();
            self.tasks.wait().await;
        };
        let silence = async {
            let due = || *self.last_byte.lock() + idle;
            while due() > Instant::now() {
                sleep_until(due()).await;
            }
        };
        tokio::select! {
            () = working => {}
            () = silence => {}
            () = self.cancel.cancelled() => {}
        }
    }
}

pub struct Watched<T> {
    socket: T,
    last_byte: Arc<Mutex<Instant>>,
}

impl<T> Watched<T> {
    fn noting<R>(&self, progress: Poll<R>) -> Poll<R> {
        if progress.is_ready() {
            *self.last_byte.lock() = Instant::now();
        }
        progress
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.socket).poll_read(cx, buffer);
        self.noting(progress)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.socket).poll_write(cx, data);
        self.noting(progress)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn ten_silent_minutes_pass_and_the_default_limit_ends_it() {
        let (scope, (mut upstream, downstream), start) =
            (Scope::new(), tokio::io::duplex(8), Instant::now());
        let speaking = async {
            tokio::time::sleep(Duration::from_secs(600)).await;
            upstream.write_all(b"x").await.unwrap();
        };
        let (mut downstream, mut heard) = (scope.watch(downstream), Vec::new());
        tokio::join!(
            speaking,
            scope.run(
                crate::config::Limits::default().egress_idle_timeout.0,
                downstream.read_to_end(&mut heard)
            )
        );
        assert_eq!(
            (&heard[..], start.elapsed().as_secs()),
            (&b"x"[..], 600 + 900)
        );
    }
}
