//! `new`: creates a sandbox.

use serde::Serialize;

use super::setup::KeptHosts;
use super::summary::Summary;
use crate::audit::SandboxRef;
use crate::auth::{Action, Target};
use crate::config::{Cpus, MIN_MEMORY, Profile, Size};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Format, View};
use crate::control::recipe_args::RecipeArgs;
use crate::control::repo_args::report_clone;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::{CreateSource, Sandbox};

#[derive(clap::Args)]
pub struct New {
    /// PROFILE or PROFILE.NAME
    sandbox: NameArg,
    /// Up to the profile's max_cpus
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// Up to the profile's max_memory
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    #[command(flatten)]
    recipe: RecipeArgs,
}

#[derive(Serialize)]
pub struct Created {
    /// Only for JSON, as it takes a question to the guest.
    #[serde(flatten)]
    summary: Option<Summary>,
    #[serde(flatten)]
    hosts: KeptHosts,
    #[serde(skip)]
    sandbox: SandboxRef,
}

impl Command for New {
    type Subject = Target;
    type View = Created;
    const PROGRESS: &'static str = "creating the sandbox";

    fn audit_words(&self, words: &mut Words) {
        self.recipe.repo.hide_secrets(words);
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Target>, Error> {
        gate.new_sandbox(Action::Create, &self.sandbox)
    }

    async fn run(self, target: Target, mut context: Context<'_>) -> Result<Reply<Created>, Error> {
        self.check_limits(&target.profile)?;
        let source = CreateSource::Image {
            cpus: self.cpus,
            memory: self.memory,
            recipe: self.recipe.checked(&target, &context).await?,
        };
        let made = create_with_progress(&target, source, &mut context).await?;
        created(made, context).await
    }
}

impl New {
    fn check_limits(&self, profile: &Profile) -> Result<(), Error> {
        let max_cpus = profile.max_cpus();
        if self.cpus.is_some_and(|cpus| cpus > max_cpus) {
            return Err(Error::limit(format!(
                "--cpus can be at most {max_cpus}, the profile's max_cpus"
            )));
        }
        let max_memory = profile.max_memory();
        let range =
            format!("--memory must be from {MIN_MEMORY} to {max_memory}, the profile's max_memory");
        match self.memory {
            Some(memory) if memory < MIN_MEMORY => Err(Error::invalid(range)),
            Some(memory) if memory > max_memory => Err(Error::limit(range)),
            _ => Ok(()),
        }
    }
}

pub async fn created(made: Sandbox, context: Context<'_>) -> Result<Reply<Created>, Error> {
    let hosts = KeptHosts::since(&[], &context, &made.meta.id);
    shown(made, hosts, context).await
}

pub async fn shown(
    made: Sandbox,
    hosts: KeptHosts,
    context: Context<'_>,
) -> Result<Reply<Created>, Error> {
    let sandbox = made.reference();
    context.entry.concerns(sandbox.clone());
    let summary = match context.console.format() {
        Format::Json => Some(Summary::new(&context.describe(made).await?, &context)),
        Format::Text => None,
    };
    Ok(Reply::Show(Created {
        summary,
        hosts,
        sandbox,
    }))
}

pub async fn create_with_progress(
    target: &Target,
    source: CreateSource,
    context: &mut Context<'_>,
) -> Result<Sandbox, Error> {
    let sandboxes = &context.services.sandboxes;
    let lease = &context.connection.ephemeral;
    let progress = sandboxes.watch_target(lease, &target.owner, &target.name, &target.profile);
    let creating = sandboxes.create(&target.owner, &target.name, source);
    let made = context.with_progress(progress, creating).await?;
    report_clone(&made, context).await;
    Ok(made)
}

impl View for Created {
    fn text(&self, caller: &Caller) -> String {
        let SandboxRef { owner, name, .. } = &self.sandbox;
        if *owner == caller.user {
            format!("Created {name}. Open it with: ssh {name}@{}\n", caller.host)
        } else {
            format!("Created {owner}/{name}.\n")
        }
    }

    fn note(&self) -> Option<String> {
        self.hosts.note()
    }
}
