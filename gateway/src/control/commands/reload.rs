//! `reload`: reads the config file again, and says what came of it.

use crate::auth::{Action, Resource};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::team::Reloaded;

#[derive(clap::Args)]
pub struct Reload;

impl Command for Reload {
    type Subject = ();
    type View = Reloaded;
    const PROGRESS: &'static str = "reading the config";

    fn audit_words(&self, _: &mut Words) {}

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.resource(Action::Administer, Resource::Gateway)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Reloaded>, Error> {
        let reloaded = context.services.reloader.reload_keeping_an_admin().await;
        reloaded
            .map(Reply::Show)
            .map_err(|why| Error::invalid(format!("nothing was changed: {why}")))
    }
}

impl View for Reloaded {
    fn text(&self, _: &Caller) -> String {
        self.to_string()
    }
}
