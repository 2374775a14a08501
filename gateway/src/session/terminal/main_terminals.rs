//! All that can be done with a main terminal: log in to it, `start`, `run`, `watch`, `peek` and `send`.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::Key;
use arq_wire::{AGENT_SOCKET, Program, Refusal, Request, View};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::attachment;
use super::view::{Opened, open};
use crate::audit::{Audit, Event, SandboxRef};
use crate::auth::{Action, Permit, Resource};
use crate::checkpoint::{Checkpoints, Input};
use crate::guest::{CallError, GuestHost, Link};
use crate::model::error::Error;
use crate::model::text;
use crate::session::client::{ChannelIo, Exit, Terminal, WindowSize, outcome_of};
use crate::session::connection::ConnectionContext;
use crate::session::container::ChosenTransport;
use crate::session::launch::{ProcessSpec, RequestKind, SessionRequest};
use crate::session::notices::{notice, with_progress};
use crate::session::process;
use crate::session::targets::{Entered, Targets};

/// How often at most a screen that keeps changing is read.
const FRAME: Duration = Duration::from_millis(100);
/// The terminal mode for UTF-8 input (RFC 8160).
const IUTF8: u8 = 42;

/// How `start` departs from what a login does.
#[derive(Default)]
pub struct StartOptions {
    pub attach: bool,
    pub no_bypass: bool,
    pub fresh: bool,
    pub args: Vec<String>,
}

pub struct MainTerminals {
    targets: Arc<Targets>,
    audit: Arc<Audit>,
    checkpoints: Arc<Checkpoints>,
    stopping: CancellationToken,
}

/// A `start` whose sandbox is running, and whose program has not been started yet.
pub struct Prepared<'a> {
    terminals: &'a MainTerminals,
    permit: Permit,
    entered: Entered,
    spec: ProcessSpec,
    options: StartOptions,
}

