//! Reads the record back, within each reader's share.
//!
//! All reading is done in short steps on a few threads, at which users take turns. Nothing runs
//! between two steps, so a reader who stalls holds no thread, and one who leaves leaves no work.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read, Take};
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Map, Value};

use super::log::{Follower, Header, LogFiles, Scan};
use super::recording::{Folder, Recording};
use super::sandbox_ref::SandboxRef;
use super::subject::Subject;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::{FairQueue, Share, ShareGuard};

/// The threads that read, for all users together.
const THREADS: usize = 2;
/// The scans of the log that one user may have open. Each holds every file of it.
const SCANS_PER_USER: usize = 4;
const RECORDING_BLOCK: u64 = 256 << 10;

/// Whose sandbox an id may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdScope {
    Owner,
    Anyone,
}

/// What all readers share.
pub struct Archive {
    log: Arc<LogFiles>,
    recordings: Arc<Folder>,
    disk: FairQueue<UserName>,
    scans: Share<UserName>,
}

impl Archive {
    pub fn new(log: Arc<LogFiles>, recordings: Arc<Folder>) -> Self {
        Self {
            log,
            recordings,
            disk: FairQueue::new(THREADS, 1),
            scans: Share::new(SCANS_PER_USER),
        }
    }
}

/// The record, as one user reads it. Whether they may is for the caller to decide.
#[derive(Clone)]
pub struct History {
    archive: Arc<Archive>,
    reader: UserName,
    /// What was recorded up to then is left out.
    horizon: Horizon,
}

#[derive(Clone, Copy)]
struct Horizon(Option<Timestamp>);

impl Horizon {
    fn shows(self, time: Timestamp) -> bool {
        self.0.is_none_or(|it| time > it)
    }

    fn shows_line(self, time: &str) -> bool {
        self.0.is_none() || time.parse().is_ok_and(|it| self.shows(it))
    }
}

impl History {
    pub(super) fn new(archive: Arc<Archive>, reader: UserName, after: Option<Timestamp>) -> Self {
        Self {
            archive,
            reader,
            horizon: Horizon(after),
        }
    }

    /// The latest sandbox on record whose name or id is `word`.
    pub async fn find_sandbox(
        &self,
        owner: &UserName,
        word: &str,
        scope: IdScope,
    ) -> Result<Option<SandboxRef>, Error> {
        let query = Arc::new(Query {
            owner: owner.clone(),
            word: word.into(),
            scope,
            horizon: self.horizon,
        });
        let _scan = self.archive.scans.acquire(&self.reader).await;
        let snapshot = self.read(|archive| archive.log.snapshot()).await?;
        for file in snapshot.into_iter().rev() {
            let mut scan = Scan::new([file], &format!("\"{word}\""));
            let mut latest = None;
            while !scan.is_done() {
                let query = query.clone();
                let mut found;
                (scan, found) = self.step(scan, move |line| query.in_line(line)).await?;
                latest = found.pop().or(latest);
            }
            if latest.is_some() {
                return Ok(latest);
            }
        }
        self.read(move |archive| query.in_recordings(&archive.recordings))
            .await
    }

    /// Its events so far.
    pub async fn timeline(&self, subject: &Subject) -> Result<Timeline, Error> {
        let permit = self.archive.scans.acquire(&self.reader).await;
        let snapshot = self.read(|archive| archive.log.snapshot()).await?;
        Ok(Timeline::new(
            self.clone(),
            subject,
            Scan::new(snapshot, &subject.mark()),
            permit,
        ))
    }

    /// Its events so far, and then each new one.
    pub async fn follow(&self, subject: &Subject) -> Result<Timeline, Error> {
        let permit = self.archive.scans.acquire(&self.reader).await;
        let followed = subject.clone();
        let (snapshot, follower) = self.read(|archive| archive.log.follow(followed)).await?;
        let mut timeline = Timeline::new(
            self.clone(),
            subject,
            Scan::new(snapshot, &subject.mark()),
            permit,
        );
        timeline.future = Some(follower);
        Ok(timeline)
    }

    /// Oldest first.
    pub async fn recordings(&self, sandbox: &SandboxRef) -> Result<Vec<Recording>, Error> {
        let sandbox = sandbox.clone();
        let reading = self.read(move |archive| archive.recordings.recordings(&sandbox));
        let mut recordings = reading.await?;
        recordings.retain(|it| self.horizon.shows(it.time));
        Ok(recordings)
    }

    pub async fn open_recording(&self, recording: &Recording) -> Result<RecordingReader, Error> {
        let recording = recording.clone();
        let file = self.read(move |_| recording.open()).await?;
        Ok(RecordingReader {
            history: self.clone(),
            file: Some(file),
        })
    }

    /// Takes one step of `scan`, and returns it with what `pick` made of the lines that it found.
    async fn step<T: Send + 'static>(
        &self,
        mut scan: Scan,
        pick: impl Fn(&[u8]) -> Option<T> + Send + 'static,
    ) -> Result<(Scan, Vec<T>), Error> {
        self.read(move |_| {
            let mut picked = Vec::new();
            scan.step(|line| picked.extend(pick(line)))?;
            Ok((scan, picked))
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Archive) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let archive = self.archive.clone();
        let reading = self.archive.disk.run(&self.reader, move || job(&archive));
        reading.await.map_err(|error| {
            Error::unavailable(format!("the gateway cannot read its record ({error})"))
                .with_hint("ask its operator")
                .with_source(error)
        })
    }
}

