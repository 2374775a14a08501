//! Copies bytes between two sockets, for a tunnel, a WebSocket or a door.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf, split};

/// How long the upstream may go on once the way to it has broken.
const RESPONSE_GRACE: Duration = Duration::from_secs(1);
const BUFFER: usize = 64 << 10;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for T {}

/// Copies both ways, with half-close. A side that stops reading may still have its answer to give.
pub async fn relay(downstream: impl Socket, upstream: impl Socket) {
    let (from_downstream, mut to_downstream) = split(downstream);
    let (from_upstream, mut to_upstream) = split(upstream);
    let mut from_downstream = BufReader::with_capacity(BUFFER, from_downstream);
    let mut from_upstream = BufReader::with_capacity(BUFFER, from_upstream);
    let outward = async {
        match copy_buf(&mut from_downstream, &mut to_upstream).await {
            Ok(_) => to_upstream.shutdown().await.or(Ok(())),
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) => {
                tokio::time::sleep(RESPONSE_GRACE).await;
                Err(error)
            }
        }
    };
    let inward = async {
        let copied = copy_buf(&mut from_upstream, &mut to_downstream).await;
        // Also after an error, or dropping `downstream` would discard what was written to it.
        let _ = to_downstream.shutdown().await;
        copied
    };
    let _ = tokio::try_join!(outward, inward);
}
