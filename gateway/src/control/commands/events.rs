//! `events`: prints the timelines of all the user's sandboxes as one.

use super::log::print_timeline;
use crate::audit::Subject;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Console, NoView};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;

#[derive(clap::Args)]
pub struct Events {
    /// Go on with new events
    #[arg(long, short)]
    follow: bool,
}

impl Command for Events {
    type Subject = ();
    type View = NoView;
    const PROGRESS: &'static str = "searching the audit log";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.rest();
    }

    fn span(&self, _: &Console) -> Span {
        if self.follow {
            Span::Lasting
        } else {
            Span::Bounded
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::List)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let subject = Subject::Owner(context.caller.user.clone());
        print_timeline(&subject, self.follow, "events", context).await
    }
}
