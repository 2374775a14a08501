//! What goes into the state machine, and what comes out.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::config::{Cpus, Period, Size};
use crate::engine::{ObservedSandbox, Recipe, SandboxMeta};
use crate::files::Connection;
use crate::model::error::Error;
use crate::model::names::SandboxId;

/// Stands for one client's request, from when it is made until that client leaves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// What a client wants.
#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    /// A link, creating or starting the sandbox if need be. Once granted, it is an open channel.
    Login,
    Command(Command),
}

/// A request that is served alone, in its turn. One that names an id fails if the name has passed
/// to another sandbox.
#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// A new sandbox, whose name must be free.
    Create(CreateSource),
    /// That the files stay until the client leaves, so that it can copy or measure them.
    ReadFiles(SandboxId),
    TearDown(SandboxId, Teardown, Force),
    /// A start of a stopped sandbox, in which this set-up command runs before any login.
    SetUp(SandboxId, String),
}

/// What a new sandbox starts from.
#[derive(Debug, Clone, PartialEq)]
pub enum CreateSource {
    /// An image. A limit that is `None` is the profile's.
    Image {
        cpus: Option<Cpus>,
        memory: Option<Size>,
        recipe: Recipe,
    },
    /// A copy of another sandbox's files, with its limits and recipe.
    Fork(SandboxMeta),
    /// Files that are written into it once it runs, in the place of any set-up.
    Filled {
        cpus: Option<Cpus>,
        memory: Option<Size>,
        recipe: Recipe,
        /// The sandbox that they are from.
        from: Option<Box<SandboxMeta>>,
        filler: Filler,
    },
}

impl CreateSource {
    /// The sandbox whose files the new one gets.
    pub fn original(&self) -> Option<&SandboxMeta> {
        match self {
            Self::Image { .. } => None,
            Self::Fork(from) => Some(from),
            Self::Filled { from, .. } => from.as_deref(),
        }
    }
}

/// Writes a new sandbox's files.
pub type Fill = Box<dyn FnOnce(Connection) -> BoxFuture<'static, Result<(), Error>> + Send>;

/// A [`Fill`] that can pass through the state machine. It is used once.
#[derive(Clone)]
pub struct Filler(Arc<Mutex<Option<Fill>>>);

impl Filler {
    pub fn new(fill: Fill) -> Self {
        Self(Arc::new(Mutex::new(Some(fill))))
    }

    pub fn take(&self) -> Option<Fill> {
        self.0.lock().take()
    }
}

impl PartialEq for Filler {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Filler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Filler")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Teardown {
    Stop,
    Remove,
}

/// Whether a sandbox that is in use is stopped or removed all the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Force {
    No,
    Yes,
}

/// A profile's reason to stop a sandbox, with the profile's setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    IdleStop(Period),
    MaxRuntime(Period),
    Disk(Size),
}

#[derive(Debug, Clone)]
pub enum Event {
    Requested(Ticket, Request),
    /// The client is gone: it gave up waiting, or is done with what it was granted.
    Left(Ticket),
    /// The reconciler saw the sandbox running, a moment ago.
    SeenRunning(SandboxMeta),
    /// The connection of this ephemeral sandbox has ended.
    Released(SandboxMeta),
    /// The link broke, having lasted this long.
    LinkLost(Duration),
    /// The pause of [`Action::RelinkAfter`] is over.
    RelinkDue,
    LimitReached(Limit),

    // The outcome of the one `Operation` that is under way.
    Inspected(Result<Option<ObservedSandbox>, Error>),
    Started(Result<SandboxMeta, Error>),
    Connected(Result<(), Error>),
    TerminalChecked {
        is_busy: bool,
    },
    TornDown(Result<(), Error>),
}

#[derive(Debug, Clone)]
pub enum Action {
    Grant(Ticket),
    Refuse(Ticket, Error),
    /// Begins an operation. No other is under way.
    Run(Operation),
    /// Nobody waits for the operation any more. It may end early, and still reports its outcome.
    Cancel,
    /// Closes the link, if there is one, and ends its channels with this error.
    EndLink(Error),
    /// Puts on record that the sandbox stopped, and that the gateway did not stop it.
    RecordKilled(SandboxMeta),
    RelinkAfter(Duration),
    /// A call to the engine has failed and may yet take effect, so the reconciler must look again.
    Resync,
}

/// A piece of I/O. Its doc names the event that reports its outcome.
#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    /// [`Event::Inspected`].
    Inspect,
    /// [`Event::Inspected`], once the engine is done starting or stopping the sandbox.
    InspectSettled,
    /// [`Event::Started`].
    Create(CreateSource),
    /// [`Event::Started`].
    Start(ObservedSandbox),
    /// [`Event::Started`].
    StartAndSetUp(ObservedSandbox, String),
    /// [`Event::Connected`].
    Connect(SandboxMeta),
    /// [`Event::TerminalChecked`].
    CheckTerminal,
    /// [`Event::TornDown`]. Holds the reason, for the record.
    Stop(SandboxMeta, String),
    /// [`Event::TornDown`].
    Remove(SandboxMeta),
    /// [`Event::TornDown`]: removes an ephemeral sandbox, trying until the engine answers.
    Dispose(SandboxMeta),
}
