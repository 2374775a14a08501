//! `run`: gives an agent a task and prints its answer, and makes and starts the sandbox if need be.

use arq_wire::agent::AgentState;
use serde::Serialize;

use super::rest::{INTERRUPTED, Standing, until_rest};
use super::result::Answer;
use super::start::prepare;
use super::wait::expiry;
use crate::auth::{Action, Resource, Target};
use crate::config::Period;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, MAX_TEXT, View};
use crate::control::recipe_args::RecipeArgs;
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::session::{Exit, StartOptions};

#[derive(clap::Args)]
pub struct Run {
    sandbox: NameArg,
    /// Return once the agent has the prompt
    #[arg(long, short)]
    detach: bool,
    /// Stop waiting after this long, such as 30m, with status 124
    #[arg(long, value_name = "DURATION", conflicts_with = "detach")]
    timeout: Option<Period>,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// All that follows ` -- `, as it stands. `-` reads stdin.
    #[arg(last = true, required = true)]
    prompt: String,
}

/// The agent goes on by itself.
#[derive(Serialize)]
pub struct Left {
    sandbox: String,
    state: AgentState,
}

impl Command for Run {
    type Subject = Target;
    type View = Left;
    const PROGRESS: &'static str = "waiting for the agent";
    const NEEDS_RECORD: bool = true;

    /// The prompt is never recorded, as nothing else is that is typed.
    fn audit_words(&self, words: &mut Words) {
        self.recipe.repo.hide_secrets(words.forget_last());
        words.name(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Target>, Error> {
        let starting = gate
            .sandbox_or_new(Action::StartTerminal, &self.sandbox)
            .await?;
        let to = starting.subject();
        let typing = gate.resource(Action::Send, Resource::sandbox(&to.owner, &to.name))?;
        Ok(starting.and(typing).map(|(to, ())| to))
    }

    async fn run(self, to: Target, mut context: Context<'_>) -> Result<Reply<Left>, Error> {
        let (services, caller) = (context.services, context.caller);
        let name = caller.name(&to.owner, &to.name);
        let recipe = self.recipe.checked(&to, &context).await?;
        let prompt = context
            .console
            .text_of(self.prompt, &format!("run {name} -- -"))
            .await?;
        let prompt = checked(&prompt)?;
        let ready = prepare(&to, recipe, StartOptions::default(), &mut context).await?;
        let sandbox = ready.sandbox().clone();
        let link = ready.keep_running().await?;
        let earlier_ms = link.agent_status().await?.report.map(|it| it.since_ms);
        let prompting = ready.prompt(&link, prompt).await;
        // From here on the sandbox is not in use, so that `stop` needs no force.
        drop(ready);
        let status = link.agent_status().await;
        if let Err(error) = prompting {
            let standing = Standing::of(&status.map_err(|_| error.clone())?);
            if standing.state != AgentState::Blocked {
                return Err(error);
            }
            let mut answer = Answer::fetch(&sandbox, Some(&link), standing, &context).await?;
            answer.note = answer
                .note
                .map(|it| format!("the prompt was not given, since {it}"));
            return show(&answer, context.console).await;
        }
        if self.detach {
            let state = AgentState::Working;
            return Ok(Reply::Show(Left {
                sandbox: name,
                state,
            }));
        }
        if status.is_ok_and(|it| it.report.is_none() && it.ending.is_none()) {
            context
                .console
                .note("the program has not reported its state, so this waits for that or its exit")
                .await;
        }
        let standing = tokio::select! {
            standing = until_rest(services, caller, &sandbox.id) => standing?,
            () = expiry(self.timeout) => Standing::WORKING,
            () = context.console.interrupted() => {
                context.console.note("the agent goes on working").await;
                return Ok(Reply::Exit(Exit::Status(INTERRUPTED)));
            }
        };
        // The link may be a new one by now.
        let link = match services
            .sandboxes
            .list(&caller.user, Filter::Id(&sandbox.id))
            .await?
            .pop()
        {
            Some(found) => services.sandboxes.link_of(&found).await,
            None => None,
        };
        let is_earlier_turn = standing.since_ms.is_some() && standing.since_ms == earlier_ms;
        if let Some(link) = link
            .as_ref()
            .filter(|_| is_earlier_turn || standing.state == AgentState::Idle)
        {
            return show(
                &Answer::of_screen(&sandbox, link, &context).await?,
                context.console,
            )
            .await;
        }
        let mut answer = Answer::fetch(&sandbox, link.as_deref(), standing, &context).await?;
        answer.forget_earlier_turn();
        show(&answer, context.console).await
    }
}

async fn show(answer: &Answer, console: &Console) -> Result<Reply<Left>, Error> {
    console.show(answer).await?;
    Ok(Reply::Exit(Exit::Status(answer.standing.exit_status())))
}

/// A terminal would act on a control character, and not pass it on.
fn checked(prompt: &str) -> Result<String, Error> {
    if prompt.len() > MAX_TEXT {
        let error = Error::limit(format!("a prompt can be at most {MAX_TEXT} bytes"));
        return Err(error.with_hint("give the rest as a file, with `send --file`"));
    }
    if prompt.trim().is_empty() {
        return Err(Error::invalid("the prompt is empty"));
    }
    let prompt = prompt.replace("\r\n", "\n");
    match prompt
        .chars()
        .find(|c| c.is_control() && !matches!(c, '\n' | '\t'))
    {
        None => Ok(prompt),
        Some(c) => {
            let error = Error::invalid(format!(
                "the prompt holds the control character {c:?}, which cannot be typed"
            ));
            Err(error.with_hint("take it out, or give such text as a file, with `send --file`"))
        }
    }
}

impl View for Left {
    fn text(&self, caller: &Caller) -> String {
        let result = caller.command(format!("result {}", self.sandbox));
        format!(
            "{} is working. When it has finished: {result}\n",
            self.sandbox
        )
    }
}
