//! Records what an ordinary session's terminal shows.

use std::sync::Arc;

use arq_wire::WindowSize;
use async_trait::async_trait;
use bytes::Bytes;

use super::client::{ChannelIo, Output, Stream};
use crate::audit::{Audit, RecordingWriter, SandboxRef, TerminalKind};
use crate::model::error::Error;

/// Records what `client` is shown from now on. Fails if the session must not go ahead unrecorded.
pub async fn record_terminal(
    audit: &Audit,
    sandbox: &SandboxRef,
    size: WindowSize,
    client: &mut ChannelIo,
) -> Result<(), Error> {
    let begun = audit.begin_recording(sandbox, TerminalKind::Session, size);
    let Some(recording) = begun.await?.map(Arc::new) else {
        return Ok(());
    };
    client.output = Arc::new(RecordedOutput {
        client: client.output.clone(),
        recording: recording.clone(),
    });
    client.requests.on_resize = Some(Box::new(move |size| recording.resize(size)));
    Ok(())
}

struct RecordedOutput {
    client: Arc<dyn Output>,
    recording: Arc<RecordingWriter>,
}

#[async_trait]
impl Output for RecordedOutput {
    async fn write(&self, stream: Stream, data: Bytes) {
        if stream == Stream::Stdout {
            self.recording.output(data.clone()).await;
        }
        self.client.write(stream, data).await;
    }

    async fn end(&self) {
        self.client.end().await;
    }
}
