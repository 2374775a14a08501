//! A session channel before its program starts: gathers what the client asks for, within what it may.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::Server;
use super::channel::Writer;
use super::forwards::Forwards;
use crate::access::{self, Caller, Destination};
use crate::config::{Config, Transport};
use crate::failure::Failure;
use crate::names::VariableName;
use crate::session::Visitor;
use crate::session::{Client, Start, Terminal, Wanted, WindowSize};

const MAX_VARIABLES: usize = 128;
const MAX_VARIABLE_BYTES: usize = 64 << 10;
const MAX_TERM: usize = 128;

pub struct Setup {
    visitor: Arc<Visitor>,
    client: Client,
    writer: Arc<Writer>,
    /// A failure is kept until there is a session to tell it in.
    destination: Result<Destination, Failure>,
    terminal: Option<Terminal>,
    env: BTreeMap<String, String>,
    agent: bool,
}

/// Each request returns whether it was granted.
impl Setup {
    pub fn new(
        config: &Config,
        visitor: Arc<Visitor>,
        client: Client,
        writer: Arc<Writer>,
    ) -> Self {
        let destination = access::destination(config, &visitor.permit, &visitor.login);
        Self {
            visitor,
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
        let granted = valid && self.visitor.permit.restrictions().pty && self.terminal.is_none();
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
(access::is_control(&self.visitor.login) || self.destination.as_ref().is_ok_and(|to| to.profile.accepts(name)))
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
        self.agent = self.visitor.permit.restrictions().agent_forwarding
            && self
                .destination
                .as_ref()
                .is_ok_and(|to| to.profile.agent_forwarding)
            && !self.is_direct();
        self.agent
    }

    /// As with sshd, a forced command runs in the place of a subsystem too.
    pub fn offers_sftp(&self) -> bool {
        !self.is_direct() || self.visitor.permit.restrictions().command.is_some()
    }

    /// Owns the channel from here to its close.
    pub async fn serve(
        self,
        server: Arc<Server>,
        forwards: Arc<Forwards>,
        wanted: Wanted,
        peer: SocketAddr,
        local: SocketAddr,
    ) {
        let Self {
            visitor,
            client,
            writer,
            destination,
            terminal,
            env,
            agent,
        } = self;
        let has_terminal = terminal.is_some();
        let request = match wanted {
            Wanted::Shell => "shell",
            Wanted::Exec(_) => "exec",
            Wanted::Sftp => "sftp",
        };
        // Never the command, which may hold a secret.
        tracing::info!(request, terminal = has_terminal, "session started");
        let start = Start {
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
        let refused = |why: &Failure| server.sessions.refused(&visitor, why);
        let outcome = async {
            if access::is_control(&visitor.login) {
                return server
                    .control
                    .run(
                        &visitor,
                        Caller::new(server.config.get(), &visitor.permit).inspect_err(refused)?,
                        start,
                        client,
                    )
                    .await;
            }
            server
                .sessions
                .run(
                    &visitor,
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
