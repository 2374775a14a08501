//! `start`: starts a main terminal's program, and makes the sandbox if need be.

use serde::Serialize;

use super::new::create_with_progress;
use super::setup::KeptHosts;
use super::summary::Summary;
use crate::audit::SandboxRef;
use crate::auth::{Action, Target};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, Format, View};
use crate::control::recipe_args::RecipeArgs;
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::{Filter, Recipe};
use crate::model::error::Error;
use crate::sandbox::CreateSource;
use crate::session::{Prepared, StartOptions};

#[derive(clap::Args)]
pub struct Start {
    sandbox: NameArg,
    /// Stay attached; needs `ssh -t`
    #[arg(long)]
    attach: bool,
    /// Leave out the profile's bypass_args
    #[arg(long)]
    no_bypass: bool,
    /// Leave out the profile's resume_args
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    recipe: RecipeArgs,
    /// More arguments for the program, after `--`. `-` is read from stdin.
    #[arg(value_name = "ARG")]
    args: Vec<String>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Started {
    /// Only for JSON, as it takes a question to the guest.
    summary: Option<Summary>,
    #[serde(skip)]
    sandbox: SandboxRef,
}

impl Command for Start {
    type Subject = Target;
    type View = Started;
    const PROGRESS: &'static str = "starting the sandbox";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        self.recipe.repo.hide_secrets(words);
        // The program's arguments are part of a command line, which is logged. What `-` reads is not.
        words.name(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        if self.attach {
            Span::Attached
        } else if self.args.iter().any(|arg| arg == "-") {
            Span::Lasting
        } else {
            Span::Bounded
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Target>, Error> {
        gate.sandbox_or_new(Action::StartTerminal, &self.sandbox)
            .await
    }

    async fn run(self, to: Target, mut context: Context<'_>) -> Result<Reply<Started>, Error> {
        let usage = format!("start {} -- -", context.caller.name(&to.owner, &to.name));
        let recipe = self.recipe.checked(&to, &context).await?;
        let mut args = Vec::new();
        for word in self.args {
            args.push(context.console.text_of(word, &usage).await?);
        }
        let options = StartOptions {
            attach: self.attach,
            no_bypass: self.no_bypass,
            fresh: self.fresh,
            args,
        };
        let ready = prepare(&to, recipe, options, &mut context).await?;
        let sandbox = ready.sandbox().clone();
        let exit = ready.start(context.console.hand_over().await).await?;
        if self.attach {
            return Ok(Reply::Exit(exit));
        }
        let summary = match context.console.format() {
            Format::Json => Some(summary_of(&sandbox, &context).await?),
            Format::Text => None,
        };
        Ok(Reply::Show(Started { summary, sandbox }))
    }
}

/// Makes or starts the sandbox, and records the command.
pub(super) async fn prepare<'a>(
    to: &Target,
    recipe: Recipe,
    options: StartOptions,
    context: &mut Context<'a>,
) -> Result<Prepared<'a>, Error> {
    context.permit.check()?;
    if recipe != Recipe::default() {
        create_unless_made(to, recipe, context).await?;
    }
    let preparing = context.services.sessions.terminals().prepare(
        context.connection,
        context.permit.clone(),
        context.request.clone(),
        options,
        context.console.channel(),
    );
    let ready = preparing.await?;
    context.entry.concerns(ready.sandbox().clone());
    context.entry.write_early().await?;
    Ok(ready)
}

/// The same `start` can be given twice, but a sandbox's recipe cannot be changed.
async fn create_unless_made(
    to: &Target,
    recipe: Recipe,
    context: &mut Context<'_>,
) -> Result<(), Error> {
    let named = Filter::Named(&to.owner, &to.name);
    let found = context.services.sandboxes.list(&context.caller.user, named);
    match found.await?.pop() {
        None => {
            let source = CreateSource::Image {
                cpus: None,
                memory: None,
                recipe,
            };
            let made = create_with_progress(to, source, context).await?;
            if let Some(note) = KeptHosts::since(&[], context, &made.meta.id).note() {
                context.console.note(&note).await;
            }
            Ok(())
        }
        Some(sandbox) if sandbox.meta.recipe.has_flags_of(&recipe) => Ok(()),
        Some(_) => Err(Error::conflict(format!(
            "the sandbox {} exists, and was made with another --image, --setup, --with or --repo",
            context.caller.name(&to.owner, &to.name)
        ))
        .with_hint("leave those flags out, or choose another name")),
    }
}

async fn summary_of(sandbox: &SandboxRef, context: &Context<'_>) -> Result<Summary, Error> {
    let sandboxes = &context.services.sandboxes;
    let found = sandboxes
        .list(&context.caller.user, Filter::Id(&sandbox.id))
        .await?
        .pop();
    let found = found
        .ok_or_else(|| Error::conflict("the sandbox was removed as soon as it had started"))?;
    Ok(Summary::new(&context.describe(found).await?, context))
}

impl View for Started {
    fn text(&self, caller: &Caller) -> String {
        format!(
            "Started {}.\n",
            caller.name(&self.sandbox.owner, &self.sandbox.name)
        )
    }
}
