//! `help`, and the greeting of a login with no command.

use serde::Serialize;

use super::ls::{List, Listing};
use crate::auth::{Action, Resource};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::model::error::Error;

/// Prints the help that the parser has written.
pub struct Help(pub String);

#[derive(Serialize)]
pub struct HelpView {
    help: String,
}

impl Command for Help {
    type Subject = ();
    type View = HelpView;
    const PROGRESS: &'static str = "waiting for the gateway";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words
            .understood("help")
            .understood("--help")
            .understood("-h");
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.resource(Action::Control, Resource::Gateway)
    }

    async fn run(self, (): (), _: Context<'_>) -> Result<Reply<HelpView>, Error> {
        Ok(Reply::Show(HelpView { help: self.0 }))
    }
}

impl View for HelpView {
    fn text(&self, _: &Caller) -> String {
        self.help.clone()
    }
}

/// Prints `ls`, and then this help.
pub struct Greeting(pub String);

#[derive(Serialize)]
#[serde(transparent)]
pub struct GreetingView {
    listing: Listing,
    #[serde(skip)]
    help: String,
}

impl Command for Greeting {
    type Subject = ();
    type View = GreetingView;
    const PROGRESS: &'static str = List::PROGRESS;
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, _: &mut Words) {}

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::List)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<GreetingView>, Error> {
        let listing = List::default().listing(&context).await?;
        Ok(Reply::Show(GreetingView {
            listing,
            help: self.0,
        }))
    }
}

impl View for GreetingView {
    fn text(&self, caller: &Caller) -> String {
        format!("{}\n{}", self.listing.text(caller), self.help)
    }
}
