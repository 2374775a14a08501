//! `log`, `recordings` and `recording`.

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::CommandContext;
use super::console::table;
use crate::audit::SandboxRef;
use crate::config::Size;
use crate::model::error::{Error, failure};
use crate::model::names::SandboxName;
use crate::model::text;
use crate::session::Stream;

/// What every line of one sandbox's timeline has.
const COMMON: [&str; 6] = ["format", "time", "event", "sandbox", "sandbox_id", "owner"];

fn for_people(event: &Value) -> String {
    let own = event
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !COMMON.contains(&key.as_str()));
    let details = own.map(|(key, value)| match value.as_str() {
        Some(word) if !word.contains([' ', '"']) => format!(" {key}={word}"),
        _ => format!(" {key}={value}"),
    });
    let word = |key: &str| event[key].as_str().unwrap_or_default();
    text::sanitize(&format!(
        "{}  {:16}{}",
        word("time"),
        word("event"),
        details.collect::<String>()
    ))
}

impl CommandContext<'_> {
    /// A sandbox that exists, a shared container, or else the latest sandbox on record by that name.
    async fn subject(&self, word: &str) -> Result<SandboxRef, Error> {
        let missing = match self.find(word).await {
            Ok(it) => return Ok(it.sandbox.reference()),
            Err(missing) => missing,
        };
        let (owner, name) = self.caller.split(word).map_err(|_| missing.clone())?;
        let profiles = &self.caller.config().profiles;
        let is_shared = |name: &SandboxName| {
            name.suffix.is_none()
                && profiles
                    .get(&name.profile)
                    .is_some_and(|profile| profile.container.is_some())
        };
        let subject = match name.parse().ok().filter(is_shared) {
            Some(name) => SandboxRef::shared(&owner, &name),
            None => self
                .control
                .audit
                .find_past_sandbox(owner, name, self.caller.is_admin() && !word.contains('/'))
                .await
                .ok_or(missing)?,
        };
        self.entry.concerns(subject.clone());
        Ok(subject)
    }

    pub(super) async fn log(&self, word: &str, follow: bool) -> Result<(), Error> {
        let subject = self.subject(word).await?;
        if follow {
            let _ = self.entry.write_ahead(&subject);
        }
        let mut timeline = self.control.audit.timeline(&subject.id, follow);
        while let Some((line, event)) = timeline.next().await? {
            self.console
                .write(
                    Stream::Stdout,
                    &(if self.console.json {
                        line
                    } else {
                        for_people(&event)
                    } + "\n"),
                )
                .await;
        }
        Ok(())
    }

    pub(super) async fn recordings(&self, word: &str) -> Result<(), Error> {
        let all = self.control.audit.recordings(&self.subject(word).await?);
        let value: Vec<Value> = all
            .iter()
            .map(|it| json!({ "id": it.id, "time": format!("{:.3}", it.time), "size": it.size }))
            .collect();
        let rows = all.iter().map(|it| {
            [
                it.id.clone(),
                format!("{:.0}", it.time),
                Size(it.size).to_string(),
            ]
        });
        self.console
            .show(&value, || {
                table(
                    [["ID", "STARTED", "SIZE"].map(String::from)]
                        .into_iter()
                        .chain(rows),
                )
            })
            .await
    }

    pub(super) async fn recording(&self, word: &str, id: Option<String>) -> Result<(), Error> {
        let all = self.control.audit.recordings(&self.subject(word).await?);
        let recording = all
            .iter()
            .rfind(|it| id.as_ref().is_none_or(|id| *id == it.id));
        let recording = recording.ok_or_else(|| failure!("{word:.140} has no such recording; `recordings` lists them, and its profile needs `record = true`"))?;
        let unreadable =
            |error| failure!("cannot read the recording ({error}); ask the gateway's operator");
        let (mut file, mut buffer) = (recording.open().map_err(unreadable)?, vec![0; 64 << 10]);
        while let count @ 1.. = file.read(&mut buffer).await.map_err(unreadable)? {
            self.console
                .client
                .output
                .write(Stream::Stdout, buffer[..count].to_vec().into())
                .await;
        }
        Ok(())
    }
}
