//! Joins a channel to a stream of a link.

use std::time::Duration;

use arq_wire::Sender;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::client::{ChannelIo, Input, Stream};
use crate::model::error::Error;

/// How long input is still delivered after its client has ended it and closed the channel.
const DRAIN: Duration = Duration::from_secs(30);
/// Lets the end of the input out before a reset replaces it. The data itself is flushed.
const END_IN_FLIGHT: Duration = Duration::from_millis(250);

/// Passes input on, and its end. Returns when the client is gone: at once, or with `linger` once
/// the input that it sent whole has been delivered, as sshd does.
pub(super) async fn copy_input(
    input: &mut dyn Input,
    sender: &mut Sender,
    closed: &CancellationToken,
    linger: bool,
) -> Result<(), Error> {
    let feeding = async {
        let whole = pass(input, sender).await;
        if whole.is_err() && !closed.is_cancelled() {
            return whole;
        }
        closed.cancelled().await;
        if whole.is_ok() {
            tokio::time::sleep(END_IN_FLIGHT).await;
        }
        Ok(())
    };
    let leaving = async {
        closed.cancelled().await;
        if linger {
            tokio::time::sleep(DRAIN).await;
        }
    };
    tokio::select! {
        fed = feeding => fed,
        () = leaving => Ok(()),
    }
}

/// What the other side will no longer take is dropped.
async fn pass(input: &mut dyn Input, sender: &mut Sender) -> Result<(), Error> {
    let mut open = true;
    while let Some(data) = input.read().await? {
        open = open && sender.send(data).await.is_ok();
    }
    end(sender).await;
    Ok(())
}

async fn end(sender: &mut Sender) {
    let _ = sender.flush().await;
    sender.finish();
}

/// Carries a forwarded connection until both directions have ended or one breaks.
pub async fn relay(client: ChannelIo, stream: arq_wire::Stream) {
    let ChannelIo {
        mut input,
        output,
        closed,
        ..
    } = client;
    let arq_wire::Stream {
        mut sender,
        mut receiver,
    } = stream;
    let (sent, upward_done) = tokio::sync::oneshot::channel();
    let upward = async {
        loop {
            let data = tokio::select! {
                data = input.read() => data.map_err(drop)?,
                () = sender.abandoned() => break,
            };
            let Some(data) = data else {
                break end(&mut sender).await;
            };
            // A far end that has stopped reading may still have output on its way.
            if sender.send(data).await.is_err() {
                break;
            }
        }
        let _ = sent.send(());
        Ok::<(), ()>(())
    };
    let downward = async {
        while let Some(data) = receiver.chunk().await.map_err(drop)? {
            output.write(Stream::Stdout, data).await;
        }
        output.end().await;
        Ok(())
    };
    let leaving = async {
        closed.cancelled().await;
        if let Ok(Ok(())) = tokio::time::timeout(DRAIN, upward_done).await {
            tokio::time::sleep(END_IN_FLIGHT).await;
        }
    };
    tokio::select! {
        _ = async { tokio::try_join!(upward, downward) } => {}
        () = leaving => {}
    }
}

/// Carries a channel to a socket of the gateway's own, with half-close.
pub async fn relay_socket(client: ChannelIo, mut socket: TcpStream) {
    let ChannelIo {
        mut input,
        output,
        closed,
        ..
    } = client;
    let (mut reader, mut writer) = socket.split();
    let upward = async {
        while let Some(data) = input.read().await.map_err(std::io::Error::other)? {
            writer.write_all(&data).await?;
        }
        writer.shutdown().await
    };
    let downward = async {
        let mut buffer = vec![0; 32 << 10];
        while let count @ 1.. = reader.read(&mut buffer).await? {
            output
                .write(Stream::Stdout, buffer[..count].to_vec().into())
                .await;
        }
        output.end().await;
        Ok(())
    };
    closed
        .run_until_cancelled(async { tokio::try_join!(upward, downward) })
        .await;
}
