//! A client's TCP socket, tuned for latency, which the connection can watch while russh uses it.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// Enough reads to cover the key exchange, the login and the first channel's requests.
const HANDSHAKE_READS: u8 = 48;
/// The least and the most that is read at once. russh by itself makes two reads for each packet.
const SMALL_READ: usize = 2 << 10;
const BULK_READ: usize = 128 << 10;

#[derive(Clone)]
pub struct Socket {
    /// Replaced by [`Self::move_here`], for all clones.
    stream: Arc<Mutex<Arc<TcpStream>>>,
    /// Has no memory while the socket is idle.
    unread: BytesMut,
    read_size: usize,
    quick_acks_left: u8,
}

impl Socket {
    pub fn new(stream: TcpStream, keepalive: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        // Notices a dead peer even while the gateway is not reading, when SSH keepalives cannot.
        let seconds = keepalive.clamp(Duration::from_secs(1), Duration::from_secs(7200));
        SockRef::from(&stream).set_tcp_keepalive(
            &TcpKeepalive::new()
                .with_time(seconds)
                .with_interval(seconds),
        )?;
        Ok(Self {
            stream: Arc::new(Mutex::new(stream.into())),
            unread: BytesMut::new(),
            read_size: SMALL_READ,
            quick_acks_left: HANDSHAKE_READS,
        })
    }

    fn stream(&self) -> Arc<TcpStream> {
        self.stream.lock().clone()
    }

    /// Has this runtime watch the socket. If it cannot, the one that accepted it goes on doing so.
    pub fn move_here(&self) {
        let copy = self.stream().as_fd().try_clone_to_owned();
        if let Ok(moved) = copy.and_then(|it| TcpStream::from_std(it.into())) {
            *self.stream.lock() = moved.into();
        }
    }

    /// Returns when the connection is reset or times out.
    pub async fn broken(&self) {
        let _ = self.stream().ready(Interest::ERROR).await;
    }

    /// OpenSSH leaves Nagle's algorithm on until a session starts, so each delayed ACK costs 40 ms.
    fn acknowledge_now(&mut self, stream: &TcpStream) {
        if self.quick_acks_left > 0 {
            self.quick_acks_left -= 1;
            #[cfg(target_os = "linux")]
            let _ = SockRef::from(stream).set_tcp_quickack(true);
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let stream = self.stream();
        loop {
            self.unread = BytesMut::new();
            ready!(stream.poll_read_ready(cx))?;
            self.unread.reserve(self.read_size);
            let count = match stream.try_read_buf(&mut self.unread) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => read?,
            };
            self.read_size = if count < SMALL_READ {
                SMALL_READ
            } else {
                BULK_READ
            };
            self.acknowledge_now(&stream);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Otherwise a flood of small packets would hold the thread for many buffers' worth.
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        if self.unread.is_empty() {
            ready!(self.poll_fill(cx))?;
        }
        turn.made_progress();
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..count]);
        self.unread.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let stream = self.stream();
        loop {
            ready!(stream.poll_write_ready(cx))?;
            match stream.try_write(data) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&*self.stream()).shutdown(Shutdown::Write))
    }
}
