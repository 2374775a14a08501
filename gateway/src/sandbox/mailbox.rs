//! How the rest of the gateway talks to a sandbox's actor: requests in, and a snapshot out.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activity::Activity;
use super::machine::{Command, Request};
use super::quota::Reservation;
use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::UserName;

/// What an actor knows at one moment. Reading it never waits for the actor.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The sandbox, while it is being created or started.
    pub starting: Option<SandboxMeta>,
    /// The sandbox, while it runs or may be running.
    pub supervised: Option<SandboxMeta>,
    /// The sandbox, if it is ephemeral, whatever its state.
    pub ephemeral: Option<SandboxMeta>,
    pub link: Option<Arc<Link>>,
    /// The number of open channels.
    pub sessions: usize,
    /// It is ephemeral, and its connection has ended.
    pub is_released: bool,
}

pub enum Message {
    Request {
        request: Request,
        /// Who gave the command. `None` for a login, whose work is its owner's.
        caller: Option<UserName>,
        reply: oneshot::Sender<Result<Snapshot, Error>>,
        /// Cancelled when the client leaves, before or after the reply.
        left: CancellationToken,
    },
    SeenRunning(SandboxMeta),
    /// Gives an ephemeral sandbox to a user, against whose quota it counts until it is gone.
    Assign(UserName, Reservation),
}

/// An actor ends once it has no sender. Each message holds one, so none is ever left unread.
pub struct Envelope {
    pub message: Message,
    _keep_alive: mpsc::Sender<Envelope>,
}

/// A granted request. What it holds, a channel or the files, is given up on drop.
pub struct Grant {
    pub snapshot: Snapshot,
    pub guard: DropGuard,
}

/// The address of one actor, which lives for at least as long as this does.
#[derive(Clone)]
pub struct Mailbox {
    pub sender: mpsc::Sender<Envelope>,
    pub snapshot: watch::Receiver<Snapshot>,
    pub activity: Arc<Activity>,
}

impl Mailbox {
    pub async fn send(&self, message: Message) {
        let envelope = Envelope {
            message,
            _keep_alive: self.sender.clone(),
        };
        // It fails only once the gateway's tasks have been aborted.
        let _ = self.sender.send(envelope).await;
    }

    pub async fn log_in(&self) -> Result<Grant, Error> {
        self.request(Request::Login, None).await
    }

    /// The engine's work for it counts against the share of `caller`.
    pub async fn command(&self, caller: &UserName, command: Command) -> Result<Grant, Error> {
        self.request(Request::Command(command), Some(caller.clone()))
            .await
    }

    /// Waits for the actor's answer. Dropping the future withdraws the request.
    async fn request(&self, request: Request, caller: Option<UserName>) -> Result<Grant, Error> {
        let (reply, answer) = oneshot::channel();
        let left = CancellationToken::new();
        let guard = left.clone().drop_guard();
        let message = Message::Request {
            request,
            caller,
            reply,
            left,
        };
        self.send(message).await;
        let snapshot = answer
            .await
            .map_err(|_| Error::unavailable("the gateway is shutting down"))??;
        Ok(Grant { snapshot, guard })
    }
}
