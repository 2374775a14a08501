//! Records what an ordinary session's terminal shows.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::client::{Client, Output, Stream};
use crate::audit::Cast;
use crate::lock::Lock;

struct Recorded {
    client: Arc<dyn Output>,
    cast: Arc<Lock<Cast>>,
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

pub fn tap(client: &mut Client, cast: Cast) {
    let cast = Arc::new(Lock::new(cast));
    client.output = Arc::new(Recorded {
        client: client.output.clone(),
        cast: cast.clone(),
    });
    client.requests.on_resize = Some(Box::new(move |size| cast.lock().resize(size)));
}
