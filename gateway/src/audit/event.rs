//! The events of the audit log, with the names and fields that its lines have.

use std::net::SocketAddr;

use arq_wire::agent::{AgentState, Block};
use aws_lc_rs::digest::{SHA256, digest};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::model::hosts::Pattern;
use crate::model::names::UserName;
use crate::model::text;

/// The most bytes of a command that are logged. Linux runs no longer argument (`MAX_ARG_STRLEN`).
const MAX_COMMAND: usize = 128 << 10;

/// Something that happened. A field that is `None` is left out of its line.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Event {
    Login {
        #[serde(flatten)]
        actor: Actor,
        login: String,
    },
    LoginRefused {
        login: String,
        key: String,
        address: SocketAddr,
        reason: String,
    },
    Session {
        #[serde(flatten)]
        actor: Actor,
        /// An id that pairs this with its `Exit`, among sessions that overlap.
        session: String,
        kind: SessionKind,
        #[serde(flatten)]
        command: Option<Command<String>>,
    },
    Exit {
        session: Option<String>,
        user: Option<UserName>,
        #[serde(flatten)]
        outcome: Outcome,
    },
    SessionRefused {
        #[serde(flatten)]
        actor: Actor,
        login: String,
        reason: String,
    },
    Forward {
        #[serde(flatten)]
        actor: Actor,
        kind: ForwardKind,
        to: Option<String>,
        allowed: bool,
        login: Option<String>,
        reason: Option<String>,
    },
    Control {
        #[serde(flatten)]
        actor: Actor,
        #[serde(flatten)]
        command: Command<Vec<String>>,
        error: Option<String>,
    },
    /// A command is about to begin its work. Its `Control` follows, unless the gateway dies first.
    ControlPending {
        #[serde(flatten)]
        actor: Actor,
        #[serde(flatten)]
        command: Command<Vec<String>>,
    },
    /// A command failed after its `Control` was written, as that of `watch` is while it goes on.
    ControlFailed {
        #[serde(flatten)]
        actor: Actor,
        #[serde(flatten)]
        command: Command<Vec<String>>,
        error: String,
    },
    Egress {
        host: String,
        port: u16,
        allowed: bool,
        rule: Option<String>,
        reason: Option<String>,
        error: Option<String>,
        /// Marks a summary that stands for so many requests.
        count: Option<u64>,
    },
    Credential {
        credential: Option<String>,
        method: Option<String>,
        route: Option<String>,
        status: Option<u16>,
        rule: Option<String>,
        reason: Option<String>,
        /// Marks a summary that stands for so many requests.
        count: Option<u64>,
    },
    /// Events came too fast to be logged one by one.
    Skipped {
        reason: String,
        count: Option<u64>,
    },
    Created,
    Started,
    Stopped {
        reason: String,
    },
    Removed {
        reason: Option<String>,
    },
    SetupStarted {
        command: String,
        /// Whether it may reach the profile's `setup_allow`.
        wide: bool,
    },
    SetupEnded {
        #[serde(flatten)]
        outcome: Outcome,
        /// Those that it reached, and that stay granted.
        hosts: Option<Vec<Pattern>>,
        /// How many lines came before `output`.
        omitted: Option<u64>,
        output: Vec<String>,
    },
    /// The program on the main terminal has reported a new state.
    Agent {
        state: AgentState,
        kind: Option<Block>,
        message: Option<String>,
    },
    /// The owner's webhook did not take an item about the sandbox.
    NotifyFailed {
        reason: String,
    },
    /// A push from the sandbox to its repository.
    Push {
        repository: String,
        refs: Vec<String>,
        /// How many further refs it had.
        omitted: Option<usize>,
        result: PushResult,
        reason: Option<String>,
    },
    /// `pr` has opened one.
    PullRequest {
        url: String,
    },
    Checkpoint {
        number: u32,
        reason: &'static str,
    },
    /// Its files are those of a checkpoint again.
    Rewound {
        number: u32,
    },
    TerminalStarted,
    TerminalExited {
        #[serde(flatten)]
        outcome: Outcome,
        reason: Option<String>,
    },
    /// A terminal goes on, and the gateway no longer sees or cannot store what it shows.
    TerminalUnrecorded {
        reason: String,
    },
    /// The kernel killed a process of the sandbox for want of memory.
    OutOfMemory,
    /// Stands in the place of lines that were removed to keep the log within `max_size`.
    Dropped {
        count: u64,
        /// The time of the last of them. The line's own time is that of the first.
        until: String,
    },
    /// Recordings were removed to keep them all within `recordings_size`.
    RecordingsDropped {
        count: u64,
    },
}