impl MainTerminals {
    pub(in crate::session) fn new(
        targets: Arc<Targets>,
        audit: Arc<Audit>,
        checkpoints: Arc<Checkpoints>,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            targets,
            audit,
            checkpoints,
            stopping,
        }
    }

    /// Attaches a login to the program, which is started if it is not running.
    pub(in crate::session) async fn log_in(
        &self,
        permit: &Permit,
        link: &Arc<Link>,
        subject: &SandboxRef,
        mut spec: ProcessSpec,
        client: &mut ChannelIo,
    ) -> Result<Exit, Error> {
        let profile = &permit.target()?.profile;
        self.check_recording(permit, subject).await?;
        let agent = spec.env.remove("SSH_AUTH_SOCK");
        let view = owners_view(&spec, agent.filter(|_| profile.agent_forwarding));
        let attaching = open(link, None, Some(view.clone()));
        let Some(attached) = client.closed.run_until_cancelled(attaching).await else {
            return Ok(Exit::Abandoned);
        };
        let opened = match attached {
            Err(CallError::Refused(Refusal::NotRunning)) => {
                self.targets.check_command(permit, &spec).await?;
                if let Some(status) = link.terminal_status().await?
                    && !status.exit_seen
                    && let Some(exit) = &status.exit
                {
                    let cause = if status.out_of_memory {
                        " after the sandbox ran out of memory"
                    } else {
                        ""
                    };
                    let line = format!(
                        "the last program here {}{cause}; starting it again",
                        describe_exit(exit)
                    );
                    notice(&*client.output, &line).await;
                }
                self.launch(
                    permit,
                    link,
                    subject,
                    spec,
                    &StartOptions::default(),
                    Some(view),
                )
                .await?
            }
            opened => opened?,
        };
        let on_enter = || self.checkpoints.note_enter(subject);
        opened
            .show(permit, link, client, &self.stopping, &on_enter)
            .await
    }

    /// The first half of `start`: checks it, and makes or starts the sandbox.
    pub async fn prepare(
        &self,
        connection: &ConnectionContext,
        permit: Permit,
        request: SessionRequest,
        options: StartOptions,
        client: &ChannelIo,
    ) -> Result<Prepared<'_>, Error> {
        permit.require(&Action::StartTerminal)?;
        let to = permit.target()?;
        let profile = &to.name.profile;
        let name = name_of(&permit);
        let host = &permit.config().host_alias;
        let terminal = request.terminal.is_some().then_some(&*client.output);
        if options.attach && terminal.is_none() {
            return Err(Error::invalid("--attach needs a terminal")
                .with_hint(format!("use `ssh -t arq@{host} start {name} --attach`")));
        }
        if !to.profile.detachable {
            return Err(
                Error::invalid(format!("the profile {profile} has no main terminal"))
                    .with_hint("it needs `detachable = true`"),
            );
        }
        if to.profile.command.is_none() && !options.args.is_empty() {
            return Err(Error::invalid(format!(
                "the profile {profile} has no `command` to give arguments to"
            ))
            .with_hint(format!(
                "start it without them, and then use `ssh arq@{host} send {name} TEXT`"
            )));
        }
        let request = SessionRequest {
            kind: RequestKind::Shell,
            terminal: Some(request.terminal.unwrap_or_else(default_terminal)),
            env: request.env,
        };
        let spec = ProcessSpec::plan(request, connection, &permit)?;
        let sandboxes = &self.targets.sandboxes;
        // So that nothing is made for a program that cannot start.
        self.targets.check_main_command(&permit, &spec).await?;
        let entering = permit.while_valid(self.targets.enter(connection, &permit));
        let progress =
            sandboxes.watch_target(&connection.ephemeral, &to.owner, &to.name, &to.profile);
        let entered = with_progress(progress, terminal, entering).await?;
        Ok(Prepared {
            terminals: self,
            permit,
            entered,
            spec,
            options,
        })
    }

    /// Shows the terminal, and passes nothing on from the client.
    pub async fn watch(
        &self,
        permit: &Permit,
        link: &Link,
        client: &mut ChannelIo,
    ) -> Result<Exit, Error> {
        permit.require(&Action::Watch)?;
        permit.check()?;
        let opened = open(link, None, Some(View::Watcher)).await;
        let opened = opened.map_err(|error| not_running(permit, error))?;
        opened
            .show(permit, link, client, &self.stopping, &|| {})
            .await
    }

    /// The screen as text, with nothing in it that could steer a terminal.
    pub async fn peek(&self, permit: &Permit, link: &Link) -> Result<String, Error> {
        permit.require(&Action::Peek)?;
        permit.check()?;
        link.screen()
            .await
            .map_err(|error| not_running(permit, error))
    }

    /// Shows the screen as text, now and after each change, until the program ends.
    pub async fn follow_screen(
        &self,
        permit: &Permit,
        link: &Link,
        show: impl Fn(String),
    ) -> Result<(), Error> {
        show(self.peek(permit, link).await?);
        let opened = match open(link, None, Some(View::Watcher)).await {
            Err(CallError::Refused(Refusal::NotRunning)) => return Ok(()),
            opened => opened?,
        };
        let changed = Notify::new();
        let reading = async {
            loop {
                changed.notified().await;
                show(self.peek(permit, link).await?);
                tokio::time::sleep(FRAME).await;
            }
        };
        tokio::select! {
            () = opened.until_end(|| changed.notify_one()) => self.peek(permit, link).await.map(&show),
            failed = reading => failed,
        }
    }

    /// Types `text`, and Enter.
    pub async fn send(&self, permit: &Permit, link: &Arc<Link>, text: String) -> Result<(), Error> {
        self.give(permit, link, Request::Type { text }).await
    }

    pub async fn press(
        &self,
        permit: &Permit,
        link: &Arc<Link>,
        keys: Vec<Key>,
    ) -> Result<(), Error> {
        self.give(permit, link, Request::Keys { keys }).await
    }

    /// Saves the client's stdin in the sandbox, and pastes its path.
    pub async fn attach_file(
        &self,
        permit: &Permit,
        link: &Arc<Link>,
        name: &str,
        client: &mut ChannelIo,
    ) -> Result<(), Error> {
        // So that nothing is saved for a program that could not be given it.
        self.press(permit, link, Vec::new()).await?;
        let path = attachment::save(link, name, client).await?;
        self.press(permit, link, vec![Key::Paste(path), Key::Press(" ".into())])
            .await
    }

    async fn give(&self, permit: &Permit, link: &Arc<Link>, input: Request) -> Result<(), Error> {
        permit.require(&Action::Send)?;
        if let GuestHost::Sandbox(sandbox) = link.host()
            && let Resource::Sandbox { owner, .. } = permit.resource()
        {
            let subject = SandboxRef::new(sandbox, owner);
            self.check_recording(permit, &subject).await?;
            match &input {
                Request::Type { text } => {
                    self.checkpoints
                        .before_input(&subject, link, Input::Line(text))
                        .await
                }
                Request::Keys { keys } if !keys.is_empty() => self.checkpoints.note_enter(&subject),
                _ => {}
            }
        }
        permit.check()?;
        let given = link.request(&input).await;
        given.map_err(|error| not_running(permit, error))?;
        Ok(())
    }

    async fn check_recording(&self, permit: &Permit, subject: &SandboxRef) -> Result<(), Error> {
        let profile = permit.config().profiles.get(&subject.name.profile);
        if profile.is_some_and(|profile| profile.record) {
            self.audit.check_recording(subject).await?;
        }
        Ok(())
    }

    /// Starts the program, unless another has got there first.
    async fn launch(
        &self,
        permit: &Permit,
        link: &Arc<Link>,
        subject: &SandboxRef,
        mut spec: ProcessSpec,
        options: &StartOptions,
        view: Option<View>,
    ) -> Result<Opened, Error> {
        let profile = &permit.target()?.profile;
        let sandboxes = &self.targets.sandboxes;
        let is_resumed = !options.fresh && sandboxes.has_run(&subject.id);
        if let Some(command) = &profile.command {
            let mut argv = command.clone();
            if !options.no_bypass {
                argv.extend_from_slice(&profile.bypass_args);
            }
            if is_resumed {
                argv.extend_from_slice(&profile.resume_args);
            }
            argv.extend_from_slice(&options.args);
            spec.program = Program::Argv(argv);
            spec.check_length()?;
        }
        if profile.agent_forwarding {
            spec.env.insert("SSH_AUTH_SOCK".into(), AGENT_SOCKET.into());
        }
        let prompt = options.args.last().map(String::as_str);
        let launch = Input::Launch { prompt, is_resumed };
        self.checkpoints.before_input(subject, link, launch).await;
        permit.check()?;
        let opened = open(link, Some(&spec), view).await;
        let opened = opened.map_err(|error| process::refusal(error, &spec, link.host()))?;
        sandboxes.note_run(&subject.id).await;
        Ok(opened)
    }
}

