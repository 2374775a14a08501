//! Copies between a channel and a stream of a link, or a socket.

use std::io;
use std::pin::pin;
use std::time::Duration;

use arq_wire::Sender;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, WriteHalf};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use super::client::{ChannelIo, Input, Stream};
use crate::model::error::Error;

/// How long input is still delivered after its client has ended it and closed the channel.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Lets the end of the input out before a reset replaces it. The data itself is flushed.
const END_IN_FLIGHT: Duration = Duration::from_millis(250);
const SOCKET_READ_SIZE: usize = 32 << 10;

/// Where a channel's input goes.
trait Sink {
    async fn send(&mut self, data: Bytes) -> io::Result<()>;

    /// Passes EOF on.
    async fn end(&mut self);

    /// Returns once the far end is known to take no more.
    async fn abandoned(&mut self);
}

impl Sink for Sender {
    async fn send(&mut self, data: Bytes) -> io::Result<()> {
        Sender::send(self, data).await
    }

    async fn end(&mut self) {
        let _ = self.flush().await;
        self.finish();
    }

    async fn abandoned(&mut self) {
        Sender::abandoned(self).await;
    }
}

impl<S: AsyncWrite> Sink for WriteHalf<S> {
    async fn send(&mut self, data: Bytes) -> io::Result<()> {
        self.write_all(&data).await
    }

    async fn end(&mut self) {
        let _ = self.shutdown().await;
    }

    async fn abandoned(&mut self) {
        std::future::pending().await
    }
}

/// Passes input on until it ends or the far end stops reading. The latter is no error, since the
/// far end may still have output on its way.
async fn send_input(input: &mut dyn Input, sink: &mut impl Sink) -> Result<(), Error> {
    loop {
        let data = tokio::select! {
            biased;
            data = input.read() => data?,
            () = sink.abandoned() => return Ok(()),
        };
        let Some(data) = data else {
            sink.end().await;
            return Ok(());
        };
        if sink.send(data).await.is_err() {
            return Ok(());
        }
    }
}

/// Feeds a program, and returns when the client is gone. Input that the client sent whole is still
/// delivered for `linger` after that, as sshd does.
pub(super) async fn copy_input(
    input: &mut dyn Input,
    sender: &mut Sender,
    closed: &CancellationToken,
    linger: Duration,
) -> Result<(), Error> {
    let sending = async {
        send_input(input, sender).await?;
        // What the program no longer takes is dropped.
        while input.read().await?.is_some() {}
        Ok(())
    };
    let feeding = async {
        match sending.await {
            Ok(()) => {
                closed.cancelled().await;
                sleep(END_IN_FLIGHT).await;
                Ok(())
            }
            Err(_) if closed.is_cancelled() => Ok(()),
            Err(error) => Err(error),
        }
    };
    tokio::select! {
        fed = feeding => fed,
        () = client_gone(closed, linger) => Ok(()),
    }
}

/// Returns `linger` after the client has left.
pub(super) async fn client_gone(closed: &CancellationToken, linger: Duration) {
    closed.cancelled().await;
    sleep(linger).await;
}

/// Carries a forwarded connection between a channel and a stream of a link.
pub async fn relay(client: ChannelIo, far_end: arq_wire::Stream) {
    let chunks = stream::try_unfold(far_end.receiver, |mut receiver| async move {
        io::Result::Ok(receiver.chunk().await?.map(|data| (data, receiver)))
    });
    join(client, far_end.sender, chunks).await;
}

/// Carries a forwarded connection between a channel and a socket of the gateway's own.
pub async fn relay_socket(client: ChannelIo, socket: impl AsyncRead + AsyncWrite) {
    let (reader, writer) = tokio::io::split(socket);
    join(
        client,
        writer,
        ReaderStream::with_capacity(reader, SOCKET_READ_SIZE),
    )
    .await;
}

/// Copies both ways, with half-close, until both directions have ended or one breaks.
async fn join(
    mut client: ChannelIo,
    mut sink: impl Sink,
    source: impl futures_util::Stream<Item = io::Result<Bytes>>,
) {
    let (input_sent, sent_input) = oneshot::channel();
    let upward = async {
        send_input(&mut *client.input, &mut sink)
            .await
            .map_err(io::Error::other)?;
        let _ = input_sent.send(());
        io::Result::Ok(())
    };
    let downward = async {
        let mut source = pin!(source);
        while let Some(data) = source.try_next().await? {
            client.output.write(Stream::Stdout, data).await;
        }
        client.output.end().await;
        Ok(())
    };
    let leaving = async {
        client.closed.cancelled().await;
        if let Ok(Ok(())) = timeout(DRAIN_TIMEOUT, sent_input).await {
            sleep(END_IN_FLIGHT).await;
        }
    };
    tokio::select! {
        _ = async { tokio::try_join!(upward, downward) } => {}
        () = leaving => {}
    }
}
