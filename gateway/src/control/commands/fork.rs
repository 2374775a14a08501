//! `fork`: creates a sandbox with a copy of another's files.

use async_trait::async_trait;

use super::new::{Created, create};
use crate::auth::{Action, Target};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::{CreateSource, Sandbox};

#[derive(clap::Args)]
pub struct Fork {
    sandbox: NameArg,
    new: NameArg,
}

#[async_trait]
impl Command for Fork {
    type Subject = (Sandbox, Target);
    type View = Created;
    const PROGRESS: &'static str = "copying the sandbox";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).name(&self.new).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Self::Subject>, Error> {
        let source = gate.sandbox(Action::Fork, &self.sandbox).await?;
        let meta = &source.subject().meta;
        if meta.ephemeral {
            return Err(Error::invalid(format!(
                "the profile {} is ephemeral, and its sandboxes cannot be forked",
                meta.name.profile
            )));
        }
        Ok(source.and(gate.new_sandbox(Action::Create, &self.new)?))
    }

    async fn run(
        self,
        (source, target): Self::Subject,
        context: Context<'_>,
    ) -> Result<Reply<Created>, Error> {
        let profile = &source.meta.name.profile;
        if target.name.profile != *profile {
            return Err(Error::invalid("a fork keeps its profile")
                .with_hint(format!("name it {profile}.NAME")));
        }
        create(&target, CreateSource::Fork(source.meta), context).await
    }
}
