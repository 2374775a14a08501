//! The closed list of messages. They travel as JSON, and a reader ignores fields that it does not know.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// From the gateway. No `Debug`: variables may hold secrets.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by [`Reply::Started`]. Raw input follows one way; output frames and an
    /// [`Event::Exited`] the other. A reset means that the client has disconnected.
    Start(Process),
    Resize {
        process: u64,
        size: WindowSize,
    },
    /// `name` is without `SIG`.
    Signal {
        process: u64,
        name: String,
    },
    /// Raw bytes follow, both ways.
    Connect(Address),
    /// Answered by [`Reply::Listening`], then an [`Event::Incoming`] for each connection, until
    /// the gateway ends its half.
    Listen(Listener),
    /// Takes an incoming connection. Raw bytes follow, both ways.
    Accept {
        id: u64,
    },
    /// The main terminal. `start` runs unless a program is running already. Answered by
    /// [`Reply::Terminal`]; with a `view`, the stream then goes on as for [`Request::Start`].
    Terminal {
        start: Option<Process>,
        view: Option<View>,
    },
    ResizeView {
        viewer: u64,
        size: WindowSize,
    },
    /// Output frames and events of every program on the main terminal follow, without end.
    Follow,
    /// The main terminal's screen follows, as text in output frames.
    Peek,
    /// Types the text and Enter on the main terminal.
    Type {
        text: String,
    },
    /// Answered by [`Reply::TerminalStatus`], and then [`Event::OutOfMemory`] if that applies.
    TerminalStatus,
    /// Answered by [`Reply::Done`] and a [`TerminalUpdate`]. After each byte from the gateway another
    /// follows, once there is a change. One that has only a later `last_output_ms` may come late.
    WatchTerminal,
    /// Answered by [`Reply::Status`].
    Status,
    /// Runs a sandbox's set-up, with no input. Answered by [`Reply::Done`], output frames, and an
    /// [`Event::Exited`] once its process group has been killed, or with `alone` every process in
    /// the sandbox. The gateway cuts it short by ending its half.
    Setup {
        process: Process,
        alone: bool,
    },
    /// Answered by [`Reply::Done`] and an [`AgentStatus`](crate::agent::AgentStatus). After each byte
    /// from the gateway another follows, once there is a change.
    WatchAgent,
    /// As [`Self::Type`], for an agent: it waits longer for a new one, pastes the text, and is
    /// refused if the agent is blocked.
    Prompt {
        text: String,
    },
    /// Presses these on the main terminal, one after another.
    Keys {
        keys: Vec<Key>,
    },
    /// The agent's last answer follows, as text in output frames.
    Answer {
        /// Whether its owner is going to read it.
        is_seen: bool,
    },
    /// Answered by [`Reply::Load`].
    Load,
    /// Answered by [`Reply::Done`]. The protocol of `arq_files` follows, both ways.
    Files,
    /// Ends every program but those of open sessions, and is answered by [`Reply::Held`]. None starts
    /// on the main terminal until the gateway has ended its half, and the guest its own.
    Hold,
    /// Answered by [`Reply::Prompt`], once the agent's record of its conversation has caught up.
    LastPrompt,
    /// Answered by [`Reply::Disk`]. With `skipping`, the workspace, the home and `/tmp` are measured,
    /// but for those folders.
    Disk {
        skipping: Option<Vec<String>>,
    },
}

/// Input for the main terminal.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// What one key sends in a terminal's usual modes.
    Press(String),
    Paste(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Process {
    pub program: Program,
    pub terminal: Option<Terminal>,
    pub env: BTreeMap<String, String>,
    /// May start with `~`. `None` is the container's own.
    pub workdir: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    LoginShell,
    /// Given whole to the user's shell with `-c`.
    ShellCommand(Vec<u8>),
    Argv(Vec<String>),
    Sftp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terminal {
    pub term: String,
    pub size: WindowSize,
    /// Opcodes and values of RFC 4254 section 8.
    pub modes: Vec<(u8, u32)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub columns: u16,
    pub rows: u16,
    pub width: u16,
    pub height: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix { path: String },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listener {
    /// Port 0 is any free one.
    Loopback {
        port: u16,
    },
    Unix {
        path: String,
    },
    /// A Unix socket at a path of the guest's choosing.
    Agent,
    /// A sandbox's proxy port, which is open already.
    Proxy,
    /// The same, for the sandbox's own processes alone. Its services are turned away meanwhile.
    OwnProxy,
    /// A Unix socket for every user, in the place of any that is there.
    Door {
        path: String,
    },
}

/// From the guest, first on each stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Started {
        process: u64,
    },
    Listening(Address),
    /// The processor time that the container's processes have used.
    Status {
        cpu_ms: u64,
    },
    /// That, and the bytes of memory that they have.
    Load {
        cpu_ms: u64,
        memory: u64,
    },
    Terminal {
        started: bool,
        viewer: u64,
    },
    /// `None` if no program has run since the sandbox started.
    TerminalStatus(Option<TerminalStatus>),
    Refused(Refusal),
    /// The words of the program that ran on the main terminal, if one did. A shell has none.
    Held {
        program: Option<Vec<String>>,
    },
    /// The start of the agent's last prompt. Empty if it keeps no record.
    Prompt(String),
    /// In bytes. `filled` is of the whole file systems that hold those folders and the root.
    Disk {
        filled: u64,
        measured: Option<u64>,
        /// Whether one of those file systems, or its quota, has no room left.
        #[serde(default)]
        is_exhausted: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    Unsupported,
    Workdir,
    NoProgram,
    NotRunning,
    /// In the operating system's words.
    Failed(String),
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        let words = error.to_string();
        Self::Failed(
            words
                .split(" (os error")
                .next()
                .unwrap_or_default()
                .to_owned(),
        )
    }
}

/// From the guest, after its reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Comes after the last byte of output.
    Exited(Exit),
    /// The kernel killed some process of the container for want of memory while this one ran.
    /// Comes at most once for a process, and before its exit.
    OutOfMemory,
    /// To a follower. With `resumed`, the program began earlier, and a repaint comes next.
    Began {
        size: WindowSize,
        resumed: bool,
    },
    Resized(WindowSize),
    /// The follower fell behind, and a repaint comes next.
    Skipped,
    /// `port` is the caller's, or 0 on a Unix socket.
    Incoming {
        id: u64,
        port: u16,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Status(u8),
    Signal { name: String, core_dumped: bool },
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Tcp { host, port } => write!(f, "{host:.253} port {port}"),
            Self::Unix { path } => write!(f, "{path:.108}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    /// `agent` is the socket of the client's forwarded agent.
    Owner {
        size: WindowSize,
        agent: Option<String>,
    },
    Watcher,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalStatus {
    pub attached: bool,
    pub exit: Option<Exit>,
    /// Whether an owner surely saw the exit.
    pub exit_seen: bool,
    /// In milliseconds since 1970.
    pub last_output_ms: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalUpdate {
    /// `None` if no program has run since the sandbox started.
    pub status: Option<TerminalStatus>,
    pub out_of_memory: bool,
}
