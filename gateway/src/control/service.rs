//! Serves one session channel of the login `arq`, from its command line to its last byte.

use async_trait::async_trait;

use super::command::{ControlServices, Runner};
use super::entry::AuditEntry;
use super::output::{Caller, Console};
use super::parse::Line;
use super::pipeline::Invocation;
use super::shares::CommandShares;
use crate::audit::Event;
use crate::auth::{Action, Permit, Resource};
use crate::model::error::Error;
use crate::session::{ChannelIo, ConnectionContext, Exit, RequestKind, SessionRequest};

/// Runs control commands, for all users.
pub struct Control {
    services: ControlServices,
    shares: CommandShares,
}

impl Control {
    pub fn new(services: ControlServices) -> Self {
        Self {
            services,
            shares: CommandShares::default(),
        }
    }

    /// Runs the command and reports its failure. No error is handed back, as its text may repeat a
    /// word that no log must hold.
    pub async fn run(
        &self,
        connection: &ConnectionContext,
        request: SessionRequest,
        client: ChannelIo,
    ) -> Exit {
        let caller = Caller {
            user: connection.identity.user().clone(),
            host: connection.identity.config().host_alias.clone(),
        };
        let line = match &request.kind {
            RequestKind::Shell => Line::parse(b"", &caller),
            RequestKind::Exec(line) => Line::parse(line, &caller),
            RequestKind::Sftp => Line::sftp(),
        };
        let mut console = Console::new(client, request.terminal.as_ref(), line.format, caller);
        let outcome = self.dispatch(connection, line, request, &mut console).await;
        console.finish(outcome).await
    }

    async fn dispatch(
        &self,
        connection: &ConnectionContext,
        mut line: Line,
        request: SessionRequest,
        console: &mut Console,
    ) -> Result<Exit, Error> {
        let login = self.authorize_login(connection).await?;
        let words = line.audit_words(login.config().clone());
        let audit = self.services.audit.clone();
        let closed = console.channel().closed.clone();
        let mut entry = AuditEntry::new(audit, connection.actor(), words, closed);
        let command = match line.command {
            Ok(command) => command,
            Err(usage) => {
                entry.failed(&usage.for_log()).await;
                return Err(usage.for_client);
            }
        };
        let invocation = Invocation {
            services: &self.services,
            runner: self,
            shares: &self.shares,
            connection,
            login: &login,
            request,
            console,
            entry: &mut entry,
        };
        let outcome = command.execute(invocation).await;
        match &outcome {
            Ok(Exit::Abandoned) => entry.abandoned().await,
            Ok(_) => entry.succeeded().await,
            Err(error) => entry.failed(error).await,
        }
        outcome
    }

    /// Asks whether the connection may give control commands at all, and records a refusal.
    async fn authorize_login(&self, connection: &ConnectionContext) -> Result<Permit, Error> {
        let login = connection
            .identity
            .authorize(Action::Control, Resource::Gateway);
        if let Err(refusal) = &login {
            tracing::warn!(kind = ?refusal.kind(), cause = refusal.to_string(), "session failed");
            let event = Event::SessionRefused {
                actor: connection.actor(),
                login: connection.login.clone(),
                reason: refusal.to_string(),
            };
            self.services.audit.record(None, event).await;
        }
        login
    }
}

#[async_trait]
impl Runner for Control {
    async fn run_nested(
        &self,
        connection: &ConnectionContext,
        request: SessionRequest,
        client: ChannelIo,
    ) -> Exit {
        self.run(connection, request, client).await
    }
}
