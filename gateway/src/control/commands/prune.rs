//! `prune`: finds the sandboxes that have long been idle, and removes them if it is told to.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::df::{Image, stale_images};
use super::rm::check_saved;
use crate::audit::Subject;
use crate::auth::{Action, Resource};
use crate::config::Period;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Console, Table, View, age, serialize_time};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::model::names::{SandboxName, UserName};
use crate::sandbox::{Force, Sandbox};

/// The events that show a sandbox in use. A start is none: looking for unpushed work makes one.
const USES: [&str; 9] = [
    "created",
    "session",
    "exit",
    "forward",
    "agent",
    "terminal_started",
    "terminal_exited",
    "rewound",
    "push",
];

#[derive(clap::Args)]
pub struct Prune {
    /// For how long a sandbox must have had no session and no agent at work, such as 14d
    #[arg(long, value_name = "DURATION")]
    idle: Period,
    /// Everyone's, and built images that nothing uses; for admins
    #[arg(long)]
    all: bool,
    /// Remove them, and not only list them
    #[arg(long, short)]
    force: bool,
}

#[derive(Serialize)]
pub struct Pruned {
    /// Whether `sandboxes` and `images` are gone, or would be.
    removed: bool,
    sandboxes: Vec<Row>,
    skipped: Vec<Row>,
    images: Vec<Image>,
}

#[derive(Serialize)]
struct Row {
    name: SandboxName,
    owner: UserName,
    #[serde(serialize_with = "serialize_time")]
    last_used: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Command for Prune {
    type Subject = ();
    type View = Pruned;
    const PROGRESS: &'static str = "looking for idle sandboxes";

    fn audit_words(&self, words: &mut Words) {
        words.rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.listing(self.all)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Pruned>, Error> {
        let (sandboxes, user) = (&context.services.sandboxes, &context.caller.user);
        let filter = if self.all {
            Filter::All
        } else {
            Filter::Owner(user)
        };
        let mut listed = sandboxes.list(user, filter).await?;
        listed.retain(|it| !it.meta.ephemeral);
        let mut pruned = Pruned {
            removed: self.force,
            sandboxes: Vec::new(),
            skipped: Vec::new(),
            images: Vec::new(),
        };
        let (mut histories, mut log_begins) = (Vec::new(), Timestamp::now());
        for owner in BTreeSet::from_iter(listed.iter().map(|it| &it.owner)) {
            histories.push((owner, last_uses(owner, &mut log_begins, &context).await?));
        }
        let is_long_ago = |time| {
            let since = Timestamp::now().duration_since(time);
            Duration::try_from(since).is_ok_and(|it| it >= self.idle.0)
        };
        for (owner, uses) in histories {
            for sandbox in listed.iter().filter(|it| it.owner == *owner) {
                let last_used = uses.get(&sandbox.meta.name.to_string()).copied();
                // A use that the log no longer has was before its oldest line.
                let outcome = match last_used {
                    _ if is_long_ago(last_used.unwrap_or(log_begins)) => {
                        self.take(sandbox, &context).await
                    }
                    Some(_) => continue,
                    None => Err(Error::conflict(
                        "the audit log does not say when it was last used",
                    )),
                };
                let list = if outcome.is_ok() {
                    &mut pruned.sandboxes
                } else {
                    &mut pruned.skipped
                };
                list.push(Row {
                    name: sandbox.meta.name.clone(),
                    owner: owner.clone(),
                    last_used,
                    reason: outcome.err().map(|it| it.message().into()),
                });
            }
        }
        if self.all {
            for (name, size) in stale_images(&context).await {
                if self.force
                    && let Err(error) = sandboxes.remove_image(&name).await
                {
                    context
                        .console
                        .note(&format!("the image {name} stays: {error}"))
                        .await;
                    continue;
                }
                pruned.images.push(Image {
                    name: name.to_string(),
                    size,
                });
            }
        }
        Ok(Reply::Show(pruned))
    }
}

impl Prune {
    /// Fails, with the reason, for a sandbox that must stay.
    async fn take(&self, sandbox: &Sandbox, context: &Context<'_>) -> Result<(), Error> {
        let resource = Resource::sandbox(&sandbox.owner, &sandbox.meta.name);
        (context.connection.identity).authorize(Action::Remove, resource)?;
        let sandboxes = &context.services.sandboxes;
        if sandbox.channels > 0 {
            return Err(Error::conflict("a session is open"));
        }
        // An agent that was started in the background shows only in this way.
        let since = Timestamp::now().checked_sub(self.idle.0).ok();
        let spent = context.services.ledger.rows(Some(&sandbox.owner), since);
        if spent.iter().any(|it| it.sandbox.id == sandbox.meta.id) {
            return Err(Error::conflict(
                "an agent in it has called its model lately",
            ));
        }
        if let Some(link) = sandboxes.link_of(sandbox).await
            && link
                .terminal_status()
                .await?
                .is_some_and(|it| it.exit.is_none())
        {
            return Err(Error::conflict("a program runs on its main terminal"));
        }
        if sandbox.meta.recipe.checkout.is_some() {
            check_saved(sandbox, context).await?;
        }
        sandboxes.check_own_clones(sandbox).await?;
        if self.force {
            sandboxes
                .remove(&context.caller.user, sandbox, Force::No)
                .await?;
        }
        Ok(())
    }
}

/// When each name among `owner`'s sandboxes was last in use. Lowers `log_begins` to any earlier line.
async fn last_uses(
    owner: &UserName,
    log_begins: &mut Timestamp,
    context: &Context<'_>,
) -> Result<HashMap<String, Timestamp>, Error> {
    let history = context.services.audit.history(&context.caller.user);
    let mut timeline = history.timeline(&Subject::Owner(owner.clone())).await?;
    let mut uses = HashMap::new();
    while let Some(entry) = timeline.next().await? {
        let Ok(time) = entry.time.parse() else {
            continue;
        };
        *log_begins = (*log_begins).min(time);
        if USES.contains(&&*entry.event) {
            uses.insert(entry.sandbox, time);
        }
    }
    Ok(uses)
}

impl View for Pruned {
    fn text(&self, caller: &Caller) -> String {
        if self.sandboxes.is_empty() && self.skipped.is_empty() && self.images.is_empty() {
            return "Nothing has been idle for that long.\n".into();
        }
        let fate = if self.removed {
            "removed"
        } else {
            "would be removed"
        };
        let mut table = Table::new(["NAME", "IDLE", "FATE"]);
        for it in self.sandboxes.iter().chain(&self.skipped) {
            let skipped = it.reason.as_ref().map(|why| format!("skipped: {why}"));
            table.row([
                &caller.name(&it.owner, &it.name),
                &it.last_used.map_or("-".into(), age),
                skipped.as_deref().unwrap_or(fate),
            ]);
        }
        for it in &self.images {
            table.row([&it.name, "-", &format!("{fate}: an image of {}", it.size)]);
        }
        table.render()
    }

    fn note(&self) -> Option<String> {
        let has_work = !self.sandboxes.is_empty() || !self.images.is_empty();
        (has_work && !self.removed).then(|| "nothing was removed; add --force".into())
    }
}
