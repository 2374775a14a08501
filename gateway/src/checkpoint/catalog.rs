//! What is kept about one sandbox's checkpoints. Nothing here does I/O.

use serde::{Deserialize, Serialize};

use crate::audit::SandboxRef;
use crate::snapshot::Snapshot;
use crate::usage::Tokens;

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// Before the agent's first prompt.
    First,
    /// At the end of a turn.
    Turn,
    /// Before a prompt, since the workspace had changed after the last turn.
    Edit,
    Manual,
    /// Before a rewind.
    Rewind,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::First => "first",
            Self::Turn => "turn",
            Self::Edit => "edit",
            Self::Manual => "manual",
            Self::Rewind => "rewind",
        }
    }
}

/// All its text is inert.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: u32,
    pub time_ms: i64,
    pub reason: Reason,
    /// The user's, or the first words of the turn's prompt.
    pub label: Option<String>,
    /// Set for a first one that holds a conversation already, as a fork's may.
    #[serde(default)]
    pub is_resumed: bool,
    /// The checkpoint that its files came from.
    pub parent: Option<u32>,
    pub snapshot: Snapshot,
    /// The globs of what it leaves out, and a rewind to it therefore leaves alone.
    pub excluded: Vec<String>,
    /// In the workspace, outside `.git`.
    pub files_changed: u64,
    pub bytes_added: u64,
    pub usage: Option<Tokens>,
    pub hosts: Option<Vec<String>>,
    /// A few of the paths that changed at each attempt to read them.
    pub unsteady: Vec<String>,
    /// A few of those that could not be read.
    pub unreadable: Vec<String>,
}

impl Checkpoint {
    pub fn is_before_any_conversation(&self) -> bool {
        self.reason == Reason::First && !self.is_resumed
    }
}

/// A rewind that has begun to change files.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rewinding {
    pub to: u32,
    /// The checkpoint of just before.
    pub undo: Option<u32>,
    pub files_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub format: u32,
    #[serde(flatten)]
    pub sandbox: SandboxRef,
    /// The highest number that was ever used.
    pub last_number: u32,
    /// The checkpoint that was taken, or rewound to, last.
    pub head: Option<u32>,
    /// The snapshot that knows the files' present ctimes and inodes best. It need be no checkpoint's.
    pub latest: Option<Snapshot>,
    /// What its checkpoints took when they were last weighed, and all that has been added since.
    pub size: u64,
    /// By the guest's clock: the end of the last turn that has been dealt with.
    pub ended_ms: i64,
    /// The sandbox's total at that time.
    pub usage: Tokens,
    /// Whether a turn has begun since then, whose checkpoint is still to come or has failed.
    #[serde(default)]
    pub has_open_turn: bool,
    pub rewinding: Option<Rewinding>,
    /// How many rewinds have begun.
    pub rewinds: u32,
    /// The oldest first.
    pub checkpoints: Vec<Checkpoint>,
}

impl Catalog {
    pub fn new(sandbox: SandboxRef) -> Self {
        Self {
            format: FORMAT,
            sandbox,
            last_number: 0,
            head: None,
            latest: None,
            size: 0,
            ended_ms: 0,
            usage: Tokens::default(),
            has_open_turn: false,
            rewinding: None,
            rewinds: 0,
            checkpoints: Vec::new(),
        }
    }

    pub fn get(&self, number: u32) -> Option<&Checkpoint> {
        self.checkpoints.iter().find(|it| it.number == number)
    }

    pub fn head(&self) -> Option<&Checkpoint> {
        self.get(self.head?)
    }

    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.checkpoints
            .iter()
            .map(|it| &it.snapshot)
            .chain(&self.latest)
    }

    /// Whether an unfinished rewind needs it.
    pub fn is_in_use(&self, number: u32) -> bool {
        self.rewinding
            .is_some_and(|it| it.to == number || it.undo == Some(number))
    }

    /// Whether it may go to make room.
    pub fn is_expendable(&self, checkpoint: &Checkpoint) -> bool {
        let is_labelled = checkpoint.reason == Reason::Manual && checkpoint.label.is_some();
        let is_first = self
            .checkpoints
            .first()
            .is_some_and(|it| it.number == checkpoint.number);
        !is_labelled
            && !is_first
            && self.head != Some(checkpoint.number)
            && !self.is_in_use(checkpoint.number)
    }

    /// The number of the checkpoint from before the last turn, which may have been removed. Where
    /// no turn has one, or one is under way, that is the head.
    pub fn before_last_turn(&self, is_in_a_turn: bool) -> Option<u32> {
        let mut line = std::iter::successors(self.head(), |it| self.get(it.parent?));
        match line
            .find(|it| it.reason == Reason::Turn)
            .filter(|_| !is_in_a_turn && !self.has_open_turn)
        {
            Some(turn) => turn.parent,
            None => self.head.or(self.checkpoints.last().map(|it| it.number)),
        }
    }

    pub fn remove(&mut self, number: u32) {
        let Some(gone) = self.get(number).cloned() else {
            return;
        };
        self.checkpoints.retain(|it| it.number != number);
        self.latest.take_if(|it| it.id == gone.snapshot.id);
        if self.head == Some(number) {
            self.head = gone.parent.filter(|it| self.get(*it).is_some());
        }
    }
}
