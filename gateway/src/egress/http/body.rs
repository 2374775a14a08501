//! A server's body on its way to the client, unchanged.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

/// Sees each part of a body before the client does. It is dropped as the body ends or breaks off.
pub trait Tap: Send + Sync {
    fn see(&mut self, bytes: &[u8]);
}

pub struct Passed {
    body: Incoming,
    pub(super) tap: Option<Box<dyn Tap>>,
}

impl From<Incoming> for Passed {
    fn from(body: Incoming) -> Self {
        Self { body, tap: None }
    }
}

impl Body for Passed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        let data = frame.as_ref().and_then(|it| it.as_ref().ok()?.data_ref());
        if let (Some(tap), Some(data)) = (&mut self.tap, data) {
            tap.see(data);
        }
        if frame.is_none() || self.body.is_end_stream() {
            self.tap = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
