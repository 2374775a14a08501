//! `rm`: removes sandboxes or a shared home, with all their files.

use serde::Serialize;

use super::pr::merged_commit;
use super::several::{MAX_NAMES, Outcomes, Several};
use super::summary::Identified;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::names::{ProfileName, UserName};
use crate::sandbox::{Force, Sandbox};

#[derive(clap::Args)]
pub struct Remove {
    #[arg(value_name = "SANDBOX", required_unless_present = "home", num_args = 1..=MAX_NAMES)]
    sandboxes: Vec<NameArg>,
    /// Remove your shared home of this profile instead
    #[arg(long, value_name = "PROFILE", conflicts_with = "sandboxes")]
    home: Option<NameArg>,
    /// Even if it is in use or has unpushed work, and without asking
    #[arg(long, short)]
    force: bool,
}

pub enum Removable {
    Sandboxes(Vec<Sandbox>),
    Home(UserName, ProfileName),
}

#[derive(Serialize)]
pub struct Removed {
    #[serde(flatten)]
    what: What,
    removed: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum What {
    Sandbox(Identified),
    Home { home: ProfileName },
}

impl Command for Remove {
    type Subject = Removable;
    type View = Several<Removed>;
    const PROGRESS: &'static str = "removing";

    fn audit_words(&self, words: &mut Words) {
        let names = self.home.iter().chain(&self.sandboxes);
        names.fold(words, Words::name).rest();
    }

    fn span(&self, console: &Console) -> Span {
        if self.asks(console) {
            Span::Lasting
        } else {
            Span::Bounded
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Removable>, Error> {
        let Some(name) = &self.home else {
            let found = gate.sandboxes(Action::Remove, &self.sandboxes).await?;
            return Ok(found.map(Removable::Sandboxes));
        };
        let home = gate.shared_home(Action::Remove, name)?;
        Ok(home.map(|(owner, profile)| Removable::Home(owner, profile)))
    }

    async fn run(
        self,
        subject: Removable,
        mut context: Context<'_>,
    ) -> Result<Reply<Self::View>, Error> {
        match subject {
            Removable::Sandboxes(found) => {
                let mut outcomes = Outcomes::for_names(self.sandboxes.len());
                for sandbox in found {
                    let removed = self.remove(&sandbox, &mut context).await;
                    outcomes.add(&sandbox, removed, context.caller);
                }
                outcomes.reply(&context).await
            }
            Removable::Home(owner, home) => {
                self.confirm(&format!("{owner}'s shared home of {home}"), &mut context)
                    .await?;
                let sandboxes = &context.services.sandboxes;
                sandboxes
                    .remove_shared_home(&context.caller.user, &owner, &home)
                    .await?;
                Ok(Reply::Show(Several::One(Removed {
                    what: What::Home { home },
                    removed: true,
                })))
            }
        }
    }
}

/// Fails if `sandbox` has a clone with work that is nowhere else.
pub(super) async fn check_saved(sandbox: &Sandbox, context: &Context<'_>) -> Result<(), Error> {
    if sandbox.meta.recipe.checkout.is_none() {
        return Ok(());
    }
    let name = context.caller.name(&sandbox.owner, &sandbox.meta.name);
    let merged = merged_commit(sandbox, context).await;
    (context.services.sandboxes)
        .check_saved(sandbox, &name, merged.as_deref())
        .await
}

impl Remove {
    async fn remove(&self, sandbox: &Sandbox, context: &mut Context<'_>) -> Result<Removed, Error> {
        let caller = context.caller;
        let name = caller.name(&sandbox.owner, &sandbox.meta.name);
        if !self.force {
            check_saved(sandbox, context).await.map_err(|error| {
                let pr = caller.command(format!("pr {name}"));
                error.with_hint(format!(
                    "`{pr}` pushes its commits, and --force removes it all the same"
                ))
            })?;
        }
        self.confirm(&name, context).await?;
        let force = if self.force { Force::Yes } else { Force::No };
        let sandboxes = &context.services.sandboxes;
        sandboxes.remove(&caller.user, sandbox, force).await?;
        Ok(Removed {
            what: What::Sandbox(sandbox.clone().into()),
            removed: true,
        })
    }

    async fn confirm(&self, named: &str, context: &mut Context<'_>) -> Result<(), Error> {
        if !self.asks(context.console) {
            return Ok(());
        }
        let question = format!("Remove {named} and all its files?");
        if !context.console.confirm(&question).await? {
            return Err(Error::invalid("nothing was removed"));
        }
        context.permit.check()
    }

    fn asks(&self, console: &Console) -> bool {
        console.has_terminal() && !self.force
    }
}

impl View for Removed {
    fn text(&self, caller: &Caller) -> String {
        match &self.what {
            What::Sandbox(sandbox) => format!("Removed {}.\n", sandbox.name_for(caller)),
            What::Home { home } => format!("Removed the shared home of {home}.\n"),
        }
    }
}
