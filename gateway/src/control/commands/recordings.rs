//! `recordings` and `recording`: list and print the recordings of a sandbox's terminals.

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::SandboxRef;
use crate::auth::Action;
use crate::config::Size;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, NoView, Table, View, age, serialize_time};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::session::Stream;

#[derive(clap::Args)]
pub struct List {
    sandbox: NameArg,
}

#[derive(Serialize)]
pub struct RecordingList(Vec<RecordingView>);

#[derive(Serialize)]
struct RecordingView {
    id: String,
    #[serde(serialize_with = "serialize_time")]
    time: Timestamp,
    size: Size,
}

impl Command for List {
    type Subject = SandboxRef;
    type View = RecordingList;
    const PROGRESS: &'static str = "listing recordings";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<SandboxRef>, Error> {
        gate.past_or_present_sandbox(Action::ReadRecordings, &self.sandbox)
            .await
    }

    async fn run(
        self,
        sandbox: SandboxRef,
        context: Context<'_>,
    ) -> Result<Reply<RecordingList>, Error> {
        let history = context.services.audit.history(&context.caller.user);
        let views = history
            .recordings(&sandbox)
            .await?
            .into_iter()
            .map(|it| RecordingView {
                id: it.id,
                time: it.time,
                size: Size(it.size),
            });
        Ok(Reply::Show(RecordingList(views.collect())))
    }
}

impl View for RecordingList {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::new(["ID", "AGE", "SIZE"]);
        for it in &self.0 {
            table.row([&it.id, &age(it.time), &it.size.to_string()]);
        }
        table.render()
    }
}

#[derive(clap::Args)]
pub struct Print {
    sandbox: NameArg,
    id: Option<String>,
}

impl Command for Print {
    type Subject = SandboxRef;
    type View = NoView;
    const PROGRESS: &'static str = "finding the recording";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox);
        if let Some(word) = self.id.as_ref().filter(|id| !has_form_of_id(id)) {
            words.unknown(word);
        }
        words.rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<SandboxRef>, Error> {
        gate.past_or_present_sandbox(Action::ReadRecordings, &self.sandbox)
            .await
    }

    /// The file is printed as it is, with `--json` too: asciicast is lines of JSON.
    async fn run(self, sandbox: SandboxRef, context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let caller = context.caller;
        let history = context.services.audit.history(&caller.user);
        let all = history.recordings(&sandbox).await?;
        let wanted = all
            .iter()
            .rfind(|it| self.id.as_ref().is_none_or(|id| *id == it.id));
        let Some(recording) = wanted else {
            let name = caller.name(&sandbox.owner, &sandbox.name);
            let list = caller.command(format!("recordings {}", self.sandbox.as_typed()));
            return Err(
                Error::not_found(format!("{name} has no such recording")).with_hint(format!(
                    "`{list}` lists them, and its profile needs `record = true`"
                )),
            );
        };
        let mut reader = history.open_recording(recording).await?;
        while let Some(block) = reader.next().await? {
            context
                .console
                .channel()
                .output
                .write(Stream::Stdout, block)
                .await;
        }
        Ok(Reply::DONE)
    }
}

/// An id is a time in milliseconds, with `-main` for a main terminal.
fn has_form_of_id(word: &str) -> bool {
    let millis = word.strip_suffix("-main").unwrap_or(word);
    millis.len() == 13 && millis.bytes().all(|byte| byte.is_ascii_digit())
}
