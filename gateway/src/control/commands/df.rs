//! `df`: shows the disk that each sandbox takes, and what is free.

use futures_util::future::join_all;
use serde::Serialize;

use crate::config::Size;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Table, View};
use crate::control::words::Words;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::model::names::{ImageName, SandboxName, UserName};
use crate::sandbox::{FreeSpace, Sandbox};

#[derive(clap::Args)]
pub struct DiskFree {
    /// Everyone's, for admins
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
pub struct Report {
    /// The largest first.
    sandboxes: Vec<Row>,
    free: FreeSpace,
    /// Built ones that nothing uses. Only with `--all`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stale_images: Vec<Image>,
}

/// `None` is unknown, or for the limit none.
#[derive(Serialize)]
struct Row {
    name: SandboxName,
    owner: UserName,
    workspace: Option<Size>,
    home: Option<Size>,
    /// `/tmp`, a writable root and services' data.
    other: Option<Size>,
    checkpoints: Size,
    limit: Option<Size>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    disk_full: bool,
}

#[derive(Serialize)]
pub struct Image {
    pub name: String,
    pub size: Size,
}

/// A failure is only noted, so that it costs the caller nothing of the rest.
pub(super) async fn stale_images(context: &Context<'_>) -> Vec<(ImageName, Size)> {
    let found = context.services.sandboxes.stale_images().await;
    if let Err(error) = &found {
        context
            .console
            .note(&format!("images are left out: {error}"))
            .await;
    }
    found.unwrap_or_default()
}

impl Row {
    async fn of(sandbox: Sandbox, context: &Context<'_>) -> Self {
        let services = context.services;
        let used = services
            .sandboxes
            .disk_use(&context.caller.user, &sandbox)
            .await;
        let config = context.permit.config();
        let profile = config.profiles.get(&sandbox.meta.name.profile);
        Self {
            workspace: used.map(|it| Size(it.workspace)),
            home: used.and_then(|it| it.home).map(Size),
            other: used.map(|it| Size(it.other)),
            checkpoints: Size(services.checkpoints.size(&sandbox.reference())),
            limit: profile.and_then(|it| it.disk),
            disk_full: services.inbox.is_full(&sandbox.meta.id, config),
            name: sandbox.meta.name,
            owner: sandbox.owner,
        }
    }

    fn total(&self) -> u64 {
        let sizes = [
            self.workspace,
            self.home,
            self.other,
            Some(self.checkpoints),
        ];
        sizes
            .into_iter()
            .flatten()
            .fold(0, |sum, it| it.0.saturating_add(sum))
    }
}

impl Command for DiskFree {
    type Subject = ();
    type View = Report;
    const PROGRESS: &'static str = "measuring";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.listing(self.all)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<Report>, Error> {
        let (sandboxes, user) = (&context.services.sandboxes, &context.caller.user);
        let filter = if self.all {
            Filter::All
        } else {
            Filter::Owner(user)
        };
        let listed = sandboxes.list(user, filter).await?;
        let mut rows = join_all(listed.into_iter().map(|it| Row::of(it, &context))).await;
        rows.sort_by_key(|it| std::cmp::Reverse(it.total()));
        let stale = match self.all {
            true => stale_images(&context).await,
            false => Vec::new(),
        };
        Ok(Reply::Show(Report {
            sandboxes: rows,
            free: sandboxes.free_space().await,
            stale_images: Vec::from_iter(stale.into_iter().map(|(name, size)| Image {
                name: name.to_string(),
                size,
            })),
        }))
    }
}

impl View for Report {
    fn text(&self, caller: &Caller) -> String {
        let shown = |size: Option<Size>| size.map_or("-".into(), |it| it.to_string());
        let mut table = Table::new(["NAME", "WORKSPACE", "HOME", "OTHER", "CHECKPOINTS", "LIMIT"]);
        for it in &self.sandboxes {
            table.row([
                &caller.name(&it.owner, &it.name),
                &shown(it.workspace),
                &shown(it.home),
                &shown(it.other),
                &it.checkpoints.to_string(),
                &shown(it.limit),
            ]);
        }
        let mut text = table.render();
        for it in self.sandboxes.iter().filter(|it| it.disk_full) {
            text += &format!(
                "{} was full when last measured, which happens only while it runs.\n",
                caller.name(&it.owner, &it.name)
            );
        }
        for Image { name, size } in &self.stale_images {
            text += &format!("The image {name}, of {size}, is no longer used.\n");
        }
        for (purpose, free) in [
            ("sandboxes", self.free.engine),
            ("checkpoints and the record", self.free.state),
        ] {
            text.extend(free.map(|it| format!("Free for {purpose}: {it}\n")));
        }
        text
    }
}
