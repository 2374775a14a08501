//! Runs what a session channel asks for in the container that its login leads to.

mod client;
mod direct;
mod guest;
mod launch;
mod tunnel;

use std::sync::Arc;

use arq_wire::{Address, Program};
use tokio_util::task::TaskTracker;

pub use client::{Client, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
use direct::Direct;
use launch::Launch;
pub use launch::{Start, Wanted};
pub use tunnel::relay;

use crate::access::{Destination, Permit};
use crate::config::{Profile, Transport};
use crate::engine::{Container, Engine};
use crate::failure::{Failure, failure};
use crate::link::{Installer, Link, Links, Reach};

pub struct Sessions {
    engine: Arc<dyn Engine>,
    links: Links,
    direct: Direct,
}

enum Way {
    Guest(Arc<Link>),
    /// With the reason why not the guest.
    Direct(Container, String),
}

impl Sessions {
    /// `tasks` takes the clean-up that outlasts a session, so that shutdown can wait for it.
    pub fn new(installer: Installer, tasks: TaskTracker) -> Self {
        let engine = installer.engine.clone();
        let direct = Direct {
            engine: engine.clone(),
            timeout: installer.engine_timeout,
            tasks,
        };
        Self {
            engine,
            links: Links::new(installer),
            direct,
        }
    }

    async fn way(&self, profile: &Profile) -> Result<Way, Failure> {
        if profile.transport == Transport::Direct {
            let container = self.engine.running(&profile.container).await?;
            return Ok(Way::Direct(
                container,
                "the profile's transport is \"direct\"".into(),
            ));
        }
        match self
            .links
            .reach(&profile.container, profile.run_as.as_ref())
            .await?
        {
            Reach::Guest(link) => Ok(Way::Guest(link)),
            Reach::NoGuest {
                container, reason, ..
            } if profile.transport == Transport::Auto => Ok(Way::Direct(container, reason)),
            Reach::NoGuest { reason, .. } => Err(failure!(
                "{reason}; mend that, or set the profile's `transport` to \"auto\""
            )),
        }
    }

    /// The link that forwards go through.
    pub async fn link(&self, to: &Destination) -> Result<Arc<Link>, Failure> {
        match self.way(&to.profile).await? {
            Way::Guest(link) => Ok(link),
            Way::Direct(_, reason) => Err(failure!("forwarding needs the guest, and {reason}")),
        }
    }

    /// `agent` gives the socket of the client's forwarded agent, if it has one.
    pub async fn run<A: Future<Output = Option<Address>>>(
        &self,
        permit: &Permit,
        to: &Destination,
        start: Start,
        client: Client,
        agent: impl FnOnce(Arc<Link>) -> A,
    ) -> Result<Exit, Failure> {
        match self.way(&to.profile).await? {
            Way::Guest(link) => {
                let mut launch = Launch::plan(start, permit, to, &link.container().variables)?;
                if let Some(Address::Unix { path }) = agent(link.clone()).await {
                    launch.env.insert("SSH_AUTH_SOCK".into(), path);
                }
                guest::run(&link, launch, client).await
            }
            Way::Direct(container, reason) => {
                match Launch::plan(start, permit, to, &container.variables)? {
                    Launch {
                        program: Program::Sftp,
                        ..
                    } => Err(failure!("SFTP needs the guest, and {reason}; use rsync")),
                    launch => self.direct.run(&container, launch, client).await,
                }
            }
        }
    }

    /// Starts as a session of `profile` would, and runs nothing. Gives the reason, if there is
    /// one, why sessions do not use the guest.
    pub async fn rehearse(&self, profile: &Profile) -> Result<Option<String>, Failure> {
        let (container, reason) = match self.way(profile).await? {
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
