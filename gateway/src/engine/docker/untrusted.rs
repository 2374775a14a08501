//! Closes sockets that a sandbox has written to, without waiting on that sandbox.
//!
//! Closing a Unix socket also closes every descriptor that was sent over it and not read. If one is
//! a TCP socket with `SO_LINGER`, the close lasts as long as its sender has chosen, or until a signal
//! comes. So it gets a thread of its own, and signals until it is done.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::unix::thread::JoinHandleExt;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Means nothing else to the gateway, and is harmless without a handler.
const INTERRUPT: libc::c_int = libc::SIGURG;
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(5);

/// The kernel drops a signal that nothing handles. The handler stays, also after its runtime.
static HANDLER: LazyLock<io::Result<Signal>> =
    LazyLock::new(|| signal(SignalKind::from_raw(INTERRUPT)));

/// A socket or a listener that is closed aside when it is dropped.
pub struct Untrusted<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Untrusted<T> {
    pub fn new(socket: T) -> Self {
        Self(Some(socket))
    }

    /// Returns once it is closed.
    pub async fn close(mut self) {
        if let Some(closing) = self.begin_closing() {
            // In a task, so that it is finished even if this is cancelled.
            let _ = tokio::spawn(interrupt(closing)).await;
        }
    }

    /// For a descriptor that is not its socket's last.
    pub fn close_here(mut self) {
        self.0 = None;
    }

    fn begin_closing(&mut self) -> Option<JoinHandle<()>> {
        let socket = self.0.take()?;
        thread::Builder::new().spawn(move || drop(socket)).ok()
    }
}

#[allow(unsafe_code)]
async fn interrupt(closing: JoinHandle<()>) {
    LazyLock::force(&HANDLER);
    loop {
        tokio::time::sleep(INTERRUPT_INTERVAL).await;
        if closing.is_finished() {
            return;
        }
        // SAFETY: the thread is neither joined nor detached while `closing` exists.
        unsafe { libc::pthread_kill(closing.as_pthread_t(), INTERRUPT) };
    }
}

impl<T: Send + 'static> Drop for Untrusted<T> {
    fn drop(&mut self) {
        if let (Some(closing), Ok(runtime)) = (self.begin_closing(), Handle::try_current()) {
            runtime.spawn(interrupt(closing));
        }
    }
}

impl<T: Send + 'static> Deref for Untrusted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
            .as_ref()
            .unwrap_or_else(|| unreachable!("it is taken only at its end"))
    }
}

impl<T: Send + 'static> DerefMut for Untrusted<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0
            .as_mut()
            .unwrap_or_else(|| unreachable!("it is taken only at its end"))
    }
}

impl<T: AsyncRead + Unpin + Send> AsyncRead for Untrusted<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.get_mut()).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin + Send> AsyncWrite for Untrusted<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut **self.get_mut()).poll_write(cx, data)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut **self.get_mut()).poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        (**self).is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.get_mut()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut **self.get_mut()).poll_shutdown(cx)
    }
}
