//! Divides a link into streams, once the greetings have passed.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::frame::{MAX_FROM_GATEWAY, MAX_FROM_GUEST};
use crate::sender::{SEND_BUFFER, broken};
use crate::{Receiver, Sender, Stream};

/// What one stream can have in flight: all that a stalled stream holds, and all that a flooding
/// one puts ahead of a keystroke.
const STREAM_WINDOW: u32 = 512 << 10;
/// The most that HTTP/2 allows, so that stalled streams do not use it up.
const LINK_WINDOW: u32 = (1 << 31) - 1;
pub const MAX_FRAME: u32 = 128 << 10;
/// The memory for small frames that have been read off the link and not yet joined.
const SMALL_FRAME_BUDGET: usize = 32 << 20;
/// Data that crosses a reset counts as an error to h2, which would close the link at the 1024th.
const MAX_STREAM_ERRORS: usize = 1 << 16;

/// The gateway's side of a link. It must be polled for any stream to move.
pub type Connection<T> = h2::client::Connection<T, Bytes>;

/// Opens streams on a [`Connection`].
#[derive(Debug)]
pub struct Opener {
    requests: h2::client::SendRequest<Bytes>,
    /// Each open stream holds a clone.
    tally: Arc<()>,
}

pub async fn connect<T: AsyncRead + AsyncWrite + Unpin>(
    io: T,
) -> io::Result<(Opener, Connection<T>)> {
    let (requests, connection) = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_send_buffer_size(SEND_BUFFER)
        .data_frame_budget(SMALL_FRAME_BUDGET)
        .max_local_error_reset_streams(Some(MAX_STREAM_ERRORS))
        .max_header_list_size(1024)
        .enable_push(false)
        .handshake(io)
        .await
        .map_err(broken)?;
    Ok((
        Opener {
            requests,
            tally: Arc::default(),
        },
        connection,
    ))
}

impl Opener {
    pub async fn open(&self) -> io::Result<Stream> {
        let request = http::Request::post("http://guest/")
            .body(())
            .map_err(io::Error::other)?;
        let mut requests = self.requests.clone().ready().await.map_err(broken)?;
        let (response, sending) = requests.send_request(request, false).map_err(broken)?;
        let receiving = async { response.await.map(http::Response::into_body) };
        Ok(Stream {
            sender: Sender::new(sending),
            receiver: Receiver::new(receiving, MAX_FROM_GUEST, Some(self.tally.clone())),
        })
    }

    pub fn open_streams(&self) -> usize {
        Arc::strong_count(&self.tally) - 1
    }
}

/// The guest's side of a link. [`Acceptor::next`] must be polled for any stream to move.
pub struct Acceptor<T>(h2::server::Connection<T, Bytes>);

pub async fn accept<T: AsyncRead + AsyncWrite + Unpin>(io: T) -> io::Result<Acceptor<T>> {
    h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .max_frame_size(MAX_FRAME)
        .max_send_buffer_size(SEND_BUFFER)
        .data_frame_budget(SMALL_FRAME_BUDGET)
        .max_local_error_reset_streams(None)
        .max_pending_accept_reset_streams(MAX_STREAM_ERRORS)
        .handshake(io)
        .await
        .map(Acceptor)
        .map_err(broken)
}

impl<T: AsyncRead + AsyncWrite + Unpin> Acceptor<T> {
    /// `None` when the link has ended.
    pub async fn next(&mut self) -> Option<Stream> {
        loop {
            let (request, mut respond) = self.0.accept().await?.ok()?;
            if let Ok(sending) = respond.send_response(http::Response::new(()), false) {
                let receiving = std::future::ready(Ok(request.into_body()));
                return Some(Stream {
                    sender: Sender::new(sending),
                    receiver: Receiver::new(receiving, MAX_FROM_GATEWAY, None),
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    struct Pair(Opener, mpsc::Receiver<Stream>);

    impl Pair {
        async fn new() -> Self {
            let (near, far) = tokio::io::duplex(64 << 10);
            let (accepted, streams) = mpsc::channel(8);
            tokio::spawn(async move {
                let mut acceptor = accept(far).await.unwrap();
                while let Some(stream) = acceptor.next().await {
                    accepted.send(stream).await.unwrap();
                }
            });
            let (opener, connection) = connect(near).await.unwrap();
            tokio::spawn(connection);
            Self(opener, streams)
        }

        async fn stream(&mut self) -> (Stream, Stream) {
            (self.0.open().await.unwrap(), self.1.recv().await.unwrap())
        }
    }

    #[tokio::test]
    async fn a_half_closed_stream_still_carries_the_answer() {
        let (mut gateway, mut guest) = Pair::new().await.stream().await;
        gateway.sender.finish();
        assert_eq!(guest.receiver.chunk().await.unwrap(), None);
        guest.sender.send("answer".into()).await.unwrap();
        guest.sender.finish();
        drop(guest);
        assert_eq!(gateway.receiver.chunk().await.unwrap().unwrap(), "answer");
        assert_eq!(gateway.receiver.chunk().await.unwrap(), None);
    }

    #[tokio::test]
    async fn an_end_is_an_end_though_the_other_half_was_open() {
        let (mut gateway, mut guest) = Pair::new().await.stream().await;
        guest.sender.send("all".into()).await.unwrap();
        guest.sender.finish();
        drop(guest);
        gateway.sender.abandoned().await;
        assert_eq!(gateway.receiver.chunk().await.unwrap().unwrap(), "all");
        assert_eq!(gateway.receiver.chunk().await.unwrap(), None);
    }

    #[tokio::test]
    async fn an_abort_comes_after_the_data() {
        let (mut gateway, mut guest) = Pair::new().await.stream().await;
        guest.sender.send("answer".into()).await.unwrap();
        guest.sender.abort();
        drop(guest);
        assert_eq!(gateway.receiver.chunk().await.unwrap().unwrap(), "answer");
        assert!(gateway.receiver.chunk().await.is_err());
    }

    #[tokio::test]
    async fn a_reset_does_not_overtake_what_was_flushed() {
        let (mut gateway, mut guest) = Pair::new().await.stream().await;
        gateway.sender.send(vec![7; 300_000].into()).await.unwrap();
        gateway.sender.flush().await.unwrap();
        drop(gateway);
        let mut arrived = 0;
        while let Ok(Some(chunk)) = guest.receiver.chunk().await {
            arrived += chunk.len();
        }
        assert_eq!(arrived, 300_000);
    }

    #[tokio::test]
    async fn a_reset_is_never_an_end() {
        let mut pair = Pair::new().await;
        let (mut gateway, guest) = pair.stream().await;
        drop(guest);
        assert!(gateway.receiver.chunk().await.is_err());
        let (gateway, mut guest) = pair.stream().await;
        drop(gateway);
        assert!(guest.receiver.chunk().await.is_err());
    }

    #[tokio::test]
    async fn a_stream_stalled_on_tiny_frames_holds_up_no_other() {
        let mut pair = Pair::new().await;
        let ((_unread, mut stalled), (mut gateway, mut guest)) =
            (pair.stream().await, pair.stream().await);
        for _ in 0..STREAM_WINDOW / 2 {
            stalled.sender.send("ab".into()).await.unwrap();
            tokio::task::coop::consume_budget().await;
        }
        guest.sender.send("key".into()).await.unwrap();
        tokio::select! {
            biased;
            _ = stalled.sender.send("more".into()) => panic!("the window was exceeded"),
            key = gateway.receiver.chunk() => assert_eq!(key.unwrap().unwrap(), "key"),
        }
    }
}
