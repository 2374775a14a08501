//! Pauses a service. A server can recover from its files as they were at one moment, and not from a
//! mixture of several.

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::client::{CONFLICT, NOT_FOUND, status};
use super::objects::Objects;
use crate::engine::EngineError;
use crate::model::error::Error;

/// Keeps a container paused until it is dropped, which a fork may be at any point.
pub struct Pause {
    resumed_on_drop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Pause {
    pub async fn begin(objects: &Objects, container: String) -> Result<Self, EngineError> {
        let (paused, has_paused) = oneshot::channel();
        let (guard, dropped) = oneshot::channel::<()>();
        let objects = objects.clone();
        // One task makes both calls, so that the second cannot overtake the first.
        let task = tokio::spawn(async move {
            let _ = paused.send(pause(&objects, &container).await);
            let _ = dropped.await;
            resume(&objects, &container).await;
        });
        has_paused.await.map_err(Error::internal)??;
        Ok(Self {
            resumed_on_drop: guard,
            task,
        })
    }

    /// As dropping it, and returns once the container runs again.
    pub async fn end(self) {
        drop(self.resumed_on_drop);
        let _ = self.task.await;
    }
}

/// One that is gone or has ended needs no pause.
async fn pause(objects: &Objects, container: &str) -> Result<(), EngineError> {
    let client = &objects.client;
    let api = client.api()?;
    match client.with_timeout(api.pause_container(container)).await {
        Err(error) if matches!(status(&error), Some(NOT_FOUND | CONFLICT)) => Ok(()),
        paused => paused.map_err(|error| client.explain(error)),
    }
}

/// The engine refuses if it is not paused, which is as good.
pub async fn resume(objects: &Objects, container: &str) {
    if let Ok(api) = objects.client.api() {
        let _ = objects.client.call(api.unpause_container(container)).await;
    }
}
