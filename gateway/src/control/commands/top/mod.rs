//! `top`: the inbox and all the user's sandboxes, live.
//!
//! `board` is what is shown and what `keys` do to it, with no I/O, and `draw` turns it into bytes.
//! `live` keeps it up to date. A key's action is an ordinary command, which `nested` runs.

mod board;
mod draw;
mod keys;
mod live;
mod meters;
mod nested;

use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Console, Format, NoView};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::session::Stream;

#[derive(clap::Args)]
pub struct Top {}

impl Command for Top {
    type Subject = ();
    type View = NoView;
    const PROGRESS: &'static str = "listing sandboxes";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, _: &mut Words) {}

    fn span(&self, _: &Console) -> Span {
        Span::Attached
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::List)
    }

    async fn run(self, (): (), mut context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let caller = context.caller;
        let terminal = context.request.terminal.clone();
        let Some(terminal) = terminal.filter(|_| context.console.format() == Format::Text) else {
            let (top, ls) = (caller.command_with("-t", "top"), caller.command("ls"));
            let error = Error::invalid("top needs a terminal, and has no JSON");
            return Err(error.with_hint(format!("use `{top}`, or `{ls}`")));
        };
        // Only looking is not refused for want of a record.
        let _ = context.entry.write_early().await;
        let output = context.console.hand_over().await.output.clone();
        let (permit, sessions) = (context.permit, &context.services.sessions);
        let ended = tokio::select! {
            ended = Box::pin(live::run(&mut context, terminal)) => ended,
            why = permit.revoked() => Err(why),
            () = sessions.stopping() => Err(Error::unavailable("the gateway is shutting down")),
        };
        output
            .write(Stream::Stdout, arq_wire::RESET_MODES.into())
            .await;
        ended.map(|()| Reply::DONE)
    }
}
