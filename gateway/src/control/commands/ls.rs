//! `ls`: lists sandboxes.

use serde::Serialize;

use super::summary::Summary;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Table, View, age, rounded, shortened};
use crate::control::words::Words;
use crate::engine::Filter;
use crate::model::error::Error;

const MESSAGE_WIDTH: usize = 40;

#[derive(Default, clap::Args)]
pub struct List {
    /// Everyone's, for admins
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Listing {
    sandboxes: Vec<Summary>,
    #[serde(skip)]
    shows_owners: bool,
}

impl List {
    pub async fn listing(&self, context: &Context<'_>) -> Result<Listing, Error> {
        let user = &context.caller.user;
        let sandboxes = &context.services.sandboxes;
        let filter = if self.all {
            Filter::All
        } else {
            Filter::Owner(user)
        };
        let listed = sandboxes.list(user, filter).await?;
        let described = sandboxes.describe(user, listed).await;
        Ok(Listing {
            sandboxes: described
                .iter()
                .map(|it| Summary::new(it, context))
                .collect(),
            shows_owners: self.all,
        })
    }
}

impl Command for List {
    type Subject = ();
    type View = Listing;
    const PROGRESS: &'static str = "listing sandboxes";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.listing(self.all)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Listing>, Error> {
        self.listing(&context).await.map(Reply::Show)
    }
}

impl Listing {
    fn name_of(&self, it: &Summary) -> String {
        if self.shows_owners {
            format!("{}/{}", it.owner, it.name)
        } else {
            it.name.to_string()
        }
    }

    /// Where agents are at work, what they do matters more than channels and ids.
    fn by_agent(&self) -> String {
        let mut table = Table::new([
            "NAME", "STATE", "AGENT", "FOR", "TOKENS", "TERMINAL", "NOTE",
        ]);
        for it in &self.sandboxes {
            let agent = it.agent.as_ref();
            let message = agent
                .and_then(|it| it.message.as_deref())
                .map(|it| shortened(it, MESSAGE_WIDTH));
            let ending = it.terminal.ending.clone();
            let notes = [
                Some(it.notes()).filter(|it| !it.is_empty()),
                ending,
                message,
            ];
            table.row([
                &self.name_of(it),
                it.state,
                agent.map_or("-", |it| it.state.name()),
                &agent.map_or("-".into(), |it| age(it.since)),
                &it.tokens.map_or("-".into(), rounded),
                it.terminal.state.unwrap_or("-"),
                &Vec::from_iter(notes.into_iter().flatten()).join(", "),
            ]);
        }
        table.render()
    }
}

impl View for Listing {
    fn text(&self, _: &Caller) -> String {
        if self
            .sandboxes
            .iter()
            .any(|it| it.agent.is_some() || it.tokens.is_some())
        {
            return self.by_agent();
        }
        let mut table = Table::new([
            "NAME", "STATE", "CHANNELS", "TERMINAL", "OUTPUT", "ID", "NOTE",
        ]);
        for it in &self.sandboxes {
            table.row([
                &self.name_of(it),
                it.state,
                &it.channels.to_string(),
                it.terminal.state.unwrap_or("-"),
                &it.terminal.last_output.map_or("-".into(), age),
                &it.id,
                &it.notes(),
            ]);
        }
        table.render()
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;

    fn text(sandbox: Summary, shows_owners: bool) -> String {
        let sandboxes = vec![sandbox];
        Listing {
            sandboxes,
            shows_owners,
        }
        .text(&Caller::for_test())
    }

    #[test]
    fn the_last_output_is_an_age() {
        let mut sandbox = Summary::for_test("alice", "dev.a");
        sandbox.terminal.state = Some("detached");
        sandbox.terminal.last_output = Some(Timestamp::now() - SignedDuration::from_secs(250));
        assert_eq!(
            text(sandbox, false),
            "NAME   STATE    CHANNELS  TERMINAL  OUTPUT  ID            NOTE\n\
             dev.a  running  0         detached  4m      0123456789ab\n"
        );
    }

    #[test]
    fn the_longest_names_and_notes_fit_100_columns() {
        let name = format!("{0}.{0}", "n".repeat(31));
        for shows_owners in [false, true] {
            let mut sandbox = Summary::for_test(&"u".repeat(64), &name);
            sandbox.pending = true;
            let text = text(sandbox, shows_owners);
            assert!(text.lines().all(|line| line.len() <= 100), "{text}");
            assert!(text.replace('\n', "").contains(&name), "{text}");
            assert!(
                text.contains("0123456789ab") && text.contains("changes pending"),
                "{text}"
            );
        }
    }
}
