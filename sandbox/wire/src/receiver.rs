//! The receiving half of a stream.
//!
//! h2 keeps each unread frame apart, at a few hundred bytes apiece and pinning the buffer that it
//! came in. So a task takes frames as they arrive and joins the small ones. The window opens only
//! as the reader takes them, which bounds a stalled stream by its window.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use h2::{FlowControl, RecvStream};
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;

use crate::frame::{Decoder, Kind, invalid};

const SMALL: usize = 32 << 10;

#[derive(Debug, Default)]
struct Arrivals {
    chunks: VecDeque<Bytes>,
    /// Newer than `chunks`.
    joined: BytesMut,
    window: Option<FlowControl>,
    end: Option<End>,
    reader: Option<Waker>,
}

#[derive(Debug, Clone, Copy)]
enum End {
    Finished,
    Reset,
}

#[derive(Debug, Default)]
struct Shared(Mutex<Arrivals>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Arrivals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Arrivals)) {
        let mut arrivals = self.lock();
        change(&mut arrivals);
        if let Some(reader) = arrivals.reader.take() {
            reader.wake();
        }
    }

    async fn fill(
        &self,
        opening: impl Future<Output = Result<RecvStream, h2::Error>>,
    ) -> Result<End, h2::Error> {
        let mut stream = opening.await?;
        self.lock().window = Some(stream.flow_control().clone());
        while let Some(chunk) = stream.data().await.transpose()? {
            self.update(|arrivals| {
                if chunk.len() < SMALL {
                    return arrivals.joined.extend_from_slice(&chunk);
                }
                if !arrivals.joined.is_empty() {
                    arrivals
                        .chunks
                        .push_back(std::mem::take(&mut arrivals.joined).freeze());
                }
                arrivals.chunks.push_back(chunk);
            });
        }
        // h2 also ends the data, with no error, at a reset whose reason is NO_ERROR, and at the
        // trailers that `Sender::abort` sends. Unread trailers are not the end of the stream.
        Ok(if stream.is_end_stream() {
            End::Finished
        } else {
            End::Reset
        })
    }
}

/// Cancelling any of its calls loses nothing.
#[derive(Debug)]
pub struct Receiver {
    shared: Arc<Shared>,
    filling: AbortHandle,
    decoder: Decoder,
    undecoded: Bytes,
    _tally: Option<Arc<()>>,
}

impl Receiver {
    pub(crate) fn new(
        opening: impl Future<Output = Result<RecvStream, h2::Error>> + Send + 'static,
        max_message: usize,
        tally: Option<Arc<()>>,
    ) -> Self {
        let shared = Arc::new(Shared::default());
        let filler = shared.clone();
        let filling = tokio::spawn(async move {
            let end = filler.fill(opening).await.unwrap_or(End::Reset);
            filler.update(|arrivals| arrivals.end = Some(end));
        });
        Self {
            shared,
            filling: filling.abort_handle(),
            decoder: Decoder::new(max_message),
            undecoded: Bytes::new(),
            _tally: tally,
        }
    }

    pub(crate) fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if !self.undecoded.is_empty() {
            return Poll::Ready(Ok(Some(std::mem::take(&mut self.undecoded))));
        }
        let mut arrivals = self.shared.lock();
        let chunk = arrivals
            .chunks
            .pop_front()
            .unwrap_or_else(|| std::mem::take(&mut arrivals.joined).freeze());
        if !chunk.is_empty() {
            if let Some(window) = &mut arrivals.window {
                let _ = window.release_capacity(chunk.len());
            }
            return Poll::Ready(Ok(Some(chunk)));
        }
        match arrivals.end {
            Some(End::Finished) => Poll::Ready(Ok(None)),
            Some(End::Reset) => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            None => {
                arrivals.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// The next raw bytes. `None` is the other side's end; a reset is an error.
    pub async fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    pub async fn frame<M: DeserializeOwned>(&mut self) -> io::Result<Option<Frame<M>>> {
        loop {
            if let Some((kind, body)) = self.decoder.decode(&mut self.undecoded)? {
                return Ok(Some(match kind {
                    Kind::Stdout => Frame::Stdout(body),
                    Kind::Stderr => Frame::Stderr(body),
                    Kind::Message => Frame::Message(
                        serde_json::from_slice(&body).map_err(|_| invalid("an unknown message"))?,
                    ),
                }));
            }
            match self.chunk().await? {
                Some(chunk) => self.undecoded = chunk,
                None if self.decoder.is_between_frames() => return Ok(None),
                None => return Err(invalid("a frame that was cut short")),
            }
        }
    }

    /// The next frame, which must be a message.
    pub async fn message<M: DeserializeOwned>(&mut self) -> io::Result<M> {
        match self.frame().await? {
            Some(Frame::Message(message)) => Ok(message),
            Some(_) => Err(invalid("output where a message was due")),
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.filling.abort();
    }
}

#[derive(Debug, PartialEq)]
pub enum Frame<M> {
    Stdout(Bytes),
    Stderr(Bytes),
    Message(M),
}
