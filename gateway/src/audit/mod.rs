//! The record of what happened: one timeline of events, and recordings of terminals.

// Until every caller uses the typed events.
#![allow(dead_code, unused_imports)]

mod cast;
mod event;
mod history;
mod journal;
mod recordings;
mod retention;
mod timeline;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::broadcast;

pub use cast::AsciicastWriter;
pub use event::{Actor, Command, Event, ForwardKind, Outcome, SessionKind};
pub use history::{Entry, History, IdScope, RecordingReader, Timeline};
use journal::Journal;
pub use recordings::Recording;

use crate::config::{LiveConfig, OnFailure};
use crate::engine::SandboxMeta;
use crate::model::error::{Error, failure};
use crate::model::names::{SandboxId, SandboxName, UserName};
use crate::model::text;
use crate::store::state_dir::{self, StateDir};
use parking_lot::Mutex;

const FORMAT: u32 = 1;
/// Anyone who can reach the port can cause a refusal, and must not push the rest out with them.
const REFUSALS_A_MINUTE: u32 = 300;
const FOLLOWER_BACKLOG: usize = 1024;

/// The sandbox that an event or a recording is about. It outlasts the sandbox.
#[derive(Debug, Clone, PartialEq)]
pub struct SandboxRef {
    pub id: SandboxId,
    pub owner: UserName,
    pub name: SandboxName,
}

impl SandboxRef {
    pub fn new(sandbox: &SandboxMeta, owner: &UserName) -> Self {
        Self {
            id: sandbox.id.clone(),
            owner: owner.clone(),
            name: sandbox.name.clone(),
        }
    }

    /// One user's use of a profile with `container`.
    pub fn shared(owner: &UserName, name: &SandboxName) -> Self {
        Self {
            id: SandboxId::derived([&**owner, &*name.profile]),
            owner: owner.clone(),
            name: name.clone(),
        }
    }
}

/// Since the gateway started.
#[derive(Clone, Default)]
pub struct Counts {
    pub events: BTreeMap<&'static str, u64>,
    pub failures: u64,
}

pub struct Audit {
    counts: Mutex<Counts>,
    config: LiveConfig,
    recordings: PathBuf,
    /// The recordings that are being written, which are not pruned.
    open: Mutex<Vec<Weak<PathBuf>>>,
    journal: Mutex<Journal>,
    lines: broadcast::Sender<Arc<str>>,
    /// When the minute began, and how many refusals it has had.
    refusals: Mutex<(Instant, u32)>,
}

impl Audit {
    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        _tasks: crate::runtime::Tasks,
    ) -> std::io::Result<Arc<Self>> {
        let dir = state.path().join("audit");
        state_dir::make_private_dir(&dir)?;
        Ok(Arc::new(Self {
            config,
            recordings: state.path().join("recordings"),
            counts: Mutex::default(),
            open: Mutex::default(),
            journal: Mutex::new(Journal::new(dir)),
            lines: broadcast::Sender::new(FOLLOWER_BACKLOG),
            refusals: Mutex::new((Instant::now(), 0)),
        }))
    }

    pub async fn record(&self, sandbox: Option<&SandboxRef>, event: Event) {
        self.record_detached(sandbox, event);
    }

    pub async fn try_record(
        &self,
        sandbox: Option<&SandboxRef>,
        event: Event,
    ) -> Result<(), Error> {
        self.try_record_json(event.name(), sandbox, fields_of(&event))
    }

    pub fn record_detached(&self, sandbox: Option<&SandboxRef>, event: Event) {
        match event {
            Event::LoginRefused { .. } => self.refused_login(fields_of(&event)),
            _ => self.record_json(event.name(), sandbox, fields_of(&event)),
        }
    }

    pub async fn check_recording(&self, sandbox: &SandboxRef) -> Result<(), Error> {
        let dir = self.dir_of(sandbox);
        state_dir::make_private_dir(&dir)
            .and_then(|()| tempfile::tempfile_in(&dir).map(drop))
            .or_else(|error| self.failed("recordings", &error))
    }

    pub fn history(self: &Arc<Self>, _by: &UserName) -> History {
        History(self.clone())
    }

    pub fn record_json(&self, event: &'static str, subject: Option<&SandboxRef>, fields: Value) {
        let _ = self.try_record_json(event, subject, fields);
    }

    /// Records the start of something. Fails if it must not go ahead unrecorded.
    pub fn try_record_json(
        &self,
        event: &'static str,
        subject: Option<&SandboxRef>,
        mut fields: Value,
    ) -> Result<(), Error> {
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            if let Some(SandboxRef { id, owner, name }) = subject {
                fields.extend(
                    [
                        ("sandbox", json!(name.to_string())),
                        ("sandbox_id", json!(id)),
                        ("owner", json!(owner)),
                    ]
                    .map(|(key, value)| (key.to_owned(), value)),
                );
            }
        }
        let (rest, settings) = (as_text(&fields), self.config.get().audit.clone());
        let rest = if rest == "{}" {
            "}".to_owned()
        } else {
            rest.replacen('{', ",", 1)
        };
        // The time is taken under the lock, so that the file is in order.
        let mut journal = self.journal.lock();
        let line = format!(
            "{{\"format\":{FORMAT},\"time\":\"{:.3}\",\"event\":\"{event}\"{rest}\n",
            Timestamp::now()
        );
        let written = journal.append(&line, &settings);
        self.count(event);
        let _ = self.lines.send(line.into());
        written.or_else(|error| self.failed("audit log", &error))
    }

    fn count(&self, event: &'static str) {
        *self.counts.lock().events.entry(event).or_default() += 1;
    }

    pub fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }

    pub fn refused_login(&self, fields: Value) {
        let mut refusals = self.refusals.lock();
        if refusals.0.elapsed() >= Duration::from_secs(60) {
            *refusals = (Instant::now(), 0);
        }
        refusals.1 = refusals.1.saturating_add(1);
        if refusals.1 <= REFUSALS_A_MINUTE {
            return self.record_json("login_refused", None, fields);
        }
        self.count("login_refused");
        if refusals.1 == REFUSALS_A_MINUTE + 1 {
            self.record_json(
                "skipped",
                None,
                json!({ "reason": "too many refused logins this minute" }),
            );
        }
    }

    fn failed(&self, what: &str, error: &std::io::Error) -> Result<(), Error> {
        self.counts.lock().failures += 1;
        match self.config.get().audit.on_failure {
            OnFailure::Continue => Ok(()),
            OnFailure::Refuse => Err(failure!(
                "the gateway cannot write its {what} ({error}), and takes no session without; ask its operator to free some space"
            )),
        }
    }
}

fn fields_of(event: &Event) -> Value {
    Some(json!(event))
        .filter(Value::is_object)
        .unwrap_or_else(|| json!({}))
}

/// JSON that cannot steer a terminal either, if someone prints it.
fn as_text(value: &Value) -> String {
    let mut safe = String::new();
    for c in value.to_string().chars() {
        let _ = if text::is_unsafe_char(c) {
            write!(safe, "\\u{:04x}", u32::from(c))
        } else {
            safe.write_char(c)
        };
    }
    safe
}

/// How a program ended, as the fields of an event.
pub fn exit_fields(exit: &arq_wire::Exit) -> Value {
    match exit {
        arq_wire::Exit::Status(status) => json!({ "status": status }),
        arq_wire::Exit::Signal { name, .. } => {
            json!({ "signal": text::sanitize(&format!("{name:.32}")) })
        }
    }
}
