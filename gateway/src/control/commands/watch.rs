//! `watch`: shows a main terminal live, without typing.

use super::main_terminal::link_to;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Console, NoView};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Watch {
    sandbox: NameArg,
}

impl Command for Watch {
    type Subject = Sandbox;
    type View = NoView;
    const PROGRESS: &'static str = "reaching the sandbox";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Attached
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Watch, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let link = link_to(&sandbox, &context).await?;
        if !context.console.has_terminal() {
            let caller = context.caller;
            let name = caller.name(&sandbox.owner, &sandbox.meta.name);
            return Err(Error::invalid("watch needs a terminal").with_hint(format!(
                "use `{}`, or `{}`",
                caller.command_with("-t", format!("watch {name}")),
                caller.command(format!("peek {name}"))
            )));
        }
        // Only looking is not refused for want of a record.
        let _ = context.entry.write_early().await;
        let _watching = (context.services.team).watch(&sandbox.meta.id, &context.caller.user);
        let terminals = context.services.sessions.terminals();
        let channel = context.console.hand_over().await;
        terminals
            .watch(context.permit, &link, channel)
            .await
            .map(Reply::Exit)
    }
}
