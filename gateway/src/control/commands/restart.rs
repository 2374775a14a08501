//! `restart`: gives sandboxes their profile's changes, and brings their agents back.

use std::time::Duration;

use arq_wire::agent::AgentState;
use serde::Serialize;
use tokio::time::sleep;

use super::rest::Standing;
use super::rewind::start_again;
use super::several::{MAX_NAMES, Outcomes, Several};
use super::summary::Identified;
use crate::auth::{Action, Resource};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::{Filter, State};
use crate::guest::Link;
use crate::model::error::Error;
use crate::sandbox::{Force, Sandbox};

/// How often `--when-idle` looks at the sandboxes that are left.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Restart {
    #[arg(value_name = "SANDBOX", required_unless_present = "pending", num_args = 1..=MAX_NAMES)]
    sandboxes: Vec<NameArg>,
    /// All of yours that run and have changes pending
    #[arg(long, conflicts_with = "sandboxes")]
    pending: bool,
    /// With --pending: everyone's, for admins
    #[arg(long, requires = "pending", conflicts_with = "sandboxes")]
    all: bool,
    /// Wait until each has no session, and its agent is at rest
    #[arg(long)]
    when_idle: bool,
    /// Even if it is in use
    #[arg(long, short, conflicts_with = "when_idle")]
    force: bool,
}

#[derive(Serialize)]
pub struct Restarted {
    #[serde(flatten)]
    sandbox: Identified,
    /// Whether a program ran on the main terminal, and does again.
    resumed: bool,
}

impl Command for Restart {
    type Subject = Vec<Sandbox>;
    type View = Several<Restarted>;
    const PROGRESS: &'static str = "restarting";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        self.sandboxes.iter().fold(words, Words::name).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Vec<Sandbox>>, Error> {
        match self.pending {
            true => Ok(gate.listing(self.all)?.map(|()| Vec::new())),
            false => gate.sandboxes(Action::Stop, &self.sandboxes).await,
        }
    }

    async fn run(
        self,
        named: Vec<Sandbox>,
        context: Context<'_>,
    ) -> Result<Reply<Self::View>, Error> {
        let mut left = match self.pending {
            true => self.with_changes(&context).await?,
            false => named,
        };
        if left.is_empty() {
            context
                .console
                .note("no running sandbox has changes pending")
                .await;
        }
        let mut outcomes = Outcomes::for_names(self.sandboxes.len());
        for round in 0.. {
            for sandbox in std::mem::take(&mut left) {
                let name = context.caller.name(&sandbox.owner, &sandbox.meta.name);
                match self.try_restart(&sandbox, &context).await {
                    Ok(Ok(view)) => outcomes.add(&sandbox, Ok(view), context.caller),
                    Ok(Err(why)) if self.when_idle => {
                        if round == 0 {
                            context
                                .console
                                .note(&format!("waiting for {name}, as {why}"))
                                .await;
                        }
                        left.push(sandbox);
                    }
                    Ok(Err(why)) => {
                        let error = Error::conflict(format!("{name} is in use, as {why}"));
                        outcomes.add(
                            &sandbox,
                            Err(error.with_hint("add --when-idle, or --force")),
                            context.caller,
                        );
                    }
                    Err(error) => outcomes.add(&sandbox, Err(error), context.caller),
                }
            }
            if left.is_empty() {
                break;
            }
            tokio::select! {
                () = sleep(LOOK_AGAIN) => {}
                () = context.console.interrupted() => return Err(Error::conflict("interrupted")),
            }
        }
        outcomes.reply(&context).await
    }
}

impl Restart {
    async fn with_changes(&self, context: &Context<'_>) -> Result<Vec<Sandbox>, Error> {
        let (sandboxes, user) = (&context.services.sandboxes, &context.caller.user);
        let filter = if self.all {
            Filter::All
        } else {
            Filter::Owner(user)
        };
        let mut listed = sandboxes.list(user, filter).await?;
        listed.retain(|it| it.state == State::Running && !it.meta.ephemeral);
        let described = sandboxes.describe(user, listed).await.into_iter();
        Ok(described
            .filter(|it| it.pending)
            .map(|it| it.sandbox)
            .collect())
    }

    /// The inner error says why the sandbox is in use.
    async fn try_restart(
        &self,
        sandbox: &Sandbox,
        context: &Context<'_>,
    ) -> Result<Result<Restarted, &'static str>, Error> {
        let (sandboxes, user) = (&context.services.sandboxes, &context.caller.user);
        // First, so that nothing is stopped that could not be started.
        let resource = Resource::sandbox(&sandbox.owner, &sandbox.meta.name);
        let starting = (context.connection.identity).authorize(Action::StartTerminal, resource)?;
        let found = sandboxes
            .list(user, Filter::Id(&sandbox.meta.id))
            .await?
            .pop();
        let sandbox = found.ok_or_else(|| Error::not_found("it has been removed meanwhile"))?;
        let link = sandboxes.link_of(&sandbox).await;
        if !self.force
            && let Some(why) = use_of(&sandbox, link.as_deref()).await?
        {
            return Ok(Err(why));
        }
        let _until_it_runs_again = context.must_finish().await;
        let program = match &link {
            Some(link) => end_program(link).await,
            None => None,
        };
        if sandbox.state != State::Stopped {
            let force = if self.force { Force::Yes } else { Force::No };
            sandboxes.stop(user, &sandbox, force).await?;
        }
        let _session = sandboxes.enter(&sandbox).await?;
        if let Some(words) = &program {
            start_again(starting, words, false, context).await?;
        }
        Ok(Ok(Restarted {
            sandbox: sandbox.into(),
            resumed: program.is_some(),
        }))
    }
}

/// Ends the program on the main terminal, and returns its words if there was one. An older guest cannot
/// tell them, and its program then comes back with its permission prompts on.
async fn end_program(link: &Link) -> Option<Vec<String>> {
    if let Ok(hold) = link.hold().await {
        return hold.release().await;
    }
    let status = link.terminal_status().await.ok()??;
    status.exit.is_none().then(Vec::new)
}

/// Why a restart would cut something short, if it would.
async fn use_of(sandbox: &Sandbox, link: Option<&Link>) -> Result<Option<&'static str>, Error> {
    if sandbox.channels > 0 {
        return Ok(Some("a session is open"));
    }
    let link = match link {
        Some(link) if !sandbox.is_being_set_up => link,
        None if !matches!(sandbox.state, State::Running | State::Starting) => return Ok(None),
        _ => return Ok(Some("it is starting, or being set up")),
    };
    if link
        .terminal_status()
        .await?
        .is_none_or(|it| it.exit.is_some())
    {
        return Ok(None);
    }
    let status = link.agent_status().await.ok();
    Ok(
        match status
            .filter(|it| it.report.is_some())
            .map(|it| Standing::of(&it).state)
        {
            None => Some("a program runs that does not report its state"),
            Some(AgentState::Working) => Some("its agent is working"),
            Some(AgentState::Blocked) => Some("its agent waits for an answer"),
            Some(AgentState::Idle | AgentState::Done | AgentState::Error) => None,
        },
    )
}

impl View for Restarted {
    fn text(&self, caller: &Caller) -> String {
        let program = if self.resumed {
            ", and the program on its main terminal"
        } else {
            ""
        };
        format!("Restarted {}{program}.\n", self.sandbox.name_for(caller))
    }
}
