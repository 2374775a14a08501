//! `rewind`: puts a sandbox's files and conversation back, and starts its agent again.

use serde::Serialize;

use super::checkpoints::CANNOT;
use super::file_jobs::persistent;
use super::summary::Identified;
use crate::auth::{Action, Permit};
use crate::checkpoint::RewindOptions;
use crate::config::Home;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::MomentArg;
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::Sandbox;
use crate::session::StartOptions;

#[derive(clap::Args)]
pub struct Rewind {
    #[arg(value_name = "SANDBOX")]
    sandbox: MomentArg,
    /// The checkpoint; by default the one from before the last turn
    #[arg(value_name = "N")]
    to: Option<u32>,
    /// Leave the conversation as it is
    #[arg(long)]
    files_only: bool,
    /// Even while the agent works
    #[arg(long, short)]
    force: bool,
    /// Take no checkpoint of now, so that it cannot be undone
    #[arg(long)]
    discard: bool,
}

#[derive(Serialize)]
pub struct Rewound {
    #[serde(flatten)]
    sandbox: Identified,
    number: u32,
    /// The checkpoint of just before.
    undo: Option<u32>,
    /// Whether a program was ended on the main terminal, and runs again.
    restarted: bool,
    /// Its reason and label.
    #[serde(skip)]
    description: String,
    #[serde(skip)]
    has_shared_home: bool,
}

impl Command for Rewind {
    /// With the permit to start its main terminal, if the caller has that.
    type Subject = (Sandbox, Option<Permit>);
    type View = Rewound;
    const PROGRESS: &'static str = "rewinding";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.moment(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Self::Subject>, Error> {
        let found = persistent(gate, Action::Rewind, &self.sandbox.sandbox, CANNOT).await?;
        let starting = gate
            .sandbox_or_new(Action::StartTerminal, &self.sandbox.sandbox)
            .await
            .ok();
        Ok(found.map(|sandbox| {
            (
                sandbox,
                starting.map(|it| it.into_parts().1.first().clone()),
            )
        }))
    }

    async fn run(
        self,
        (sandbox, starting): Self::Subject,
        context: Context<'_>,
    ) -> Result<Reply<Rewound>, Error> {
        let (checkpoints, sandboxes) = (&context.services.checkpoints, &context.services.sandboxes);
        let reference = sandbox.reference();
        checkpoints.caught_up(sandboxes, &sandbox).await;
        let [to] = self.sandbox.numbers([self.to])?;
        // So that nothing is started for a number that is wrong.
        checkpoints.find(&reference, to)?;
        let options = RewindOptions {
            to,
            files_only: self.files_only,
            force: self.force,
            discard: self.discard,
        };
        let (link, session) = sandboxes.enter(&sandbox).await?;
        let _until_it_runs_again = context.must_finish().await;
        let attempt = checkpoints.rewind(&reference, &link, options).await;
        sandboxes.leave(&sandbox, session).await;
        let attempt = attempt?;
        let mut restarted = false;
        if let (Some(words), Some(permit), true) = (attempt.program, starting, link.is_open()) {
            let is_before_all = attempt
                .outcome
                .as_ref()
                .is_ok_and(|it| it.0.is_before_any_conversation());
            match start_again(permit, &words, is_before_all && !self.files_only, &context).await {
                Ok(()) => restarted = true,
                Err(error) => {
                    context
                        .console
                        .note(&format!("the agent was not started again: {error}"))
                        .await
                }
            }
        }
        let (checkpoint, undo) = attempt.outcome?;
        let profile = context
            .permit
            .config()
            .profiles
            .get(&reference.name.profile);
        Ok(Reply::Show(Rewound {
            sandbox: sandbox.into(),
            number: checkpoint.number,
            description: match &checkpoint.label {
                Some(label) => format!("{}: {label}", checkpoint.reason.name()),
                None => checkpoint.reason.name().into(),
            },
            undo,
            restarted,
            has_shared_home: profile.is_some_and(|it| it.home == Home::Shared),
        }))
    }
}

/// `words` are those of the program that was ended. One that asked for permissions does so again.
pub(super) async fn start_again(
    permit: Permit,
    words: &[String],
    fresh: bool,
    context: &Context<'_>,
) -> Result<(), Error> {
    let bypass = &permit.target()?.profile.bypass_args;
    let options = StartOptions {
        no_bypass: !bypass.iter().all(|it| words.contains(it)),
        fresh,
        ..StartOptions::default()
    };
    let (terminals, request) = (
        context.services.sessions.terminals(),
        context.request.clone(),
    );
    let ready = terminals
        .prepare(
            context.connection,
            permit,
            request,
            options,
            context.console.channel(),
        )
        .await?;
    ready.keep_running().await.map(drop)
}

impl View for Rewound {
    fn text(&self, caller: &Caller) -> String {
        let name = self.sandbox.name_for(caller);
        let mut text = format!(
            "Rewound {name} to checkpoint {} ({}). Pushes and other outside effects stay.\n",
            self.number, self.description
        );
        if let Some(undo) = self.undo {
            text += &format!(
                "To undo this: {}\n",
                caller.command(format!("rewind {name} {undo}"))
            );
        }
        text
    }

    fn note(&self) -> Option<String> {
        self.has_shared_home.then(|| {
            "the home is shared, so it stays as it is, and with it the conversation".into()
        })
    }
}