impl Event {
    /// The `event` field of its line.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Login { .. } => "login",
            Self::LoginRefused { .. } => "login_refused",
            Self::Session { .. } => "session",
            Self::Exit { .. } => "exit",
            Self::SessionRefused { .. } => "session_refused",
            Self::Forward { .. } => "forward",
            Self::Control { .. } => "control",
            Self::ControlPending { .. } => "control_pending",
            Self::ControlFailed { .. } => "control_failed",
            Self::Egress { .. } => "egress",
            Self::Credential { .. } => "credential",
            Self::Skipped { .. } => "skipped",
            Self::Created => "created",
            Self::Started => "started",
            Self::Stopped { .. } => "stopped",
            Self::Removed { .. } => "removed",
            Self::SetupStarted { .. } => "setup_started",
            Self::SetupEnded { .. } => "setup_ended",
            Self::Agent { .. } => "agent",
            Self::NotifyFailed { .. } => "notify_failed",
            Self::Push { .. } => "push",
            Self::PullRequest { .. } => "pull_request",
            Self::Checkpoint { .. } => "checkpoint",
            Self::Rewound { .. } => "rewound",
            Self::TerminalStarted => "terminal_started",
            Self::TerminalExited { .. } => "terminal_exited",
            Self::TerminalUnrecorded { .. } => "terminal_unrecorded",
            Self::OutOfMemory => "out_of_memory",
            Self::Dropped { .. } => "dropped",
            Self::RecordingsDropped { .. } => "recordings_dropped",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PushResult {
    Accepted,
    /// By the gateway, so the forge got none of it.
    Refused,
    /// By the forge, for at least one ref.
    Rejected,
    /// It was passed on, and broke off before the forge's report.
    Unknown,
}

/// Who caused an event.
#[derive(Debug, Clone, Serialize)]
pub struct Actor {
    pub user: UserName,
    /// The fingerprint of the key that they logged in with.
    pub key: String,
    pub address: SocketAddr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    Shell,
    Exec,
    Sftp,
    /// A login to the main terminal.
    Terminal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ForwardKind {
    Local,
    Remote,
    Agent,
}

/// How a session or a program ended. It serializes as one field, such as `{"status":0}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Status(u32),
    Signal(String),
    /// The client left first.
    Disconnected,
    Error(String),
}

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        match self {
            Self::Status(status) => map.serialize_entry("status", status)?,
            Self::Signal(name) => map.serialize_entry("signal", name)?,
            Self::Disconnected => map.serialize_entry("disconnected", &true)?,
            Self::Error(error) => map.serialize_entry("error", error)?,
        }
        map.end()
    }
}

impl From<&arq_wire::Exit> for Outcome {
    fn from(exit: &arq_wire::Exit) -> Self {
        match exit {
            arq_wire::Exit::Status(status) => Self::Status((*status).into()),
            arq_wire::Exit::Signal { name, .. } => {
                Self::Signal(text::sanitize(&format!("{name:.32}")))
            }
        }
    }
}

/// A command as it was given. If the log cannot hold it exactly, it has its length and hash too.
#[derive(Debug, Clone, Serialize)]
pub struct Command<T> {
    command: T,
    truncated: Option<bool>,
    command_length: Option<usize>,
    command_sha256: Option<String>,
}

impl<T> Command<T> {
    fn exact(command: T) -> Self {
        Self {
            command,
            truncated: None,
            command_length: None,
            command_sha256: None,
        }
    }

    fn inexact(command: T, original: &[u8]) -> Self {
        Self {
            command,
            truncated: (original.len() > MAX_COMMAND).then_some(true),
            command_length: Some(original.len()),
            command_sha256: Some(hex::encode(digest(&SHA256, original))),
        }
    }
}

impl Command<String> {
    /// A shell's command line. Bytes that are not UTF-8 become U+FFFD.
    pub fn line(bytes: &[u8]) -> Self {
        let kept = bytes.get(..MAX_COMMAND).unwrap_or(bytes);
        let command = String::from_utf8_lossy(kept).into_owned();
        if command.as_bytes() == bytes {
            Self::exact(command)
        } else {
            Self::inexact(command, bytes)
        }
    }
}

impl Command<Vec<String>> {
    /// A control command. Its length and hash are those of the words joined by NUL.
    pub fn words(words: Vec<String>) -> Self {
        let joined = words.join("\0");
        if joined.len() <= MAX_COMMAND {
            return Self::exact(words);
        }
        let kept = &joined[..joined.floor_char_boundary(MAX_COMMAND)];
        let kept = kept.split('\0').map(String::from).collect();
        Self::inexact(kept, joined.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sha256(bytes: &[u8]) -> String {
        hex::encode(digest(&SHA256, bytes))
    }

    #[test]
    fn a_command_is_whole_up_to_the_limit_and_says_so_when_it_is_cut() {
        let mut line = vec![b' '; MAX_COMMAND];
        let whole = json!(Command::line(&line));
        assert_eq!(whole["command"].as_str().unwrap().len(), MAX_COMMAND);
        assert!(whole["truncated"].is_null() && whole["command_sha256"].is_null());

        line.extend(b"hidden");
        let cut = json!(Command::line(&line));
        assert_eq!(cut["command"], whole["command"]);
        assert_eq!(cut["truncated"], true);
        assert_eq!(cut["command_length"], line.len());
        assert_eq!(cut["command_sha256"], sha256(&line));
    }

    #[test]
    fn a_command_that_is_not_text_has_its_hash() {
        let logged = json!(Command::line(b"cat \xff"));
        assert_eq!(logged["command"], "cat \u{fffd}");
        assert_eq!(logged["command_sha256"], sha256(b"cat \xff"));
        assert!(logged["truncated"].is_null());
    }

    #[test]
    fn long_words_are_cut_between_characters() {
        let words = vec!["ls".to_owned(), "é".repeat(MAX_COMMAND)];
        let cut = json!(Command::words(words.clone()));
        assert_eq!(
            cut["command"],
            json!(["ls", "é".repeat(MAX_COMMAND / 2 - 2)])
        );
        assert_eq!(cut["truncated"], true);
        assert_eq!(cut["command_sha256"], sha256(words.join("\0").as_bytes()));
    }
}
