//! What the program on the main terminal says of itself, and what the guest knows beside that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Exit;

/// The most bytes of a report's message.
pub const MAX_MESSAGE: usize = 2048;
/// The most bytes of an agent's answer.
pub const MAX_ANSWER: usize = 1 << 20;
/// The most that the guest adds to a program's deadlines because it waits for the disk.
pub const MAX_STALL: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentState {
    Idle,
    Working,
    Blocked,
    Done,
    Error,
}

impl AgentState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Working => "working",
            Self::Blocked => "blocked",
            Self::Done => "done",
            Self::Error => "error",
        }
    }
}

/// What a blocked agent waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    Question,
    Permission,
    Auth,
}

/// A program's status report (OSC 7501).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub state: AgentState,
    pub kind: Option<Block>,
    pub message: Option<String>,
    /// When it came to this state, in milliseconds since 1970, as are all times here.
    pub since_ms: i64,
}

/// How and when a program ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub exit: Exit,
    pub at_ms: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentStatus {
    /// Whether any program has run since the sandbox started.
    pub has_run: bool,
    /// `None` for a program that does not report.
    pub report: Option<Report>,
    pub ending: Option<Ending>,
    /// Whether it, or a task that it has put in the background, is working.
    pub is_busy: bool,
    /// It has had input that `report` may not show yet, so that report is of the turn before.
    pub is_prompted: bool,
    /// It never began to work on the latest prompt.
    pub ignored_prompt: bool,
    /// When its owner last attached or fetched its answer.
    pub seen_ms: i64,
}
