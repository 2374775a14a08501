//! `send`: types a line on a main terminal, presses keys there, or gives it a file.

use arq_wire::Key;

use super::main_terminal::link_to;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::key_name::KeyName;
use crate::control::name_arg::NameArg;
use crate::control::output::{Console, NoView};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::{Error, ErrorKind};
use crate::sandbox::Sandbox;

const MAX_KEYS: usize = 64;

#[derive(clap::Args)]
pub struct SendText {
    sandbox: NameArg,
    #[arg(allow_hyphen_values = true, required_unless_present_any = ["key", "file"])]
    text: Option<String>,
    /// Press these keys instead, such as Escape, Down, Enter, C-c or y
    #[arg(long, value_name = "NAME", num_args = 1..=MAX_KEYS, conflicts_with_all = ["text", "file"])]
    key: Vec<KeyName>,
    /// Save stdin in the sandbox under this name and paste its path, before any TEXT
    #[arg(long, value_name = "NAME")]
    file: Option<String>,
}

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
        if self.file.is_some()
            && (context.console.has_terminal() || self.text.as_deref() == Some("-"))
        {
            let usage = context
                .caller
                .command_with("-T", format!("send {name} --file NAME TEXT < FILE"));
            return Err(Error::invalid("--file needs all of stdin, and no terminal")
                .with_hint(format!("use `{usage}`")));
        }
        let text = match self.text {
            Some(word) => Some(context.console.text_of(word, &usage).await?),
            None => None,
        };
        context.entry.write_early().await?;
        let (terminals, permit) = (context.services.sessions.terminals(), context.permit);
        if let Some(name) = &self.file {
            terminals
                .attach_file(permit, &link, name, context.console.hand_over().await)
                .await?;
        }
        if let Some(text) = text {
            terminals.send(permit, &link, text).await?;
        }
        if !self.key.is_empty() {
            let keys = self.key.into_iter().map(|it| Key::Press(it.0));
            terminals.press(permit, &link, keys.collect()).await?;
        }
        Ok(Reply::DONE)
    }
}
