//! What a control command must say about itself, and what it is given to run with.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::entry::AuditEntry;
use super::gate::{Authorized, Gate};
use super::output::{Caller, Console, View};
use super::shares::Span;
use super::words::Words;
use crate::audit::Audit;
use crate::auth::Permit;
use crate::checkpoint::Checkpoints;
use crate::egress::Egress;
use crate::inbox::Inbox;
use crate::model::error::Error;
use crate::notify::Notifier;
use crate::sandbox::{Progress, Sandbox, SandboxStatus, Sandboxes};
use crate::session::{ChannelIo, ConnectionContext, Exit, SessionRequest, Sessions, with_progress};
use crate::store::secrets::Secrets;
use crate::team::{Departures, Reloader, Team};
use crate::usage::Ledger;

/// A parsed control command. The pipeline calls its methods in the order in which they stand here.
///
/// It is no `#[async_trait]`, under which the compiler proves the whole gateway `Send` anew for each command.
pub trait Command: Send + Sync + Sized + 'static {
    /// What it acts on, once that is found.
    type Subject: Send;
    /// What it prints when it is done.
    type View: View;

    /// What a terminal shows while the user waits, such as "removing the sandbox".
    const PROGRESS: &'static str;
    /// Whether it goes without a `control_pending` line. That is for a command that changes nothing
    /// before its `control` line is written.
    const SKIPS_PENDING_LINE: bool = false;
    /// Whether `on_failure = "refuse"` stops it when its `control_pending` line cannot be written.
    const NEEDS_RECORD: bool = false;

    /// Says which of its words go into its audit lines. Any other is logged nowhere.
    fn audit_words(&self, words: &mut Words);

    fn span(&self, _console: &Console) -> Span {
        Span::Bounded
    }

    /// Names its action and finds its subject. Only the gate can make the result.
    fn authorize(
        &self,
        gate: &mut Gate<'_>,
    ) -> impl Future<Output = Result<Authorized<Self::Subject>, Error>> + Send;

    /// Does the work. It is dropped if the permit is revoked, or if the client leaves outside
    /// [`Context::must_finish`].
    fn run(
        self,
        subject: Self::Subject,
        context: Context<'_>,
    ) -> impl Future<Output = Result<Reply<Self::View>, Error>> + Send;
}

pub enum Reply<V> {
    /// Prints the view as text or JSON, and exits with status 0.
    Show(V),
    /// The command has written its output as it went, or has none.
    Exit(Exit),
}

impl<V> Reply<V> {
    pub const DONE: Self = Self::Exit(Exit::Status(0));
}

/// The parts of the gateway that commands act through.
pub struct ControlServices {
    pub sandboxes: Arc<Sandboxes>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub sessions: Arc<Sessions>,
    pub audit: Arc<Audit>,
    pub inbox: Arc<Inbox>,
    pub ledger: Arc<Ledger>,
    pub notifier: Arc<Notifier>,
    pub checkpoints: Arc<Checkpoints>,
    pub team: Arc<Team>,
    pub departures: Arc<Departures>,
    pub reloader: Arc<Reloader>,
    pub host_key: russh::keys::PublicKey,
}

/// Runs a command line as if its user had given it, with its own checks and its own record.
#[async_trait]
pub trait Runner: Sync {
    async fn run_nested(
        &self,
        connection: &ConnectionContext,
        request: SessionRequest,
        client: ChannelIo,
    ) -> Exit;
}

/// All that an authorized command may use.
pub struct Context<'a> {
    pub services: &'a ControlServices,
    pub runner: &'a dyn Runner,
    pub connection: &'a ConnectionContext,
    /// The terminal and the variables that the client sent with the command.
    pub request: SessionRequest,
    pub permit: &'a Permit,
    pub caller: &'a Caller,
    pub console: &'a mut Console,
    pub entry: &'a mut AuditEntry,
    pub(super) unfinished: &'a RwLock<()>,
}

impl<'a> Context<'a> {
    /// Until this is dropped, the command goes on although its client has left. It is for steps
    /// between which an agent would stay ended.
    pub async fn must_finish(&self) -> RwLockReadGuard<'a, ()> {
        self.unfinished.read().await
    }

    /// Shows `progress` on a terminal until `work` is done. Ctrl-C there gives the work up.
    pub async fn with_progress<T>(
        &mut self,
        progress: Progress,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let console = &mut *self.console;
        let terminal = (console.has_terminal()).then(|| console.channel().output.clone());
        tokio::select! {
            done = with_progress(progress, terminal.as_deref(), work) => done,
            () = console.interrupted() => Err(Error::conflict("interrupted")),
        }
    }

    /// Asks one sandbox's guest and the engine for its status. That can take seconds, so it is only
    /// for fields that are going to be printed.
    pub async fn describe(&self, sandbox: Sandbox) -> Result<SandboxStatus, Error> {
        let sandboxes = &self.services.sandboxes;
        let status = sandboxes
            .describe(&self.caller.user, vec![sandbox])
            .await
            .pop();
        status.ok_or_else(|| Error::internal("the sandbox could not be described"))
    }
}
