//! The story of one session, in order: enter its target, record it, run it, record its end.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::Program;

use super::client::{ChannelIo, Exit, outcome_of};
use super::connection::ConnectionContext;
use super::container::{ChosenTransport, Containers};
use super::forward::{AgentForward, ForwardContext, Forwards, Peer};
use super::launch::{ProcessSpec, RequestKind, SessionRequest};
use super::notices::{self, with_progress};
use super::relay::client_gone;
use super::targets::{Entered, Targets};
use super::terminal::MainTerminals;
use super::{process, recording};
use crate::audit::{self, Audit, Command, Event, Outcome};
use crate::auth::{Action, Permit};
use crate::checkpoint::Checkpoints;
use crate::config::{Limits, Profile};
use crate::egress::Egress;
use crate::guest::{GuestHost, Installer};
use crate::model::error::Error;
use crate::model::names::{ResourceName, UserName};
use crate::runtime::{Share, ShareGuard, Tasks};
use crate::sandbox::Sandboxes;
use crate::store::secrets::Secrets;

/// How long a session still waits for its audit line once its client has left. As under sshd, a
/// command runs although its client closes the channel at once.
const RECORD_GRACE: Duration = Duration::from_secs(2);

/// The parts of the gateway that sessions and forwards act through.
pub struct SessionServices {
    /// `None` on an engine that runs only sandboxes.
    pub installer: Option<Installer>,
    pub sandboxes: Arc<Sandboxes>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub audit: Arc<Audit>,
    pub checkpoints: Arc<Checkpoints>,
}

pub struct Sessions {
    targets: Arc<Targets>,
    terminals: MainTerminals,
    /// Every container takes its terminals from one pool, the host kernel's.
    terminal_share: Share<UserName>,
    egress: Arc<Egress>,
    audit: Arc<Audit>,
    tasks: Tasks,
}

/// A session that is allowed and has its way in, and has not started yet.
struct Session {
    permit: Permit,
    entered: Entered,
    spec: ProcessSpec,
    /// Whether a person has logged in: a terminal, and no command.
    is_interactive: bool,
    /// Whether it attaches to the sandbox's main terminal.
    is_main: bool,
    _terminal_share: Option<ShareGuard>,
}

impl Sessions {
    pub fn new(services: SessionServices, limits: &Limits, tasks: Tasks) -> Self {
        let SessionServices {
            installer,
            sandboxes,
            egress,
            secrets,
            audit,
            checkpoints,
        } = services;
        let targets = Arc::new(Targets::new(
            sandboxes,
            installer.map(Containers::new),
            secrets,
        ));
        Self {
            terminals: MainTerminals::new(
                targets.clone(),
                audit.clone(),
                checkpoints,
                tasks.stopping().clone(),
            ),
            terminal_share: Share::new(limits.max_terminals_per_user.get()),
            targets,
            egress,
            audit,
            tasks,
        }
    }

    pub fn terminals(&self) -> &MainTerminals {
        &self.terminals
    }

    /// Returns once the gateway is shutting down.
    pub async fn stopping(&self) {
        self.tasks.stopping().cancelled().await;
    }

    /// Makes what serves the forwards of a new connection.
    pub fn forwards(
        &self,
        connection: Arc<ConnectionContext>,
        peer: Arc<dyn Peer>,
    ) -> Arc<Forwards> {
        let context =
            ForwardContext::new(connection, peer, self.targets.clone(), self.audit.clone());
        Arc::new(Forwards::new(
            context,
            self.egress.clone(),
            self.tasks.clone(),
        ))
    }

    /// Tries a profile's existing container. Returns why its sessions do not use the guest, if so.
    pub async fn preflight(
        &self,
        container: &ResourceName,
        profile: &Profile,
    ) -> Result<Option<String>, Error> {
        self.targets
            .containers()?
            .preflight(container, profile)
            .await
    }

    /// Serves a session channel to its end.
    pub async fn run(
        &self,
        connection: &ConnectionContext,
        request: SessionRequest,
        agent: Option<AgentForward>,
        client: ChannelIo,
    ) -> Result<Exit, Error> {
        // Boxed, so that an idle session does not keep the memory that opening it took.
        let session = match Box::pin(self.open(connection, request, &client)).await {
            Ok(Some(session)) => session,
            Ok(None) => return Ok(Exit::Abandoned),
            Err(why) => {
                let refused = Event::SessionRefused {
                    actor: connection.actor(),
                    login: connection.login.clone(),
                    reason: why.to_string(),
                };
                self.audit.record(None, refused).await;
                return Err(why);
            }
        };

        // Pairs an exit with its start, among sessions that overlap.
        let id = format!("{:08x}", rand::random::<u32>());
        let subject = session.entered.subject.clone();
        let permit = session.permit.clone();
        let exit = |outcome| Event::Exit {
            session: Some(id.clone()),
            user: Some(permit.user().clone()),
            outcome,
        };
        let recording = self
            .audit
            .try_record(Some(&subject), session.event(connection, &id));
        let recorded = tokio::select! {
            recorded = recording => Some(recorded),
            () = client_gone(&client.closed, RECORD_GRACE) => None,
        };
        let Some(recorded) = recorded else {
            // The log keeps the line that was waiting, so it needs its end.
            self.audit
                .record_detached(Some(&subject), exit(Outcome::Disconnected));
            return Ok(Exit::Abandoned);
        };

        let is_interactive = session.is_interactive;
        let output = client.output.clone();
        let outcome = match recorded {
            Ok(()) => self.start(session, agent, client).await,
            Err(why) => Err(why),
        };
        self.audit
            .record(Some(&subject), exit(outcome_of(&outcome)))
            .await;

        let to = permit.target()?;
        if outcome.is_ok() && is_interactive && to.profile.is_persistent() {
            notices::leaving(&*output, &to.name, &connection.identity.config().host_alias).await;
        }
        outcome
    }

