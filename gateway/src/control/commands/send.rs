//! `send`: types a line on a main terminal.

use async_trait::async_trait;

use super::main_terminal::link_to;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Console, NoView};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::{Error, ErrorKind};
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct SendText {
    sandbox: NameArg,
    #[arg(allow_hyphen_values = true)]
    text: String,
}

#[async_trait]
impl Command for SendText {
    type Subject = Sandbox;
    type View = NoView;
    const PROGRESS: &'static str = "waiting for the program to take the text";
    const SKIPS_PENDING_LINE: bool = true;

    /// What is typed is never recorded. With the arguments swapped, that is in the place of the name.
    fn audit_words(&self, words: &mut Words) {
        words.unknown(self.sandbox.as_typed());
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        let found = gate.sandbox(Action::Send, &self.sandbox).await;
        let host = &gate.config().host_alias;
        found.map_err(|error| match error.kind() {
            // The usual error would repeat the word.
            ErrorKind::NotFound => Error::not_found("there is no sandbox by that name")
                .with_hint(format!("write `ssh arq@{host} send SANDBOX TEXT`")),
            _ => error,
        })
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let link = link_to(&sandbox, &context).await?;
        let name = context.caller.name(&sandbox.owner, &sandbox.meta.name);
        let usage = format!("send {name} -");
        let text = context.console.text_of(self.text, &usage).await?;
        context.entry.write_early().await?;
        context.permit.check()?;
        let terminals = context.services.sessions.terminals();
        terminals.send(context.permit, &link, text).await?;
        Ok(Reply::DONE)
    }
}
