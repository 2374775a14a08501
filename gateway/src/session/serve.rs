//! The story of one session, in order: find its place, record it, run it, record its end.

use std::sync::Arc;

use arq_wire::{Address, Program};
use serde_json::json;

use super::client::{ChannelIo, Exit};
use super::launch::{ProcessSpec, SessionKind, SessionRequest};
use super::notices::{self, with_progress};
use super::{ConnectionContext, Sessions, Transport, guest, outcome_fields, recording, subject_of};
use crate::auth::Target;
use crate::guest::GuestHost;
use crate::guest::Link;
use crate::model::error::{Error, failure};
use crate::model::names::UserName;
use crate::sandbox::SessionGuard;

const MAX_COMMAND: usize = 4096;

impl Sessions {
    /// `agent` gives the socket of the client's forwarded agent, if it has one.
    pub async fn run<A: Future<Output = Option<Address>>>(
        &self,
        connection: &ConnectionContext,
        to: &Target,
        start: SessionRequest,
        mut client: ChannelIo,
        agent: impl FnOnce(Arc<Link>) -> A,
    ) -> Result<Exit, Error> {
        let output = client.output.clone();
        let size = start.terminal.as_ref().map(|terminal| terminal.size);
        let is_login = size.is_some()
            && start.wanted == SessionKind::Shell
            && connection.principal.restrictions().command.is_none();
        let is_main = is_login && to.profile.detachable;
        let placed = self
            .resolve_target(connection, to, start, &client, is_main)
            .await;
        let Some((transport, mut launch, _hold)) =
            placed.inspect_err(|why| self.refused(connection, why))?
        else {
            return Ok(Exit::Abandoned);
        };

        let subject = subject_of(&transport.host(), connection.principal.user(), &to.name);
        let (kind, command) = match &launch.program {
            _ if is_main => ("terminal", None),
            Program::LoginShell => ("shell", None),
            Program::Argv(argv) => ("shell", Some(shell_words::join(argv))),
            Program::ShellCommand(command) => (
                "exec",
                Some(format!(
                    "{:.MAX_COMMAND$}",
                    String::from_utf8_lossy(command)
                )),
            ),
            Program::Sftp => ("sftp", None),
        };
        // Pairs an exit with its start, among sessions that overlap.
        let session = format!("{:08x}", rand::random::<u32>());
        self.audit.try_record_json(
            "session",
            Some(&subject),
            connection.with(json!({ "session": session, "kind": kind, "command": command })),
        )?;
        let running = async {
            if let Some(size) = size.filter(|_| to.profile.record && !is_main) {
                recording::record_terminal(&self.audit, &subject, size, &mut client).await?;
            }
            let link = match &transport {
                Transport::Guest(link) => link,
                Transport::Direct(_, reason) if launch.program == Program::Sftp => {
                    return Err(failure!("SFTP needs the guest, and {reason}; use rsync"));
                }
                Transport::Direct(container, _) => {
                    return self.containers()?.1.run(container, launch, client).await;
                }
            };
            if let Some(Address::Unix { path }) = agent(link.clone()).await {
                self.audit.record_json(
                    "forward",
                    Some(&subject),
                    connection.with(json!({ "kind": "agent", "allowed": true })),
                );
                launch.env.insert("SSH_AUTH_SOCK".into(), path);
            }
            if is_main {
                self.attach(link, &subject, to, launch, &mut client).await
            } else {
                guest::run(link, launch, client).await
            }
        };
        let outcome = running.await;
        self.audit.record_json(
            "exit",
            Some(&subject),
            outcome_fields(
                &outcome,
                json!({ "session": session, "user": connection.principal.user() }),
            ),
        );
        if outcome.is_ok() && is_login && to.profile.is_persistent() {
            notices::leaving(&*output, &to.name, &self.config.get().host_alias).await;
        }
        outcome
    }

    pub fn refused(&self, connection: &ConnectionContext, why: &Error) {
        self.audit.record_json(
            "session_refused",
            None,
            connection.with(json!({ "login": connection.login, "reason": why.to_string() })),
        );
    }

    /// `None` if the client leaves first.
    async fn resolve_target(
        &self,
        connection: &ConnectionContext,
        to: &Target,
        start: SessionRequest,
        client: &ChannelIo,
        is_main: bool,
    ) -> Result<Option<(Transport, ProcessSpec, Option<SessionGuard>)>, Error> {
        let (principal, user) = (&connection.principal, connection.principal.user());
        if let Some(container) = &to.profile.container {
            let transport = self.transport(container, &to.profile).await?;
            let host = transport.host();
            let inherited = match &host {
                GuestHost::Container(container) => container.variables.clone(),
                GuestHost::Sandbox(_) => Default::default(),
            };
            let launch = ProcessSpec::plan(start, principal, to, &inherited)?;
            self.check_command(user, to, &launch, &host)?;
            return Ok(Some((transport, launch, None)));
        }
        // Checked first, so that nothing is created for a session that cannot start. A program
        // that may be running already needs nothing more.
        let launch = ProcessSpec::plan(start, principal, to, &Default::default())?;
        if !(is_main && self.sandboxes.may_be_running(user, &to.name)) {
            self.check_sandbox_command(user, to, &launch)?;
        }
        let terminal = launch.terminal.is_some().then_some(&*client.output);
        let entering = with_progress(
            self.sandboxes.watch_image(&to.profile),
            terminal,
            self.acquire(connection, to),
        );
        let entered = client
            .closed
            .run_until_cancelled(entering)
            .await
            .transpose()?;
        Ok(entered.map(|(link, hold)| (Transport::Guest(link), launch, Some(hold))))
    }

    /// Whether the profile's `command`, if that is what would run, has its variables and secrets.
    pub(super) fn check_command(
        &self,
        user: &UserName,
        to: &Target,
        launch: &ProcessSpec,
        host: &GuestHost,
    ) -> Result<(), Error> {
        match host {
            GuestHost::Sandbox(_) => self.check_sandbox_command(user, to, launch),
            GuestHost::Container(container) => launch.check_required(to, &container.variables),
        }
    }

    pub(super) fn check_sandbox_command(
        &self,
        user: &UserName,
        to: &Target,
        launch: &ProcessSpec,
    ) -> Result<(), Error> {
        launch.check_required(to, &Default::default())?;
        let mut needed = to
            .profile
            .credentials
            .iter()
            .filter(|_| matches!(launch.program, Program::Argv(_)));
        needed.try_for_each(|(name, credential)| {
            self.secrets
                .get(user, name, credential, &self.config.get().host_alias)
                .map(drop)
        })
    }
}
