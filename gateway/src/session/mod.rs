//! Runs what a session channel asks for in the container that its login leads to.

mod client;
mod direct;
mod guest;
mod launch;
mod notices;
mod tunnel;

use std::collections::BTreeMap;
use std::sync::Arc;

use arq_wire::{Address, Program};
use tokio_util::task::TaskTracker;

pub use client::{Client, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
use direct::Direct;
use launch::Launch;
pub use launch::{Start, Wanted};
pub use notices::with_progress;
pub use tunnel::{relay, relay_socket};

use crate::access::{Destination, Permit};
use crate::config::{LiveConfig, Profile, Transport};
use crate::engine::{Container, Engine};
use crate::failure::{Failure, failure};
use crate::link::{Installer, Link, Links, Reach};
use crate::names::ContainerName;
use crate::sandboxes::{Hold, Sandboxes, Visit};
use crate::secrets::Secrets;

pub struct Sessions {
    engine: Arc<dyn Engine>,
    config: LiveConfig,
    links: Links,
    secrets: Secrets,
    sandboxes: Arc<Sandboxes>,
    direct: Direct,
}

enum Way {
    Guest(Arc<Link>),
    /// With the reason why not the guest.
    Direct(Container, String),
}

/// One connection, as sessions see it.
pub struct Visitor {
    pub permit: Permit,
    pub login: String,
    pub visit: Visit,
}

impl Sessions {
    /// `tasks` takes the clean-up that outlasts a session, so that shutdown can wait for it.
    pub fn new(
        installer: Installer,
        config: LiveConfig,
        sandboxes: Arc<Sandboxes>,
        secrets: Secrets,
        tasks: TaskTracker,
    ) -> Self {
        let engine = installer.engine.clone();
        let direct = Direct {
            engine: engine.clone(),
            timeout: installer.engine_timeout,
            tasks,
        };
        Self {
            engine,
            config,
            links: Links::new(installer),
            secrets,
            sandboxes,
            direct,
        }
    }

    pub fn welcome(&self, permit: Permit, login: String) -> Visitor {
        Visitor {
            permit,
            login,
            visit: Visit::new(self.sandboxes.clone()),
        }
    }

    async fn way(&self, name: &ContainerName, profile: &Profile) -> Result<Way, Failure> {
        if profile.transport == Transport::Direct {
            let container = self.engine.running(name).await?;
            return Ok(Way::Direct(
                container,
                "the profile's transport is \"direct\"".into(),
            ));
        }
        match self.links.reach(name, profile.run_as.as_ref()).await? {
            Reach::Guest(link) => Ok(Way::Guest(link)),
            Reach::NoGuest {
                container, reason, ..
            } if profile.transport == Transport::Auto => Ok(Way::Direct(container, reason)),
            Reach::NoGuest { reason, .. } => Err(failure!(
                "{reason}; mend that, or set the profile's `transport` to \"auto\""
            )),
        }
    }

    async fn enter(
        &self,
        visitor: &Visitor,
        to: &Destination,
    ) -> Result<(Arc<Link>, Hold), Failure> {
        self.sandboxes
            .enter(&visitor.visit, visitor.permit.user(), &to.name, &to.profile)
            .await
    }

    /// The link that forwards go through, and what keeps a sandbox in use meanwhile.
    pub async fn link(
        &self,
        visitor: &Visitor,
        to: &Destination,
    ) -> Result<(Arc<Link>, Option<Hold>), Failure> {
        let Some(container) = &to.profile.container else {
            return self
                .enter(visitor, to)
                .await
                .map(|(link, hold)| (link, Some(hold)));
        };
        match self.way(container, &to.profile).await? {
            Way::Guest(link) => Ok((link, None)),
            Way::Direct(_, reason) => Err(failure!("forwarding needs the guest, and {reason}")),
        }
    }

    /// `agent` gives the socket of the client's forwarded agent, if it has one.
    pub async fn run<A: Future<Output = Option<Address>>>(
        &self,
        visitor: &Visitor,
        to: &Destination,
        start: Start,
        client: Client,
        agent: impl FnOnce(Arc<Link>) -> A,
    ) -> Result<Exit, Failure> {
        let permit = &visitor.permit;
        let output = client.output.clone();
        let terminal = start.terminal.is_some().then_some(&*output);
        let is_login = start.wanted == Wanted::Shell && permit.restrictions().command.is_none();
        let (link, mut launch, _hold) = match &to.profile.container {
            None => {
                // Planned first, so that nothing is created for a session that cannot start.
                let launch = Launch::plan(start, permit, to, &BTreeMap::new())?;
                if matches!(launch.program, Program::Argv(_)) {
                    for (name, credential) in &to.profile.credentials {
                        self.secrets.get(
                            permit.user(),
                            name,
                            credential,
                            &self.config.get().host_alias,
                        )?;
                    }
                }
                let entering = with_progress(
                    self.sandboxes.watch_image(&to.profile),
                    terminal,
                    self.enter(visitor, to),
                );
                let Some(entered) = client.gone.run_until_cancelled(entering).await else {
                    return Ok(Exit::Abandoned);
                };
                entered.map(|(link, hold)| (link, launch, Some(hold)))?
            }
            Some(container) => match self.way(container, &to.profile).await? {
                Way::Guest(link) => (
                    link.clone(),
                    Launch::plan(start, permit, to, &link.container().variables)?,
                    None,
                ),
                Way::Direct(container, reason) => {
                    return match Launch::plan(start, permit, to, &container.variables)? {
                        Launch {
                            program: Program::Sftp,
                            ..
                        } => Err(failure!("SFTP needs the guest, and {reason}; use rsync")),
                        launch => self.direct.run(&container, launch, client).await,
                    };
                }
            },
        };
        if let Some(Address::Unix { path }) = agent(link.clone()).await {
            launch.env.insert("SSH_AUTH_SOCK".into(), path);
        }
        let exit = guest::run(&link, launch, client).await?;
        if let Some(terminal) = terminal.filter(|_| is_login && to.profile.is_persistent()) {
            notices::leaving(terminal, &to.name, &self.config.get().host_alias).await;
        }
        Ok(exit)
    }

    /// Starts as a session of `profile` would, and runs nothing. Gives the reason, if there is
    /// one, why sessions do not use the guest.
    pub async fn rehearse(
        &self,
        container: &ContainerName,
        profile: &Profile,
    ) -> Result<Option<String>, Failure> {
        let (container, reason) = match self.way(container, profile).await? {
            Way::Guest(link) => (link.container().clone(), None),
            Way::Direct(container, reason) => (container, Some(reason)),
        };
        let launch = Launch {
            program: profile
                .command
                .clone()
                .map_or(Program::LoginShell, Program::Argv),
            terminal: None,
            env: profile
                .env
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            workdir: profile.workdir.clone(),
            run_as: profile.run_as.clone(),
        };
        self.direct
            .rehearse(&container, launch)
            .await
            .map(|()| reason)
    }
}
