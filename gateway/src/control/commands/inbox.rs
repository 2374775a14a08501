//! `inbox`: lists all that needs the user.

use jiff::Timestamp;
use serde::Serialize;

use super::main_terminal::require_running;
use crate::audit::SandboxRef;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View, age, shortened};
use crate::control::words::Words;
use crate::engine::Filter;
use crate::inbox::{Item, ItemView, Matter};
use crate::model::error::Error;
use crate::sandbox::Sandbox;

const MESSAGE_WIDTH: usize = 200;

#[derive(clap::Args)]
pub struct List {
    /// First drop this sandbox's items, but for a question that still stands
    #[arg(long, value_name = "SANDBOX")]
    dismiss: Option<NameArg>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Items(Vec<ItemView>);

fn is_blocked(item: &Item) -> bool {
    matches!(item.matter, Matter::Blocked { .. })
}

/// A sandbox may have stopped while the gateway was down.
pub fn drop_stopped_questions(own: &[Sandbox], context: &Context<'_>) {
    for sandbox in own
        .iter()
        .filter(|it| require_running(it, context).is_err())
    {
        context.services.inbox.note_stopped(&sandbox.reference());
    }
}

fn drop_raised_limits(context: &Context<'_>) {
    let (inbox, config) = (&context.services.inbox, context.permit.config());
    for (sandbox, item) in inbox.items(&context.caller.user) {
        if item.matter.is_outdated(&sandbox, config) {
            inbox.settle(&sandbox, |it| it.matter == item.matter);
        }
    }
}

/// The caller's items, which they are about to be shown.
pub fn current(context: &Context<'_>) -> Vec<(SandboxRef, Item)> {
    let (services, user) = (context.services, &context.caller.user);
    services.egress.review_inbox(user);
    drop_raised_limits(context);
    let items = services.inbox.items(user);
    for (sandbox, item) in &items {
        if let Some(host) = item.matter.host() {
            services.egress.note_shown(user, &sandbox.id, host);
        }
    }
    items
}

impl Command for List {
    type Subject = Option<Sandbox>;
    type View = Items;
    const PROGRESS: &'static str = "reading the inbox";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        if let Some(sandbox) = &self.dismiss {
            words.name(sandbox);
        }
        words.rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Self::Subject>, Error> {
        Ok(match &self.dismiss {
            Some(name) => gate.sandbox(Action::Inspect, name).await?.map(Some),
            None => gate.own(Action::List)?.map(|()| None),
        })
    }

    async fn run(
        self,
        dismissed: Self::Subject,
        context: Context<'_>,
    ) -> Result<Reply<Items>, Error> {
        let (services, caller) = (context.services, context.caller);
        if let Some(sandbox) = dismissed {
            if sandbox.owner != caller.user {
                return Err(Error::denied("an inbox is its own user's alone"));
            }
            services
                .inbox
                .settle(&sandbox.reference(), |it| !is_blocked(it));
        }
        if services
            .inbox
            .items(&caller.user)
            .iter()
            .any(|(_, it)| is_blocked(it))
        {
            // The inbox can be read while the engine is down.
            let own = services
                .sandboxes
                .list(&caller.user, Filter::Owner(&caller.user))
                .await;
            drop_stopped_questions(&own.unwrap_or_default(), &context);
        }
        let items = current(&context);
        Ok(Reply::Show(Items(
            items
                .iter()
                .map(|(sandbox, it)| it.view(sandbox, &caller.host))
                .collect(),
        )))
    }
}

impl View for Items {
    fn text(&self, _: &Caller) -> String {
        if self.0.is_empty() {
            return "Nothing needs you.\n".into();
        }
        let mut table = Table::new(["SANDBOX", "KIND", "AGE", "WHAT"]);
        for it in &self.0 {
            let age = it.since.parse::<Timestamp>().map_or("-".into(), age);
            table.row([
                &it.sandbox,
                it.kind,
                &age,
                &shortened(&it.message, MESSAGE_WIDTH),
            ]);
            table.unbroken_line(&format!("  $ {}", it.command));
        }
        table.render()
    }
}