/// A search for a sandbox that may be gone.
struct Query {
    owner: UserName,
    word: String,
    scope: IdScope,
    horizon: Horizon,
}

impl Query {
    fn matches(&self, sandbox: &SandboxRef) -> bool {
        let is_own = sandbox.owner == self.owner;
        if *sandbox.id == self.word {
            is_own || self.scope == IdScope::Anyone
        } else {
            is_own && sandbox.name.to_string() == self.word
        }
    }

    fn in_line(&self, line: &[u8]) -> Option<SandboxRef> {
        let header = Header::parse(line).filter(|it| self.horizon.shows_line(it.time))?;
        // These can be about a sandbox that is long gone, and must not make it the latest.
        if matches!(
            header.event,
            "control" | "control_pending" | "control_failed" | "recordings_dropped"
        ) {
            return None;
        }
        header.sandbox().filter(|sandbox| self.matches(sandbox))
    }

    /// Recordings can outlast a sandbox's lines. Blocks on the disk.
    fn in_recordings(&self, folder: &Folder) -> io::Result<Option<SandboxRef>> {
        let mut found = Vec::new();
        for sandbox in folder.sandboxes(&self.owner)? {
            if self.matches(&sandbox)
                && let Some(newest) = folder.recordings(&sandbox)?.pop()
                && self.horizon.shows(newest.time)
            {
                found.push((newest.time, sandbox));
            }
        }
        Ok(found.into_iter().max().map(|(_, sandbox)| sandbox))
    }
}

/// One subject's events, oldest first.
pub struct Timeline {
    history: History,
    subject: Subject,
    unread: VecDeque<Entry>,
    past: Option<(Scan, ShareGuard)>,
    future: Option<Follower>,
    /// An earlier user's sandboxes. An admin's look at one adds a line to it, however late.
    hidden: HashSet<SandboxId>,
}

impl Timeline {
    fn new(history: History, subject: &Subject, scan: Scan, permit: ShareGuard) -> Self {
        Self {
            history,
            subject: subject.clone(),
            unread: VecDeque::new(),
            past: Some((scan, permit)),
            future: None,
            hidden: HashSet::new(),
        }
    }

    /// After an error, or a call that was cancelled, the timeline must not be read on.
    pub async fn next(&mut self) -> Result<Option<Entry>, Error> {
        loop {
            if let Some(entry) = self.unread.pop_front() {
                if !self.history.horizon.shows_line(&entry.time) {
                    let is_owners = matches!(self.subject, Subject::Owner(_));
                    self.hidden.extend(is_owners.then_some(entry.sandbox_id));
                } else if !self.hidden.contains(&entry.sandbox_id) {
                    return Ok(Some(entry));
                }
                continue;
            }
            if let Some((scan, permit)) = self.past.take() {
                let subject = self.subject.clone();
                let (scan, found) = self
                    .history
                    .step(scan, move |line| Entry::about(&subject, line))
                    .await?;
                self.unread = found.into();
                self.past = (!scan.is_done()).then_some((scan, permit));
            } else if let Some(follower) = &mut self.future {
                let line = follower
                    .next()
                    .await
                    .ok_or_else(|| Error::limit("events came faster than they were read"))?;
                self.unread.extend(Entry::about(&self.subject, &line));
            } else {
                return Ok(None);
            }
        }
    }
}

/// One event of a timeline.
pub struct Entry {
    /// As it is in the log, without its end.
    pub line: String,
    pub time: String,
    pub event: String,
    pub sandbox: String,
    pub sandbox_id: SandboxId,
    /// The event's own fields. A value is JSON, unless it is a plain word.
    pub details: Vec<(String, String)>,
}

impl Entry {
    /// `None` if the line is torn, of a newer format, or not about `subject`.
    fn about(subject: &Subject, line: &[u8]) -> Option<Self> {
        let header = Header::parse(line)?;
        let sandbox = header.sandbox().filter(|sandbox| match subject {
            Subject::Sandbox(id) => sandbox.id == *id,
            Subject::Owner(owner) => sandbox.owner == *owner,
        })?;
        let fields: Map<String, Value> = serde_json::from_slice(line).ok()?;
        let details = fields
            .into_iter()
            .filter(|(key, _)| !Header::COMMON.contains(&key.as_str()))
            .map(|(key, value)| match value {
                Value::String(word) if !word.contains([' ', '"']) => (key, word),
                value => (key, value.to_string()),
            });
        Some(Self {
            line: str::from_utf8(line).ok()?.trim_end().into(),
            time: header.time.into(),
            event: header.event.into(),
            sandbox: sandbox.name.to_string(),
            sandbox_id: sandbox.id,
            details: details.collect(),
        })
    }
}

/// The bytes of one recording.
pub struct RecordingReader {
    history: History,
    file: Option<Take<File>>,
}

impl RecordingReader {
    /// After an error, or a call that was cancelled, the recording must not be read on.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(mut file) = self.file.take() else {
            return Ok(None);
        };
        let reading = self.history.read(move |_| {
            let mut block = Vec::new();
            file.by_ref()
                .take(RECORDING_BLOCK)
                .read_to_end(&mut block)?;
            Ok((file, block))
        });
        let (file, block) = reading.await?;
        self.file = Some(file);
        Ok((!block.is_empty()).then(|| block.into()))
    }
}