    /// Authorizes the request, and enters its target. `None` if the client leaves first.
    async fn open(
        &self,
        connection: &ConnectionContext,
        request: SessionRequest,
        client: &ChannelIo,
    ) -> Result<Option<Session>, Error> {
        let has_terminal = request.terminal.is_some();
        let session_permit = connection.authorize(Action::Session {
            terminal: has_terminal,
        })?;
        let permit = match request.kind {
            RequestKind::Sftp => connection.authorize(Action::Sftp)?,
            _ => session_permit,
        };
        let to = permit.target()?;
        let is_interactive =
            has_terminal && request.kind == RequestKind::Shell && permit.forced_command().is_none();
        let is_main = is_interactive && to.profile.detachable;
        let mut spec = ProcessSpec::plan(request, connection, &permit)?;

        let terminal_share = if has_terminal {
            Some(self.take_terminal(&permit)?)
        } else {
            None
        };

        let entered = if let Some(container) = &to.profile.container {
            let entering = self
                .targets
                .enter_container(&permit, container, &client.closed);
            let Some(entered) = permit.while_valid(entering).await? else {
                return Ok(None);
            };
            if let GuestHost::Container(container) = entered.transport.host() {
                spec.inherit(&container.variables);
                spec.check_required(to, &container.variables)?;
            }
            entered
        } else {
            // Checked first, so that nothing is made for a session that cannot start.
            match is_main {
                true => self.targets.check_main_command(&permit, &spec).await?,
                false => self.targets.check_command(&permit, &spec).await?,
            }
            let sandboxes = &self.targets.sandboxes;
            let terminal = has_terminal.then_some(&*client.output);
            let entering = permit.while_valid(self.targets.enter(connection, &permit));
            let progress =
                sandboxes.watch_target(&connection.ephemeral, &to.owner, &to.name, &to.profile);
            let entering = with_progress(progress, terminal, entering);
            match client.closed.run_until_cancelled(entering).await {
                Some(entered) => entered?,
                None => return Ok(None),
            }
        };
        Ok(Some(Session {
            permit: permit.clone(),
            entered,
            spec,
            is_interactive,
            is_main,
            _terminal_share: terminal_share,
        }))
    }

    fn take_terminal(&self, permit: &Permit) -> Result<ShareGuard, Error> {
        self.terminal_share
            .try_acquire(permit.user())
            .ok_or_else(|| {
                Error::limit("you are at max_terminals_per_user")
                    .with_hint("close some of your terminals, or use `ssh -T`")
            })
    }

    /// Starts the program, and joins it to the channel until either ends.
    async fn start(
        &self,
        session: Session,
        agent: Option<AgentForward>,
        mut client: ChannelIo,
    ) -> Result<Exit, Error> {
        let Session {
            permit,
            entered,
            mut spec,
            is_main,
            _terminal_share,
            ..
        } = session;
        let subject = &entered.subject;
        if let Some(terminal) = &spec.terminal
            && permit.target()?.profile.record
            && !is_main
        {
            recording::record_terminal(&self.audit, subject, terminal.size, &mut client).await?;
        }
        let link = match &entered.transport {
            ChosenTransport::Guest(link) => link,
            ChosenTransport::Direct { reason, .. } if spec.program == Program::Sftp => {
                return Err(
                    Error::invalid(format!("SFTP needs the guest, and {reason}"))
                        .with_hint("use rsync"),
                );
            }
            ChosenTransport::Direct { container, .. } => {
                let containers = self.targets.containers()?;
                return containers
                    .run_directly(&permit, container, spec, client)
                    .await;
            }
        };
        if let Some(agent) = agent
            && let Some(listening) = client
                .closed
                .run_until_cancelled(agent.listen(link, subject))
                .await
        {
            match listening {
                Ok(socket) => spec.env.extend([("SSH_AUTH_SOCK".into(), socket)]),
                // As with sshd, the session goes on without it.
                Err(why) => tracing::warn!(cause = why.to_string(), "agent not forwarded"),
            }
        }
        if is_main {
            self.terminals
                .log_in(&permit, link, subject, spec, &mut client)
                .await
        } else {
            permit.while_valid(process::run(link, spec, client)).await
        }
    }
}

impl Session {
    fn event(&self, connection: &ConnectionContext, id: &str) -> Event {
        let (kind, command) = match &self.spec.program {
            _ if self.is_main => (audit::SessionKind::Terminal, None),
            Program::LoginShell => (audit::SessionKind::Shell, None),
            Program::Argv(argv) => {
                let line = shell_words::join(argv);
                (
                    audit::SessionKind::Shell,
                    Some(Command::line(line.as_bytes())),
                )
            }
            Program::ShellCommand(line) => (audit::SessionKind::Exec, Some(Command::line(line))),
            Program::Sftp => (audit::SessionKind::Sftp, None),
        };
        Event::Session {
            actor: connection.actor(),
            session: id.to_owned(),
            kind,
            command,
        }
    }
}
