//! `peek`: prints a main terminal's screen as text.

use serde::Serialize;

use super::main_terminal::{TerminalView, link_to};
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Peek {
    sandbox: NameArg,
}

#[derive(Serialize)]
pub struct Screen {
    #[serde(flatten)]
    terminal: TerminalView,
    screen: String,
}

impl Command for Peek {
    type Subject = Sandbox;
    type View = Screen;
    const PROGRESS: &'static str = "reading the screen";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Peek, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Screen>, Error> {
        let link = link_to(&sandbox, &context).await?;
        // The status first, so that a program which is said to have ended shows its last screen.
        let terminal = TerminalView::new(link.terminal_status().await?.as_ref());
        let terminals = context.services.sessions.terminals();
        let screen = terminals.peek(context.permit, &link).await?;
        Ok(Reply::Show(Screen { terminal, screen }))
    }
}

impl View for Screen {
    fn text(&self, _: &Caller) -> String {
        self.screen.clone()
    }

    fn note(&self) -> Option<String> {
        const KILLED: &str = "the sandbox ran out of memory, and the kernel killed a process";
        match (&self.terminal.ending, self.terminal.out_of_memory) {
            (Some(ending), true) => Some(format!("the program {ending}; {KILLED}")),
            (Some(ending), false) => Some(format!("the program {ending}")),
            (None, true) => Some(KILLED.into()),
            (None, false) => None,
        }
    }
}
