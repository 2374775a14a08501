//! A client's TCP socket, tuned for latency, which the connection can watch while russh uses it.

use std::io;
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// Enough reads to cover the key exchange, the login and the first channel's requests.
const HANDSHAKE_READS: u8 = 48;

#[derive(Clone)]
pub struct Socket {
    stream: Arc<TcpStream>,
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
            stream: Arc::new(stream),
            quick_acks_left: HANDSHAKE_READS,
        })
    }

    /// Returns when the connection is reset or times out.
    pub async fn broken(&self) {
        let _ = self.stream.ready(Interest::ERROR).await;
    }

    /// OpenSSH leaves Nagle's algorithm on until a session starts, so each delayed ACK costs 40 ms.
    fn acknowledge_now(&mut self) {
        if self.quick_acks_left > 0 {
            self.quick_acks_left -= 1;
            #[cfg(target_os = "linux")]
            let _ = SockRef::from(&*self.stream).set_tcp_quickack(true);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.stream.poll_read_ready(cx))?;
            match self.stream.try_read_buf(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => {
                    self.acknowledge_now();
                    return Poll::Ready(result.map(drop));
                }
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(cx))?;
            match self.stream.try_write(data) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(&*self.stream).shutdown(Shutdown::Write))
    }
}
