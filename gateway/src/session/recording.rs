//! Records what an ordinary session's terminal shows.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::client::{ChannelIo, Output, Stream};
use crate::audit::{AsciicastWriter, Audit, SandboxRef};
use crate::model::error::Error;
use parking_lot::Mutex;

struct Recorded {
    client: Arc<dyn Output>,
    cast: Arc<Mutex<AsciicastWriter>>,
}

#[async_trait]
impl Output for Recorded {
    async fn write(&self, stream: Stream, data: Bytes) {
        if stream == Stream::Stdout {
            self.cast.lock().output(&data);
        }
        self.client.write(stream, data).await;
    }

    async fn end(&self) {
        self.client.end().await;
    }
}

/// Records what `client` is shown from now on. Fails if the session must not go ahead unrecorded.
pub async fn record_terminal(
    audit: &Audit,
    sandbox: &SandboxRef,
    size: arq_wire::WindowSize,
    client: &mut ChannelIo,
) -> Result<(), Error> {
    if let Some(cast) = audit.begin_recording(sandbox, size, false)? {
        tap(client, cast);
    }
    Ok(())
}

fn tap(client: &mut ChannelIo, cast: AsciicastWriter) {
    let cast = Arc::new(Mutex::new(cast));
    client.output = Arc::new(Recorded {
        client: client.output.clone(),
        cast: cast.clone(),
    });
    client.requests.on_resize = Some(Box::new(move |size| cast.lock().resize(size)));
}
