//! `rm`: removes a sandbox or a shared home, with all its files.

use async_trait::async_trait;
use serde::Serialize;

use super::pr::merged_commit;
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
    #[arg(required_unless_present = "home")]
    sandbox: Option<NameArg>,
    /// Remove your shared home of this profile instead
    #[arg(long, value_name = "PROFILE", conflicts_with = "sandbox")]
    home: Option<NameArg>,
    /// Even if it is in use or has unpushed work, and without asking
    #[arg(long, short)]
    force: bool,
}

pub enum Removable {
    Sandbox(Box<Sandbox>),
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

#[async_trait]
impl Command for Remove {
    type Subject = Removable;
    type View = Removed;
    const PROGRESS: &'static str = "removing";

    fn audit_words(&self, words: &mut Words) {
        if let Some(name) = self.home.as_ref().or(self.sandbox.as_ref()) {
            words.name(name);
        }
        words.rest();
    }

    fn span(&self, console: &Console) -> Span {
        if self.asks(console) {
            Span::Lasting
        } else {
            Span::Bounded
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Removable>, Error> {
        match (&self.sandbox, &self.home) {
            (Some(name), None) => Ok(gate
                .sandbox(Action::Remove, name)
                .await?
                .map(|it| Removable::Sandbox(it.into()))),
            (None, Some(name)) => {
                let home = gate.shared_home(Action::Remove, name)?;
                Ok(home.map(|(owner, profile)| Removable::Home(owner, profile)))
            }
            _ => Err(Error::invalid("write either SANDBOX or --home PROFILE")),
        }
    }

    async fn run(self, subject: Removable, context: Context<'_>) -> Result<Reply<Removed>, Error> {
        if let Removable::Sandbox(sandbox) = &subject
            && sandbox.meta.recipe.checkout.is_some()
            && !self.force
        {
            let caller = context.caller;
            let name = caller.name(&sandbox.owner, &sandbox.meta.name);
            let merged = merged_commit(sandbox, &context).await;
            let checking =
                (context.services.sandboxes).check_saved(sandbox, &name, merged.as_deref());
            let checked = checking.await;
            checked.map_err(|error| {
                let pr = caller.command(format!("pr {name}"));
                error.with_hint(format!(
                    "`{pr}` pushes its commits, and --force removes it all the same"
                ))
            })?;
        }
        if self.asks(context.console) {
            let named = match &subject {
                Removable::Sandbox(it) => context.caller.name(&it.owner, &it.meta.name),
                Removable::Home(owner, profile) => format!("{owner}'s shared home of {profile}"),
            };
            let question = format!("Remove {named} and all its files?");
            if !context.console.confirm(&question).await? {
                return Err(Error::invalid("nothing was removed"));
            }
            context.permit.check()?;
        }
        let sandboxes = &context.services.sandboxes;
        let what = match subject {
            Removable::Sandbox(sandbox) => {
                let force = if self.force { Force::Yes } else { Force::No };
                sandboxes
                    .remove(&context.caller.user, &sandbox, force)
                    .await?;
                What::Sandbox((*sandbox).into())
            }
            Removable::Home(owner, home) => {
                sandboxes
                    .remove_shared_home(&context.caller.user, &owner, &home)
                    .await?;
                What::Home { home }
            }
        };
        Ok(Reply::Show(Removed {
            what,
            removed: true,
        }))
    }
}

impl Remove {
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