impl Prepared<'_> {
    pub fn sandbox(&self) -> &SandboxRef {
        &self.entered.subject
    }

    /// Starts the program unless it is running.
    pub async fn keep_running(&self) -> Result<Arc<Link>, Error> {
        let (terminals, permit, subject) = (self.terminals, &self.permit, self.sandbox());
        let ChosenTransport::Guest(link) = &self.entered.transport else {
            return Err(Error::invalid("only a sandbox has a main terminal"));
        };
        terminals.check_recording(permit, subject).await?;
        let status = link.agent_status().await?;
        if !status.has_run || status.ending.is_some() {
            terminals.targets.check_command(permit, &self.spec).await?;
            terminals
                .launch(
                    permit,
                    link,
                    subject,
                    self.spec.clone(),
                    &self.options,
                    None,
                )
                .await?;
        }
        Ok(link.clone())
    }

    /// Gives an agent a task, once it is ready for one.
    pub async fn prompt(&self, link: &Arc<Link>, text: String) -> Result<(), Error> {
        let checkpoints = &self.terminals.checkpoints;
        checkpoints
            .before_input(self.sandbox(), link, Input::Line(&text))
            .await;
        self.permit.check()?;
        let given = link.request(&Request::Prompt { text }).await;
        given.map_err(|error| not_running(&self.permit, error))?;
        Ok(())
    }

    /// The second half of `start`. Returns at once, unless it attaches.
    pub async fn start(self, client: &mut ChannelIo) -> Result<Exit, Error> {
        let Self {
            terminals,
            permit,
            entered,
            spec,
            options,
        } = self;
        let subject = &entered.subject;
        let ChosenTransport::Guest(link) = &entered.transport else {
            return Err(Error::invalid("only a sandbox has a main terminal"));
        };
        terminals.check_recording(&permit, subject).await?;
        let view = options.attach.then(|| owners_view(&spec, None));
        let may_join = options.attach && options.args.is_empty();
        let is_running = link
            .terminal_status()
            .await?
            .is_some_and(|status| status.exit.is_none());
        let opened = if !is_running {
            terminals.targets.check_command(&permit, &spec).await?;
            terminals
                .launch(&permit, link, subject, spec, &options, view)
                .await?
        } else if may_join {
            open(link, None, view).await?
        } else {
            return Err(already_running(&permit));
        };
        if !opened.started && !may_join {
            return Err(already_running(&permit));
        }
        if !options.attach {
            return Ok(Exit::Status(0));
        }
        let on_enter = || terminals.checkpoints.note_enter(subject);
        let exit = opened
            .show(&permit, link, client, &terminals.stopping, &on_enter)
            .await;
        let event = Event::Exit {
            session: None,
            user: None,
            outcome: outcome_of(&exit),
        };
        terminals.audit.record(Some(subject), event).await;
        exit
    }
}

