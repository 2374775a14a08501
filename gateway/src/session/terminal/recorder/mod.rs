//! Follows each sandbox's main terminal, attached or not, into the timeline and a recording.
//!
//! The guest is not trusted to go along with it. `follower` keeps a stream from it open, and
//! `program` records what comes on that stream.

mod follower;
mod program;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;

use crate::audit::{Audit, SandboxRef};
use crate::config::LiveConfig;
use crate::guest::Link;
use crate::model::error::Error;
use crate::runtime::Tasks;
use crate::sandbox::{LifecycleHook, SandboxHandle};
use follower::TerminalFollower;

pub struct Recorder {
    config: LiveConfig,
    audit: Arc<Audit>,
    tasks: Tasks,
}

impl Recorder {
    pub fn new(config: LiveConfig, audit: Arc<Audit>, tasks: Tasks) -> Arc<Self> {
        Arc::new(Self {
            config,
            audit,
            tasks,
        })
    }
}

#[async_trait]
impl LifecycleHook for Recorder {
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error> {
        let Some(owner) = handle.owner().filter(|_| !handle.sandbox.ephemeral) else {
            return Ok(());
        };
        let follower = TerminalFollower {
            sandbox: SandboxRef::new(&handle.sandbox, owner),
            link,
            config: self.config.clone(),
            audit: self.audit.clone(),
            on_output: Box::new(move || handle.touch()),
        };
        follower.start(&self.tasks).await
    }
}
