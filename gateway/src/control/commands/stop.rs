//! `stop`: stops sandboxes and keeps their files.

use serde::Serialize;

use super::several::{MAX_NAMES, Outcomes, Several};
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
    #[arg(value_name = "SANDBOX", required = true, num_args = 1..=MAX_NAMES)]
    sandboxes: Vec<NameArg>,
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

impl Command for Stop {
    type Subject = Vec<Sandbox>;
    type View = Several<Stopped>;
    const PROGRESS: &'static str = "stopping the sandbox";

    fn audit_words(&self, words: &mut Words) {
        self.sandboxes.iter().fold(words, Words::name).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Vec<Sandbox>>, Error> {
        gate.sandboxes(Action::Stop, &self.sandboxes).await
    }

    async fn run(
        self,
        found: Vec<Sandbox>,
        context: Context<'_>,
    ) -> Result<Reply<Self::View>, Error> {
        let force = if self.force { Force::Yes } else { Force::No };
        let (sandboxes, caller) = (&context.services.sandboxes, context.caller);
        let mut outcomes = Outcomes::for_names(self.sandboxes.len());
        for sandbox in found {
            let stopped = sandboxes.stop(&caller.user, &sandbox, force).await;
            let view = Stopped {
                sandbox: sandbox.clone().into(),
                state: state_name(&State::Stopped),
            };
            outcomes.add(&sandbox, stopped.map(|()| view), caller);
        }
        outcomes.reply(&context).await
    }
}

impl View for Stopped {
    fn text(&self, caller: &Caller) -> String {
        format!("Stopped {}.\n", self.sandbox.name_for(caller))
    }
}
