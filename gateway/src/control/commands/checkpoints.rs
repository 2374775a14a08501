//! `checkpoint` and `checkpoints`: take one, and list or remove them.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::file_jobs::persistent;
use crate::auth::Action;
use crate::checkpoint::{Checkpoint, Reason};
use crate::config::Size;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View, age, rounded, serialize_time, shortened};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::text;
use crate::sandbox::Sandbox;
use crate::usage::Tokens;

const MAX_LABEL: usize = 200;
/// How long a list waits for a checkpoint that is being taken.
const DUE_TIMEOUT: Duration = Duration::from_secs(10);
pub const CANNOT: &str = "have checkpoints";

#[derive(clap::Args)]
pub struct Take {
    sandbox: NameArg,
    /// A label; a checkpoint that has one never goes to make room
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
}

#[derive(clap::Args)]
pub struct List {
    sandbox: NameArg,
    /// Remove these first, and free their space
    #[arg(long, value_name = "N", num_args = 1..)]
    rm: Vec<u32>,
}

#[derive(Serialize)]
pub struct CheckpointView {
    number: u32,
    #[serde(serialize_with = "serialize_time")]
    time: Timestamp,
    reason: Reason,
    label: Option<String>,
    parent: Option<u32>,
    /// Whether the sandbox's files came from it last.
    current: bool,
    files_changed: u64,
    bytes_added: u64,
    usage: Option<Tokens>,
    hosts: Option<Vec<String>>,
    changed_while_read: Vec<String>,
    unreadable: Vec<String>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Listed(Vec<CheckpointView>);

impl CheckpointView {
    fn new(it: Checkpoint, head: Option<u32>) -> Self {
        Self {
            current: head == Some(it.number),
            number: it.number,
            time: Timestamp::from_millisecond(it.time_ms).unwrap_or_default(),
            reason: it.reason,
            label: it.label,
            parent: it.parent,
            files_changed: it.files_changed,
            bytes_added: it.bytes_added,
            usage: it.usage,
            hosts: it.hosts,
            changed_while_read: it.unsteady,
            unreadable: it.unreadable,
        }
    }

    fn remarks(&self, hosts: &[String]) -> Option<String> {
        let lists = [
            ("reached", hosts),
            ("changed while read:", &self.changed_while_read),
            ("unreadable:", &self.unreadable),
        ];
        let remarks = lists
            .iter()
            .filter(|it| !it.1.is_empty())
            .map(|(what, list)| format!("{what} {}", list.join(", ")));
        Some(Vec::from_iter(remarks).join("; ")).filter(|it| !it.is_empty())
    }
}

impl Command for Take {
    type Subject = Sandbox;
    type View = CheckpointView;
    const PROGRESS: &'static str = "taking a checkpoint";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox);
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        persistent(gate, Action::Checkpoint, &self.sandbox, CANNOT).await
    }

    async fn run(
        self,
        sandbox: Sandbox,
        context: Context<'_>,
    ) -> Result<Reply<CheckpointView>, Error> {
        let label = self
            .message
            .as_deref()
            .map(text::sanitize)
            .filter(|it| !it.is_empty());
        if label
            .as_ref()
            .is_some_and(|it| it.chars().count() > MAX_LABEL)
        {
            return Err(Error::limit(format!(
                "a label can have at most {MAX_LABEL} characters"
            )));
        }
        let (checkpoints, sandboxes) = (&context.services.checkpoints, &context.services.sandboxes);
        let _steady = checkpoints.steady(sandboxes, &sandbox).await?;
        let connection = sandboxes.open_files(&context.caller.user, &sandbox).await?;
        let taken = checkpoints
            .take_now(&sandbox.reference(), connection, label)
            .await?;
        let head = Some(taken.number);
        Ok(Reply::Show(CheckpointView::new(taken, head)))
    }
}

impl Command for List {
    type Subject = Sandbox;
    type View = Listed;
    const PROGRESS: &'static str = "reading the checkpoints";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        let action = if self.rm.is_empty() {
            Action::ReadFiles
        } else {
            Action::Checkpoint
        };
        persistent(gate, action, &self.sandbox, CANNOT).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Listed>, Error> {
        let (checkpoints, reference) = (&context.services.checkpoints, sandbox.reference());
        let _ = tokio::time::timeout(
            DUE_TIMEOUT,
            checkpoints.caught_up(&context.services.sandboxes, &sandbox),
        )
        .await;
        if !self.rm.is_empty() {
            checkpoints.remove(&reference, self.rm).await?;
        }
        let head = checkpoints.head(&reference);
        let all = checkpoints.list(&reference).into_iter();
        Ok(Reply::Show(Listed(
            all.map(|it| CheckpointView::new(it, head)).collect(),
        )))
    }
}

impl View for CheckpointView {
    fn text(&self, _: &Caller) -> String {
        let files = match self.files_changed {
            1 => "1 file".to_owned(),
            count => format!("{count} files"),
        };
        format!(
            "Checkpoint {}: {files} changed, {} added.\n",
            self.number,
            Size(self.bytes_added)
        )
    }

    fn note(&self) -> Option<String> {
        self.remarks(&[])
    }
}

impl View for Listed {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::new(["N", "AGE", "REASON", "FILES", "ADDED", "TOKENS", "LABEL"]);
        for it in &self.0 {
            table.row([
                &format!("{}{}", it.number, if it.current { "*" } else { "" }),
                &age(it.time),
                it.reason.name(),
                &it.files_changed.to_string(),
                &Size(it.bytes_added).to_string(),
                &it.usage.map_or("-".into(), |it| rounded(it.total())),
                &shortened(it.label.as_deref().unwrap_or("-"), 56),
            ]);
            if let Some(remarks) = it.remarks(it.hosts.as_deref().unwrap_or_default()) {
                table.unbroken_line(&format!("    {}", shortened(&remarks, 96)));
            }
        }
        table.render()
    }
}
