//! `stop`: stops a sandbox and keeps its files.

use async_trait::async_trait;
use serde::Serialize;

use super::summary::{Identified, state_name};
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::engine::State;
use crate::model::error::Error;
use crate::sandbox::{Force, Sandbox};

#[derive(clap::Args)]
pub struct Stop {
    sandbox: NameArg,
    /// Even if it is in use
    #[arg(long, short)]
    force: bool,
}

#[derive(Serialize)]
pub struct Stopped {
    #[serde(flatten)]
    sandbox: Identified,
    state: &'static str,
}

#[async_trait]
impl Command for Stop {
    type Subject = Sandbox;
    type View = Stopped;
    const PROGRESS: &'static str = "stopping the sandbox";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Stop, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Stopped>, Error> {
        let force = if self.force { Force::Yes } else { Force::No };
        let sandboxes = &context.services.sandboxes;
        sandboxes
            .stop(&context.caller.user, &sandbox, force)
            .await?;
        Ok(Reply::Show(Stopped {
            sandbox: sandbox.into(),
            state: state_name(&State::Stopped),
        }))
    }
}

impl View for Stopped {
    fn text(&self, caller: &Caller) -> String {
        format!("Stopped {}.\n", self.sandbox.name_for(caller))
    }
}
