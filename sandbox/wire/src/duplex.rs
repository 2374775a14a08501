//! A stream as a socket, for libraries that read and write one.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Stream;

/// How long the other side has to take what was written, once this side is done.
const LINGER: Duration = Duration::from_secs(10);

/// Dropping it before `shutdown` is a reset.
pub struct Duplex {
    /// Taken only by `drop`.
    stream: Option<Stream>,
    unread: Bytes,
    shut: bool,
}

impl Duplex {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream: Some(stream),
            unread: Bytes::new(),
            shut: false,
        }
    }

    fn stream(&mut self) -> io::Result<&mut Stream> {
        self.stream
            .as_mut()
            .ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Duplex {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = ready!(self.stream()?.receiver.poll_chunk(cx))?.unwrap_or_default();
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Duplex {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream()?.sender.poll_copy(cx, data)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.sender.finish();
        self.shut = true;
        Poll::Ready(Ok(()))
    }
}

impl Drop for Duplex {
    /// As with TCP, a reset now could overtake the last bytes, so the other side ends first.
    fn drop(&mut self) {
        if let Some(mut stream) = self.stream.take().filter(|_| self.shut)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let draining = async move { while let Ok(Some(_)) = stream.receiver.chunk().await {} };
            runtime.spawn(tokio::time::timeout(LINGER, draining));
        }
    }
}
