//! A link's Unix socket. It differs from tokio's in two ways.
//!
//! It asks for room to write only when there is none. Otherwise the kernel wakes the writer each
//! time that the other side reads, which is twice more for every keystroke.
//!
//! It keeps any descriptor that is sent over it, and then fails. A plain read would close that
//! descriptor, and the sender can make a close take as long as it likes, with `SO_LINGER`.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown,
    recvmsg, sendmsg, sockopt,
};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use crate::readiness::{Watch, watch};

/// Enough that a window of data takes few wake-ups.
const SEND_BUFFER: usize = 1 << 20;
/// The most that Linux passes in one message.
const MAX_DESCRIPTORS: usize = 253;
/// A shorter write is taken for the end of a bulk transfer.
const BULK: usize = 4096;

pub struct UnixSocket {
    readable: Watch,
    /// The same socket, since epoll takes each descriptor only once.
    twin: Arc<OwnedFd>,
    writable: Option<Watch>,
    unwanted: Vec<OwnedFd>,
}

impl UnixSocket {
    /// It uses two copies of `socket`, so the caller decides where a failure closes that.
    pub fn new(socket: &UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Otherwise a read throws urgent data away, with its descriptors.
        sockopt::set_socket_oobinline(socket, true)?;
        sockopt::set_socket_send_buffer_size(socket, SEND_BUFFER)?;
        let copy = || socket.try_clone().map(|it| Arc::new(it.into()));
        Ok(Self {
            readable: watch(&copy()?, Interest::READABLE)?,
            twin: copy()?,
            writable: None,
            unwanted: Vec::new(),
        })
    }
}

impl AsyncRead for UnixSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while this.unwanted.is_empty() {
            let mut readiness = ready!(this.readable.poll_read_ready(cx))?;
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let room = &mut [IoSliceMut::new(buffer.initialize_unfilled())];
            let count = match recvmsg(&this.readable, room, &mut control, RecvFlags::CMSG_CLOEXEC) {
                Err(Errno::AGAIN) => {
                    readiness.clear_ready();
                    continue;
                }
                received => received?.bytes,
            };
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                    this.unwanted.extend(descriptors);
                }
            }
            if this.unwanted.is_empty() {
                // A short read has emptied the socket, which saves asking again.
                if (1..buffer.remaining()).contains(&count) {
                    readiness.clear_ready();
                }
                buffer.advance(count);
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, "a descriptor")))
    }
}

impl AsyncWrite for UnixSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        loop {
            let mut control = SendAncillaryBuffer::default();
            match sendmsg(&this.twin, data, &mut control, SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN) => {}
                sent => {
                    let count = sent?;
                    this.writable.take_if(|_| count < BULK);
                    return Poll::Ready(Ok(count));
                }
            }
            match &this.writable {
                Some(writable) => ready!(writable.poll_write_ready(cx))?.clear_ready(),
                None => this.writable = Some(watch(&this.twin, Interest::WRITABLE)?),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.twin, Shutdown::Write)?))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_writer_waits_for_room_and_then_stops_watching_for_it() {
        let (near, far) = UnixStream::pair().unwrap();
        let [mut near, mut far] = [near, far].map(|it| UnixSocket::new(&it).unwrap());
        let sent = Vec::from_iter((0..8 << 20).map(|it: u32| (it % 251) as u8));
        let mut received = vec![0; sent.len()];
        tokio::try_join!(near.write_all(&sent), far.read_exact(&mut received)).unwrap();
        assert!(sent == received);

        near.write_u8(7).await.unwrap();
        assert!(near.writable.is_none());
        drop(near);
        received.clear();
        far.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, [7]);
    }
}
