//! `allow --refused`: grants the hosts that a sandbox was refused.
//!
//! The sandbox chooses those, and can add one at any moment. So only what the user has seen is granted.

use jiff::Timestamp;
use serde::Serialize;

use crate::auth::Action;
use crate::config::Period;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, View, hanging, serialize_time};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::egress::GrantScope;
use crate::model::error::Error;
use crate::model::hosts::Pattern;
use crate::sandbox::Sandbox;
use crate::session::Stream;

pub struct AllowRefused {
    pub sandbox: NameArg,
    pub period: Option<Period>,
}

#[derive(Serialize)]
pub struct Granted {
    hosts: Vec<Pattern>,
    /// How many other refused hosts there are, which the user has not been shown.
    unseen: usize,
    #[serde(
        serialize_with = "serialize_time",
        skip_serializing_if = "Option::is_none"
    )]
    until: Option<Timestamp>,
    /// The command that shows them.
    #[serde(skip)]
    listing: String,
}

impl Command for AllowRefused {
    type Subject = Sandbox;
    type View = Granted;
    const PROGRESS: &'static str = "saving the grants";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    fn span(&self, console: &Console) -> Span {
        if console.has_terminal() {
            Span::Lasting
        } else {
            Span::Bounded
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Allow, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Granted>, Error> {
        let Context {
            caller, console, ..
        } = context;
        let egress = &context.services.egress;
        let name = caller.name(&sandbox.owner, &sandbox.meta.name);
        let listing = caller.command(format!("egress {name}"));
        let refused = egress.refused(&caller.user, &sandbox.meta.id);
        let count = refused.len();
        let asks = console.has_terminal();
        let seen = refused.into_iter().filter(|it| asks || it.was_shown);
        let hosts: Vec<Pattern> = seen.map(|it| it.pattern).collect();
        if hosts.is_empty() && count > 0 {
            let message = format!("you have not been shown the hosts that {name} was refused");
            return Err(Error::conflict(message).with_hint(format!("read them with `{listing}`")));
        }
        if asks && count > 0 {
            console
                .write(Stream::Stderr, list("Refused:", &hosts))
                .await;
            if !console.confirm(&format!("Let {name} reach these?")).await? {
                return Err(Error::conflict("nothing was granted"));
            }
        }
        let until = self.period.map(Period::end);
        let scope = GrantScope::Sandbox(sandbox.meta.id);
        let names: Vec<String> = hosts.iter().map(Pattern::to_string).collect();
        context.entry.add_words(names);
        egress
            .allow(&caller.user, &scope, hosts.clone(), until)
            .await?;
        Ok(Reply::Show(Granted {
            unseen: count - hosts.len(),
            hosts,
            until,
            listing,
        }))
    }
}

fn list(heading: &str, hosts: &[Pattern]) -> String {
    hanging(heading, hosts.iter().map(Pattern::to_string))
}

impl View for Granted {
    fn text(&self, _: &Caller) -> String {
        match self.until {
            _ if self.hosts.is_empty() => "No refused host is left to allow.\n".into(),
            Some(end) => list(&format!("Allowed until {end:.0}:"), &self.hosts),
            None => list("Allowed:", &self.hosts),
        }
    }

    fn note(&self) -> Option<String> {
        let Self {
            unseen, listing, ..
        } = self;
        (*unseen > 0)
            .then(|| format!("{unseen} more came since you looked; `{listing}` shows them"))
    }
}
