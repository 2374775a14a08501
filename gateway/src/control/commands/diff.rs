//! `diff`: prints what changed in a workspace between two checkpoints, or since one.

use serde::Serialize;

use super::checkpoints::CANNOT;
use super::file_jobs::{persistent, to_stdout};
use crate::auth::Action;
use crate::checkpoint::diff::{self, Form, Style, Summary};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::MomentArg;
use crate::control::output::{Caller, Console, Format, Table, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::Sandbox;

const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Diff {
    #[arg(value_name = "SANDBOX")]
    sandbox: MomentArg,
    /// The checkpoint to start from; by default the first
    #[arg(value_name = "N")]
    from: Option<u32>,
    /// The checkpoint to end at; by default now
    #[arg(value_name = "M")]
    to: Option<u32>,
    /// Only list the files, with their counts of lines
    #[arg(long)]
    stat: bool,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Stat(Summary);

impl Command for Diff {
    type Subject = Sandbox;
    type View = Stat;
    const PROGRESS: &'static str = "comparing the files";

    fn audit_words(&self, words: &mut Words) {
        words.moment(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        persistent(gate, Action::ReadFiles, &self.sandbox.sandbox, CANNOT).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Stat>, Error> {
        let (checkpoints, sandboxes) = (&context.services.checkpoints, &context.services.sandboxes);
        let (reference, console) = (sandbox.reference(), context.console);
        checkpoints.caught_up(sandboxes, &sandbox).await;
        let [from, to] = self.sandbox.numbers([self.from, self.to])?;
        let old = checkpoints.find(&reference, from)?;
        let excluded = checkpoints.excluded_since(&reference, &old);
        // The home is not compared, so it need not be listed.
        let unlisted = excluded
            .iter()
            .cloned()
            .chain([crate::engine::root::HOME.into()])
            .collect();
        let new = checkpoints
            .source(sandboxes, &context.caller.user, &sandbox, to, unlisted)
            .await?;
        let style = match (
            self.stat || console.format() == Format::Json,
            console.has_terminal(),
        ) {
            (true, _) => Style::Silent,
            (false, true) => Style::Terminal,
            (false, false) => Style::Patch,
        };
        let is_in_the_way = || checkpoints.is_in_the_way(&context.caller.user, &reference.id, to);
        let summary = to_stdout(console, is_in_the_way, move |job, output| {
            diff::run(job, &old, new, excluded, style, output)
        })
        .await?;
        let of_form = |form| {
            Vec::from_iter(
                summary
                    .files
                    .iter()
                    .filter(|it| it.form == form)
                    .map(|it| it.path.clone()),
            )
        };
        let notes = [
            (
                true,
                "git's hooks or settings have changed",
                summary.notes.git.clone(),
            ),
            (
                true,
                "these cannot be read",
                summary.notes.unreadable.clone(),
            ),
            (
                style != Style::Silent,
                "these have changed, and are too large for a patch",
                of_form(Form::TooLarge),
            ),
            (
                style == Style::Patch,
                "these hold control characters, so only `ssh -t` shows them as text",
                of_form(Form::Escapes),
            ),
        ];
        let notes = notes
            .into_iter()
            .filter(|it| it.0 && !it.2.is_empty() && console.format() == Format::Text);
        for (_, what, mut paths) in Vec::from_iter(notes) {
            if paths.len() > MAX_NAMED {
                paths.splice(MAX_NAMED.., ["and more".into()]);
            }
            console.note(&format!("{what}: {}", paths.join(", "))).await;
        }
        Ok(match style {
            Style::Silent => Reply::Show(Stat(summary)),
            Style::Patch | Style::Terminal => Reply::DONE,
        })
    }
}

impl View for Stat {
    fn text(&self, _: &Caller) -> String {
        let files = &self.0.files;
        if files.is_empty() {
            return String::new();
        }
        let mut table = Table::without_heading();
        for file in files {
            let lines = match file.form {
                Form::Text | Form::Escapes => format!("+{} -{}", file.added, file.removed),
                Form::Binary => "binary".into(),
                Form::TooLarge => "large".into(),
            };
            table.row([file.status, &lines, &file.path]);
        }
        let added: usize = files.iter().map(|it| it.added).sum();
        let removed: usize = files.iter().map(|it| it.removed).sum();
        let plural = if files.len() == 1 { "" } else { "s" };
        format!(
            "{}{} file{plural} changed, +{added} -{removed}\n",
            table.render(),
            files.len()
        )
    }
}
