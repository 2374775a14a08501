//! Owns all that one connection gives rise to, and ends it when it is cut or falls silent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

#[derive(Clone)]
pub struct Scope {
    cancel: CancellationToken,
    tasks: TaskTracker,
    last_byte: Arc<Mutex<Instant>>,
}

impl Scope {
    /// It is cut when `parent` is cancelled.
    pub fn under(parent: &CancellationToken) -> Self {
        Self {
            cancel: parent.child_token(),
            tasks: TaskTracker::new(),
            last_byte: Arc::new(Mutex::new(Instant::now())),
        }
    }

    /// Runs `task` as a part of the connection. If `revoked` ends first, the whole connection is cut.
    pub fn spawn_until(
        &self,
        revoked: impl Future<Output = ()> + Send + 'static,
        task: impl Future<Output: Send> + Send + 'static,
    ) {
        let cancel = self.cancel.clone();
        let running = async move {
            tokio::select! {
                biased;
                () = cancel.cancelled() => {}
                () = revoked => cancel.cancel(),
                _ = task => {}
            }
        };
        self.tasks.spawn(running.in_current_span());
    }

    /// Cuts the connection, which drops the caller too.
    pub async fn cut<T>(&self) -> T {
        self.cancel.cancel();
        std::future::pending().await
    }

    /// Makes `socket` the one whose silence ends the connection.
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
            biased;
            () = self.cancel.cancelled() => {}
            () = working => {}
            () = silence => {}
        }
        self.cancel.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A socket that notes when it last moved a byte.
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
        let scope = Scope::under(&CancellationToken::new());
        let (mut upstream, downstream) = tokio::io::duplex(8);
        let start = Instant::now();
        let speaking = async {
            tokio::time::sleep(Duration::from_secs(600)).await;
            upstream.write_all(b"x").await.unwrap();
        };
        let mut downstream = scope.watch(downstream);
        let mut heard = Vec::new();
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

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_is_revoked_before_it_starts_sends_nothing_and_ends_its_connection() {
        let scope = Scope::under(&CancellationToken::new());
        let (mut upstream, mut server) = tokio::io::duplex(8);
        let start = Instant::now();
        scope.spawn_until(async {}, async move { upstream.write_all(b"secret").await });
        scope
            .run(Duration::from_secs(900), std::future::pending::<()>())
            .await;
        assert_eq!(server.read(&mut [0; 8]).await.unwrap(), 0);
        assert_eq!(start.elapsed(), Duration::ZERO);
    }
}
