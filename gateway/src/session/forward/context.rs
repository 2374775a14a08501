//! The steps that every forward goes through: its permit, its audit line, and its end.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use super::peer::Peer;
use crate::audit::{Audit, Event, ForwardKind, SandboxRef};
use crate::auth::{Action, Permit};
use crate::guest::Link;
use crate::model::error::Error;
use crate::session::connection::ConnectionContext;
use crate::session::container::ChosenTransport;
use crate::session::targets::{Entered, Targets};

/// What all the forwards of one connection share.
pub struct ForwardContext {
    pub(super) connection: Arc<ConnectionContext>,
    pub(super) peer: Arc<dyn Peer>,
    pub(super) targets: Arc<Targets>,
    audit: Arc<Audit>,
    /// Counts the listeners and forwarded connections that are open.
    open: TaskTracker,
    /// Why a forward was last cut. Each session of the connection listens.
    notices: watch::Sender<String>,
}

impl ForwardContext {
    pub fn new(
        connection: Arc<ConnectionContext>,
        peer: Arc<dyn Peer>,
        targets: Arc<Targets>,
        audit: Arc<Audit>,
    ) -> Self {
        Self {
            connection,
            peer,
            targets,
            audit,
            open: TaskTracker::new(),
            notices: watch::Sender::default(),
        }
    }

    pub(super) fn notices(&self) -> watch::Receiver<String> {
        self.notices.subscribe()
    }

    /// Asks for a local or a remote forward, and records a refusal.
    pub(super) async fn authorize(&self, action: Action) -> Result<Permit, Error> {
        let decision = self.connection.authorize(action.clone());
        if let Err(why) = &decision {
            self.audit
                .record(None, self.event(&action, Some(why)))
                .await;
        }
        decision
    }

    /// Enters the permit's target, and records the forward.
    pub(super) async fn enter(&self, permit: &Permit) -> Result<(Arc<Link>, Entered), Error> {
        let entered = permit
            .while_valid(self.targets.enter(&self.connection, permit))
            .await?;
        let link = match &entered.transport {
            ChosenTransport::Guest(link) => link.clone(),
            ChosenTransport::Direct { reason, .. } => {
                return Err(Error::invalid(format!(
                    "forwarding needs the guest, and {reason}"
                )));
            }
        };
        self.record(permit, &entered.subject).await?;
        Ok((link, entered))
    }

    /// Records a forward that is allowed. Fails if it must not go ahead unrecorded.
    pub(super) async fn record(&self, permit: &Permit, subject: &SandboxRef) -> Result<(), Error> {
        let event = self.event(permit.action(), None);
        let recorded = self.audit.try_record(Some(subject), event).await;
        recorded.inspect_err(|why| {
            let refused = self.event(permit.action(), Some(why));
            self.audit.record_detached(Some(subject), refused);
        })
    }

    /// Runs a forward's `work` for as long as its permit holds, and then tells the user why not.
    pub(super) async fn while_valid<T>(
        &self,
        permit: &Permit,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let open = self.open.token();
        let why = match permit.while_valid(async { Ok(work.await) }).await {
            Ok(done) => return Some(done),
            Err(why) => Error::denied(format!("a forward has ended, since {why}")),
        };
        drop(open);
        let notice = why.to_string();
        self.notices
            .send_if_modified(|last| std::mem::replace(last, notice.clone()) != notice);
        // With no session to show it and no forward left, a disconnect can say it and costs nothing.
        if self.notices.receiver_count() == 0 && self.open.is_empty() {
            self.peer.disconnect(&why).await;
        }
        None
    }

    fn event(&self, action: &Action, refusal: Option<&Error>) -> Event {
        let (kind, to) = match action {
            Action::ForwardLocal(address) => (ForwardKind::Local, Some(address.to_string())),
            Action::ForwardRemote(address) => (ForwardKind::Remote, Some(address.to_string())),
            _ => (ForwardKind::Agent, None),
        };
        Event::Forward {
            actor: self.connection.actor(),
            kind,
            to,
            allowed: refusal.is_none(),
            login: refusal.map(|_| self.connection.login.clone()),
            reason: refusal.map(Error::to_string),
        }
    }
}
