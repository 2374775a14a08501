//! What is free on the disks that sandboxes fill.

use std::path::PathBuf;

use serde::Serialize;

use crate::config::{Config, Size};
use crate::engine::Engine;
use crate::model::error::Error;

/// `None` is unknown.
#[derive(Serialize)]
pub struct FreeSpace {
    /// On the disk of `state_dir`.
    pub state: Option<Size>,
    /// On the disk of the engine's volumes.
    pub engine: Option<Size>,
}

async fn free_at(folder: Option<PathBuf>) -> Option<Size> {
    let folder = folder?;
    let asking = tokio::task::spawn_blocking(move || rustix::fs::statvfs(folder));
    let disk = asking.await.ok()?.ok()?;
    Some(Size(disk.f_bavail.saturating_mul(disk.f_frsize)))
}

impl FreeSpace {
    pub(super) async fn of(engine: &dyn Engine, config: &Config) -> Self {
        let storage = engine.storage_folder().await.ok().flatten();
        Self {
            state: free_at(Some(config.state_dir.clone())).await,
            engine: free_at(storage).await,
        }
    }

    /// Fails below `min_free_disk`.
    pub(super) fn check(&self, config: &Config) -> Result<(), Error> {
        let least = config.limits.min_free_disk;
        for (whose, free) in [("gateway's state_dir", self.state), ("engine", self.engine)] {
            if let Some(free) = free.filter(|it| *it < least) {
                let message = format!(
                    "the disk of the {whose} has {free} free, which is below the min_free_disk of {least}"
                );
                let hint = format!(
                    "see what takes it with `ssh arq@{} df`, and use `rm` or `prune`",
                    config.host_alias
                );
                return Err(Error::limit(message).with_hint(hint));
            }
        }
        Ok(())
    }
}