/// How a program ended, in words that follow "the program".
pub fn describe_exit(exit: &arq_wire::Exit) -> String {
    match exit {
        arq_wire::Exit::Status(status) => format!("exited with status {status}"),
        arq_wire::Exit::Signal { name, .. } => {
            text::sanitize(&format!("was killed by signal {name:.32}"))
        }
    }
}

/// The terminal of a program that is started from a session without one.
fn default_terminal() -> Terminal {
    Terminal {
        term: "xterm-256color".into(),
        size: WindowSize {
            columns: 120,
            rows: 40,
            ..WindowSize::default()
        },
        modes: vec![(IUTF8, 1)],
    }
}

fn owners_view(spec: &ProcessSpec, agent: Option<String>) -> View {
    let size = spec.terminal.as_ref().map(|terminal| terminal.size);
    View::Owner {
        size: size.unwrap_or_default(),
        agent,
    }
}

/// The permit's sandbox, as its user would write it in a command.
fn name_of(permit: &Permit) -> String {
    match permit.resource() {
        Resource::Sandbox { owner, name } => name.as_typed_by(permit.user(), owner),
        _ => String::new(),
    }
}

fn not_running(permit: &Permit, error: CallError) -> Error {
    let CallError::Refused(Refusal::NotRunning) = error else {
        return error.into();
    };
    let name = name_of(permit);
    let host = &permit.config().host_alias;
    let profile = match permit.resource() {
        Resource::Sandbox { name, .. } => permit.config().profiles.get(&name.profile),
        _ => None,
    };
    let hint = match profile {
        Some(profile) if !profile.detachable => "its profile needs `detachable = true`".into(),
        _ => format!("start one with `ssh arq@{host} start {name}`"),
    };
    Error::conflict(format!(
        "no program is running on the main terminal of {name}"
    ))
    .with_hint(hint)
}

fn already_running(permit: &Permit) -> Error {
    let name = name_of(permit);
    let host = &permit.config().host_alias;
    let attach = match permit.target() {
        Ok(to) if to.owner == *permit.user() => format!("ssh {name}@{host}"),
        _ => format!("ssh -t arq@{host} start {name} --attach"),
    };
    Error::conflict(format!("a program is running in {name} already")).with_hint(format!(
        "steer it with `ssh arq@{host} send {name} TEXT`, or attach with `{attach}`"
    ))
}
