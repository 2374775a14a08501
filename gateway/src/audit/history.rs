//! Reads the record back for one user.

use std::sync::Arc;

use bytes::Bytes;
use tokio::io::{AsyncReadExt, Take};

use super::recordings::Recording;
use super::{Audit, SandboxRef};
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};

/// Whose sandbox an id may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdScope {
    Owner,
    Anyone,
}

pub struct History(pub(super) Arc<Audit>);

pub struct Timeline(super::timeline::Timeline);

pub struct Entry {
    pub line: String,
    pub time: String,
    pub event: String,
    pub details: Vec<(String, String)>,
}

pub struct RecordingReader(Take<tokio::fs::File>);

impl History {
    pub async fn find_sandbox(
        &self,
        owner: &UserName,
        word: &str,
        scope: IdScope,
    ) -> Result<Option<SandboxRef>, Error> {
        Ok(self
            .0
            .find_past_sandbox(owner.clone(), word.into(), scope == IdScope::Anyone)
            .await)
    }

    pub async fn timeline(&self, id: &SandboxId) -> Result<Timeline, Error> {
        Ok(Timeline(self.0.timeline(id, false)))
    }

    pub async fn follow(&self, id: &SandboxId) -> Result<Timeline, Error> {
        Ok(Timeline(self.0.timeline(id, true)))
    }

    pub async fn recordings(&self, sandbox: &SandboxRef) -> Result<Vec<Recording>, Error> {
        Ok(self.0.recordings(sandbox))
    }

    pub async fn open_recording(&self, recording: &Recording) -> Result<RecordingReader, Error> {
        recording
            .open()
            .map(RecordingReader)
            .map_err(Error::unavailable)
    }
}

impl Timeline {
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        const COMMON: [&str; 6] = ["format", "time", "event", "sandbox", "sandbox_id", "owner"];
        let Some((line, event)) = self.0.next().await? else {
            return Ok(None);
        };
        let word = |key: &str| event[key].as_str().unwrap_or_default().to_owned();
        let fields = event.as_object().into_iter().flatten();
        let details = fields
            .filter(|(key, _)| !COMMON.contains(&key.as_str()))
            .map(|(key, value)| match value.as_str() {
                Some(word) if !word.contains([' ', '"']) => (key.clone(), word.to_owned()),
                _ => (key.clone(), value.to_string()),
            });
        Ok(Some(Entry {
            line,
            time: word("time"),
            event: word("event"),
            details: details.collect(),
        }))
    }
}

impl RecordingReader {
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let mut block = Vec::with_capacity(64 << 10);
        let count = self
            .0
            .read_buf(&mut block)
            .await
            .map_err(Error::unavailable)?;
        Ok((count > 0).then(|| block.into()))
    }
}
