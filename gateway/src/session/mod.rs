//! Runs what a session channel asks for in the container that its login leads to.

mod client;
mod direct;
mod launch;

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::TaskTracker;

pub use client::{Client, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
use direct::Direct;
use launch::{Launch, Program};
pub use launch::{Start, Wanted};

use crate::access::{Destination, Permit};
use crate::config::Profile;
use crate::engine::Engine;
use crate::failure::Failure;

pub struct Sessions {
    engine: Arc<dyn Engine>,
    direct: Direct,
}

impl Sessions {
    /// `tasks` takes the clean-up that outlasts a session, so that shutdown can wait for it.
    pub fn new(engine: Arc<dyn Engine>, timeout: Duration, tasks: TaskTracker) -> Self {
        Self {
            direct: Direct {
                engine: engine.clone(),
                timeout,
                tasks,
            },
            engine,
        }
    }

    pub async fn run(
        &self,
        permit: &Permit,
        to: &Destination,
        start: Start,
        client: Client,
    ) -> Result<Exit, Failure> {
        let container = self.engine.running(&to.profile.container).await?;
        let launch = Launch::plan(start, permit, to, &container.variables)?;
        self.direct.run(&container, launch, client).await
    }

    /// Starts as a session of `profile` would, and runs nothing.
    pub async fn rehearse(&self, profile: &Profile) -> Result<(), Failure> {
        let container = self.engine.running(&profile.container).await?;
        let launch = Launch {
            program: profile
                .command
                .clone()
                .map_or(Program::LoginShell, Program::Argv),
            terminal: None,
            env: profile
                .env
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            workdir: profile.workdir.clone(),
            run_as: profile.run_as.clone(),
        };
        self.direct.rehearse(&container, launch).await
    }
}
