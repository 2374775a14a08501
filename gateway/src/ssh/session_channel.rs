//! A session channel (RFC 4254 section 6): gathers what the client asks for, and then runs it.
//!
//! Nothing that is granted here is a right. Each is asked for again when the program starts.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::pin::pin;
use std::sync::Arc;

use super::channel::Writer;
use super::flow::RequestCharge;
use super::server::Server;
use crate::auth::{Action, Resource, Route};
use crate::model::error::{EXIT_STATUS, Error};
use crate::model::names::VariableName;
use crate::session::{
    AgentForward, ChannelIo, ConnectionContext, Exit, Forwards, Output, RequestKind,
    SessionRequest, Stream, Terminal, WindowSize,
};

const MAX_VARIABLES: usize = 128;
const MAX_VARIABLE_BYTES: usize = 64 << 10;
const MAX_TERM: usize = 128;

/// A session channel whose program has not started. Each request returns whether it was granted.
pub struct SessionChannel {
    connection: Arc<ConnectionContext>,
    forwards: Arc<Forwards>,
    client: ChannelIo,
    writer: Arc<Writer>,
    terminal: Option<Terminal>,
    env: BTreeMap<String, String>,
    agent: Option<AgentForward>,
    /// For the variables and the command, until the channel ends.
    charge: RequestCharge,
}

impl SessionChannel {
    pub fn new(
        connection: Arc<ConnectionContext>,
        forwards: Arc<Forwards>,
        client: ChannelIo,
        writer: Arc<Writer>,
        charge: RequestCharge,
    ) -> Self {
        Self {
            connection,
            forwards,
            client,
            writer,
            terminal: None,
            env: BTreeMap::new(),
            agent: None,
            charge,
        }
    }

    pub fn set_terminal(&mut self, terminal: Terminal) -> bool {
        let identity = &self.connection.identity;
        let granted = self.terminal.is_none()
            && terminal.term.len() <= MAX_TERM
            && !terminal.term.contains('\0')
            && identity
                .authorize(Action::AllocatePty, Resource::Gateway)
                .is_ok();
        if granted {
            self.terminal = Some(terminal);
        }
        granted
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub fn resize(&mut self, size: WindowSize) {
        if let Some(terminal) = &mut self.terminal {
            terminal.size = size;
        }
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> bool {
        let bytes: usize = self.env.values().map(String::len).sum();
        let granted = name.parse::<VariableName>().is_ok()
            && !value.contains('\0')
            && self.env.len() < MAX_VARIABLES
            && bytes + value.len() <= MAX_VARIABLE_BYTES
            && self.connection.accepts_variable(name)
            && self.charge.add(name.len() + value.len()).is_ok();
        if granted {
            self.env.insert(name.to_owned(), value.to_owned());
        }
        granted
    }

    pub fn forward_agent(&mut self) -> bool {
        self.agent = self.forwards.agent.request().ok();
        self.agent.is_some()
    }

    /// Owns the channel from here to its close.
    pub async fn serve(self, server: Arc<Server>, kind: RequestKind) {
        let Self {
            connection,
            forwards,
            client,
            writer,
            terminal,
            env,
            agent,
            mut charge,
        } = self;
        // Never the command, which may hold a secret.
        tracing::info!(
            request = kind.name(),
            terminal = terminal.is_some(),
            "session started"
        );
        let command_length = match &kind {
            RequestKind::Exec(command) => command.len(),
            RequestKind::Shell | RequestKind::Sftp => 0,
        };
        let request = SessionRequest {
            kind,
            terminal,
            env,
        };
        let line_end = request.line_end();
        let services = &server.services;
        // Pinned here: a future that is passed by value takes its size twice.
        let running = pin!(async {
            charge.add(command_length)?;
            match connection.route {
                Route::Control => Ok(services.control.run(&connection, request, client).await),
                _ => {
                    services
                        .sessions
                        .run(&connection, request, agent, client)
                        .await
                }
            }
        });
        let exit = match forwards.with_notices(&*writer, line_end, running).await {
            Ok(exit) => exit,
            Err(why) => {
                log_failure(&why);
                writer
                    .write(Stream::Stderr, why.report(line_end).into())
                    .await;
                Exit::Status(EXIT_STATUS)
            }
        };
        let status = match exit {
            Exit::Status(status) => Some(status),
            Exit::Signal { .. } | Exit::Abandoned => None,
        };
        tracing::info!(status, "session ended");
        writer.finish(exit).await;
    }
}

fn log_failure(why: &Error) {
    let source = why.source().map(tracing::field::display);
    tracing::warn!(kind = ?why.kind(), cause = why.to_string(), source, "session failed");
}
