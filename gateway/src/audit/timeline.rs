//! Reads one sandbox's events back. Lines that are torn, or of a newer format, are passed over.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{broadcast, mpsc};

use super::{Audit, FORMAT, SandboxRef};
use crate::model::error::{Error, failure};
use crate::model::names::{SandboxId, UserName};

pub struct Timeline {
    id: SandboxId,
    past: mpsc::Receiver<(String, Value)>,
    future: Option<broadcast::Receiver<Arc<str>>>,
}

/// Only lines that hold `word` are parsed.
fn parse(line: &str, word: &str) -> Option<Value> {
    serde_json::from_str::<Value>(Some(line).filter(|line| line.contains(word))?)
        .ok()
        .filter(|event| event["format"] == FORMAT)
}

fn events(
    files: impl Iterator<Item = impl Read>,
    word: String,
) -> impl Iterator<Item = (String, Value)> {
    let lines = files.flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(move |line| {
        String::from_utf8(line)
            .ok()
            .and_then(|line| Some((parse(&line, &word)?, line)))
            .map(|(event, line)| (line, event))
    })
}

fn subject_of(event: &Value) -> Option<SandboxRef> {
    Some(SandboxRef {
        id: event["sandbox_id"].as_str()?.parse().ok()?,
        owner: event["owner"].as_str()?.parse().ok()?,
        name: event["sandbox"].as_str()?.parse().ok()?,
    })
}

impl Audit {
    pub fn timeline(&self, id: &SandboxId, follow: bool) -> Timeline {
        let (files, future) = {
            let journal = self.journal.lock();
            (journal.snapshot(), follow.then(|| self.lines.subscribe()))
        };
        let ((found, past), wanted) = (mpsc::channel(64), id.to_string());
        let reading = move || {
            events(files, wanted.clone())
                .filter(|(_, event)| event["sandbox_id"] == wanted)
                .try_for_each(|it| found.blocking_send(it).ok())
        };
        // Not the blocking pool, which logins need: a client that does not read holds this thread.
        let _ = std::thread::Builder::new().spawn(reading);
        Timeline {
            id: id.clone(),
            past,
            future,
        }
    }

    /// The latest sandbox on record whose name or id is `word`. With `any_owner`, an id may be anyone's.
    pub async fn find_past_sandbox(
        self: &Arc<Self>,
        owner: UserName,
        word: String,
        any_owner: bool,
    ) -> Option<SandboxRef> {
        let (this, files) = (self.clone(), self.journal.lock().snapshot());
        let searching = move || {
            let is_it = |it: &SandboxRef| {
                (it.owner == owner && it.name.to_string() == word)
                    || (*it.id == word && (any_owner || it.owner == owner))
            };
            let logged = events(files, format!("\"{word}\""))
                .filter(|(_, event)| event["event"] != "control")
                .filter_map(|(_, event)| subject_of(&event));
            logged
                .filter(is_it)
                .last()
                .or_else(|| this.recorded(&owner).into_iter().rfind(is_it))
        };
        tokio::task::spawn_blocking(searching).await.ok()?
    }
}

impl Timeline {
    /// The next event, as its line without the end and as a value.
    pub async fn next(&mut self) -> Result<Option<(String, Value)>, Error> {
        if let Some(event) = self.past.recv().await {
            return Ok(Some(event));
        }
        let Some(future) = &mut self.future else {
            return Ok(None);
        };
        loop {
            let line = future
                .recv()
                .await
                .map_err(|_| failure!("events came faster than they were read; run `log` again"))?;
            if let Some(event) =
                parse(&line, &self.id).filter(|event| event["sandbox_id"] == *self.id)
            {
                return Ok(Some((line.trim_end().to_owned(), event)));
            }
        }
    }
}
