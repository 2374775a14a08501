//! A session channel before its program starts: gathers what the client asks for, within what it may.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::Server;
use super::channel::Writer;
use super::forwards::Forwards;
use crate::auth::{self, ControlPrincipal, Target};
use crate::config::{Config, Transport};
use crate::model::error::Error;
use crate::model::names::VariableName;
use crate::session::ConnectionContext;
use crate::session::{ChannelIo, SessionKind, SessionRequest, Terminal, WindowSize};

const MAX_VARIABLES: usize = 128;
const MAX_VARIABLE_BYTES: usize = 64 << 10;
const MAX_TERM: usize = 128;

pub struct Setup {
    connection: Arc<ConnectionContext>,
    client: ChannelIo,
    writer: Arc<Writer>,
    /// A failure is kept until there is a session to tell it in.
    destination: Result<Target, Error>,
    terminal: Option<Terminal>,
    env: BTreeMap<String, String>,
    agent: bool,
}

/// Each request returns whether it was granted.
impl Setup {
    pub fn new(
        config: &Config,
        connection: Arc<ConnectionContext>,
        client: ChannelIo,
        writer: Arc<Writer>,
    ) -> Self {
        let destination = auth::destination(config, &connection.principal, &connection.login);
        Self {
            connection,
            client,
            writer,
            destination,
            terminal: None,
            env: BTreeMap::new(),
            agent: false,
        }
    }

    pub fn set_terminal(&mut self, terminal: Terminal) -> bool {
        let valid = terminal.term.len() <= MAX_TERM && !terminal.term.contains('\0');
        let granted =
            valid && self.connection.principal.restrictions().pty && self.terminal.is_none();
        if granted {
            self.terminal = Some(terminal);
        }
        granted
    }

    pub fn resize(&mut self, size: WindowSize) {
        if let Some(terminal) = &mut self.terminal {
            terminal.size = size;
        }
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> bool {
        let bytes: usize = self.env.values().map(String::len).sum();
        let granted = name.parse::<VariableName>().is_ok()
            && // `start` filters them once it knows the profile.
(auth::is_control(&self.connection.login) || self.destination.as_ref().is_ok_and(|to| to.profile.accepts(name)))
            && !value.contains('\0')
            && self.env.len() < MAX_VARIABLES
            && bytes + value.len() <= MAX_VARIABLE_BYTES;
        if granted {
            self.env.insert(name.to_owned(), value.to_owned());
        }
        granted
    }

    fn is_direct(&self) -> bool {
        self.destination
            .as_ref()
            .is_ok_and(|to| to.profile.transport == Transport::Direct)
    }

    pub fn forward_agent(&mut self) -> bool {
        self.agent = self.connection.principal.restrictions().agent_forwarding
            && self
                .destination
                .as_ref()
                .is_ok_and(|to| to.profile.agent_forwarding)
            && !self.is_direct();
        self.agent
    }

    /// As with sshd, a forced command runs in the place of a subsystem too.
    pub fn offers_sftp(&self) -> bool {
        !self.is_direct() || self.connection.principal.restrictions().command.is_some()
    }

    /// Owns the channel from here to its close.
    pub async fn serve(
        self,
        server: Arc<Server>,
        forwards: Arc<Forwards>,
        wanted: SessionKind,
        peer: SocketAddr,
        local: SocketAddr,
    ) {
        let Self {
            connection,
            client,
            writer,
            destination,
            terminal,
            env,
            agent,
        } = self;
        let has_terminal = terminal.is_some();
        let request = match wanted {
            SessionKind::Shell => "shell",
            SessionKind::Exec(_) => "exec",
            SessionKind::Sftp => "sftp",
        };
        // Never the command, which may hold a secret.
        tracing::info!(request, terminal = has_terminal, "session started");
        let start = SessionRequest {
            wanted,
            terminal,
            env,
            peer,
            local,
        };
        let agent = |link| async move {
            if agent {
                forwards.agent(link).await
            } else {
                None
            }
        };
        let refused = |why: &Error| server.sessions.refused(&connection, why);
        let outcome = async {
            if auth::is_control(&connection.login) {
                return server
                    .control
                    .run(
                        &connection,
                        ControlPrincipal::new(server.config.get(), &connection.principal)
                            .inspect_err(refused)?,
                        start,
                        client,
                    )
                    .await;
            }
            server
                .sessions
                .run(
                    &connection,
                    &destination.inspect_err(refused)?,
                    start,
                    client,
                    agent,
                )
                .await
        };
        writer.finish(outcome.await, has_terminal).await;
    }
}
