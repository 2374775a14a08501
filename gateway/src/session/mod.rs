//! Runs what a session channel asks for in the container that its login leads to.

mod client;
mod direct;
mod guest;
mod launch;
mod main_terminal;
mod notices;
mod recording;
mod serve;
mod tunnel;

use std::net::SocketAddr;
use std::sync::Arc;

use arq_wire::{Address, Program};
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

pub use client::{Client, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
use direct::Direct;
pub use launch::{Launch, Start, Wanted};
pub use main_terminal::{StartMode, Wishes, describe as describe_exit};
pub use notices::with_progress;
pub use tunnel::{relay, relay_socket};

use crate::access::{Destination, Permit};
use crate::audit::{Audit, Subject};
use crate::config::{LiveConfig, Profile, Transport};
use crate::engine::{Container, Engine};
use crate::failure::{Failure, failure};
use crate::link::{Installer, Link, Links, Reach};
use crate::names::{ContainerName, SandboxName, UserName};
use crate::sandboxes::{Hold, Sandboxes, Visit};
use crate::secrets::Secrets;

pub struct Sessions {
    engine: Arc<dyn Engine>,
    config: LiveConfig,
    links: Links,
    secrets: Secrets,
    audit: Arc<Audit>,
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
    /// The fingerprint of the key that it logged in with.
    key: String,
    peer: SocketAddr,
    pub visit: Visit,
}

impl Visitor {
    /// The fields of an event, with who caused it.
    pub fn with(&self, mut fields: Value) -> Value {
        (fields["user"], fields["key"], fields["address"]) =
            (json!(self.permit.user()), json!(self.key), json!(self.peer));
        fields
    }
}

impl Way {
    fn container(&self) -> &Container {
        match self {
            Self::Guest(link) => link.container(),
            Self::Direct(container, _) => container,
        }
    }
}

fn subject_of(container: &Container, owner: &UserName, name: &SandboxName) -> Subject {
    match (&container.sandbox_id, &container.sandbox) {
        (Some(id), Some(name)) => Subject {
            id: id.clone(),
            owner: owner.clone(),
            name: name.clone(),
        },
        _ => Subject::shared(owner, name),
    }
}

fn outcome_fields(outcome: &Result<Exit, Failure>, mut fields: Value) -> Value {
    match outcome {
        Ok(Exit::Status(status)) => fields["status"] = json!(status),
        Ok(Exit::Signal { name, .. }) => fields["signal"] = json!(name),
        Ok(Exit::Abandoned) => fields["disconnected"] = json!(true),
        Err(why) => fields["error"] = json!(why.to_string()),
    }
    fields
}

impl Sessions {
    /// `tasks` takes the clean-up that outlasts a session, so that shutdown can wait for it.
    pub fn new(
        installer: Installer,
        config: LiveConfig,
        sandboxes: Arc<Sandboxes>,
        secrets: Secrets,
        audit: Arc<Audit>,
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
            audit,
            sandboxes,
            direct,
        }
    }

    pub fn welcome(&self, permit: Permit, login: String, key: String, peer: SocketAddr) -> Visitor {
        Visitor {
            permit,
            login,
            key,
            peer,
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

    /// The link for a forward of this `kind`, and what keeps a sandbox in use meanwhile.
    pub async fn link(
        &self,
        visitor: &Visitor,
        to: &Destination,
        kind: &str,
        address: &Address,
    ) -> Result<(Arc<Link>, Option<Hold>), Failure> {
        let (link, hold) = match &to.profile.container {
            None => self
                .enter(visitor, to)
                .await
                .map(|(link, hold)| (link, Some(hold)))?,
            Some(container) => match self.way(container, &to.profile).await? {
                Way::Guest(link) => (link, None),
                Way::Direct(_, reason) => {
                    return Err(failure!("forwarding needs the guest, and {reason}"));
                }
            },
        };
        let subject = subject_of(link.container(), visitor.permit.user(), &to.name);
        self.audit.admit(
            "forward",
            Some(&subject),
            visitor.with(json!({ "kind": kind, "to": address.to_string(), "allowed": true })),
        )?;
        Ok((link, hold))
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
