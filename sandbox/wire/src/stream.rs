//! Both halves of a stream, and joining them to a socket.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Receiver, Sender};

/// How long a socket has to take what had arrived when its stream was reset.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const READ_SIZE: usize = 64 << 10;

#[derive(Debug)]
pub struct Stream {
    pub sender: Sender,
    pub receiver: Receiver,
}

impl Stream {
    /// Copies both ways, passing each end on by itself, until both have ended or one breaks.
    pub async fn relay(&mut self, socket: impl AsyncRead + AsyncWrite) -> io::Result<()> {
        let Self { sender, receiver } = self;
        let (mut reader, mut writer) = tokio::io::split(socket);
        let inward = async {
            while let Some(chunk) = receiver.chunk().await? {
                if writer.write_all(&chunk).await.is_err() {
                    // A socket that stops reading may still have its answer to give.
                    return Ok(());
                }
            }
            let _ = writer.shutdown().await;
            io::Result::Ok(())
        };
        let outward = async {
            loop {
                let mut buffer = BytesMut::with_capacity(READ_SIZE);
                let count = tokio::select! {
                    count = reader.read_buf(&mut buffer) => count?,
                    // What has arrived is still written; `inward` then meets the reset.
                    () = sender.abandoned() => return Ok(()),
                };
                if count == 0 {
                    sender.finish();
                    return Ok(());
                }
                // A few bytes must not pin the whole buffer while they wait for window.
                let data = if count < READ_SIZE / 8 {
                    buffer.to_vec().into()
                } else {
                    buffer.freeze()
                };
                if sender.send(data).await.is_err() {
                    return Ok(());
                }
            }
        };
        let mut inward = std::pin::pin!(inward);
        {
            let mut outward = std::pin::pin!(outward);
            tokio::select! {
                done = &mut inward => {
                    done?;
                    return outward.await;
                }
                done = &mut outward => done?,
            }
        }
        let too_late = async {
            sender.abandoned().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            done = inward => done,
            () = too_late => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}
