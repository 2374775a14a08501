//! The sending half of a stream.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use serde::Serialize;

use crate::frame::{self, HEADER, Kind};

/// How much of one stream's data may wait to be written to the link.
pub(crate) const SEND_BUFFER: usize = 128 << 10;

/// Writes to a stream. Dropping it before [`Sender::finish`] resets the stream, which the other
/// side never takes for its end.
#[derive(Debug)]
pub struct Sender {
    stream: SendStream<Bytes>,
    finished: bool,
}

pub(crate) fn broken(error: h2::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, error)
}

impl Sender {
    pub(crate) fn new(stream: SendStream<Bytes>) -> Self {
        Self {
            stream,
            finished: false,
        }
    }

    /// How many of `wanted` bytes the other side has room for, at least `least`. h2 would buffer
    /// without bound what is sent beyond that.
    fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        least: usize,
        wanted: usize,
    ) -> Poll<io::Result<usize>> {
        self.stream.reserve_capacity(wanted);
        while self.stream.capacity() < least {
            let closed = || io::Error::from(io::ErrorKind::ConnectionReset);
            ready!(self.stream.poll_capacity(cx))
                .ok_or_else(closed)?
                .map_err(broken)?;
        }
        Poll::Ready(Ok(self.stream.capacity().min(wanted)))
    }

    /// Sends a copy of as much of `data` as there is room for.
    pub(crate) fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        if data.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let room = ready!(self.poll_room(cx, 1, data.len()))?;
        Poll::Ready(
            self.stream
                .send_data(Bytes::copy_from_slice(&data[..room]), false)
                .map(|()| room)
                .map_err(broken),
        )
    }

    pub async fn send(&mut self, mut data: Bytes) -> io::Result<()> {
        while !data.is_empty() {
            let room = poll_fn(|cx| self.poll_room(cx, 1, data.len())).await?;
            self.stream
                .send_data(data.split_to(room), false)
                .map_err(broken)?;
        }
        Ok(())
    }

    pub async fn message(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut buffer = vec![0; HEADER];
        serde_json::to_writer(&mut buffer, message)?;
        self.frame(Kind::Message, buffer).await
    }

    /// Sends all of `buffer` after its first [`HEADER`] bytes, which are room for the header.
    pub async fn frame(&mut self, kind: Kind, mut buffer: Vec<u8>) -> io::Result<()> {
        let length = buffer.len().saturating_sub(HEADER);
        if !(1..=frame::MAX_FROM_GATEWAY).contains(&length) {
            return Err(frame::invalid("a frame that is empty or too long"));
        }
        buffer[..HEADER].copy_from_slice(&frame::header(kind, length));
        self.send(buffer.into()).await
    }

    /// Returns once all that was sent is on the link, where a reset can no longer overtake it.
    pub async fn flush(&mut self) -> io::Result<()> {
        // h2 has no such call, but grants a whole send buffer only when that is empty.
        poll_fn(|cx| self.poll_room(cx, SEND_BUFFER, SEND_BUFFER)).await?;
        self.stream.reserve_capacity(0);
        Ok(())
    }

    /// Ends this half with an error, which the other side meets after all that was sent.
    pub fn abort(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            let _ = self.stream.send_trailers(http::HeaderMap::new());
        }
    }

    /// Ends this half. The other half stays open.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            let _ = self.stream.send_data(Bytes::new(), true);
        }
    }

    /// Returns when the other side resets the stream, or the link is lost.
    pub async fn abandoned(&mut self) {
        let _ = poll_fn(|cx| self.stream.poll_reset(cx)).await;
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.finished {
            self.stream.send_reset(Reason::CANCEL);
        }
    }
}
