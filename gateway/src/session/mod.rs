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

pub use client::{ChannelIo, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
use direct::Direct;
pub use launch::{ProcessSpec, SessionKind, SessionRequest};
pub use main_terminal::{LaunchOptions, StartMode, describe as describe_exit};
pub use notices::with_progress;
pub use tunnel::{relay, relay_socket};

use crate::audit::{Audit, SandboxRef};
use crate::auth::{Principal, Target};
use crate::config::{LiveConfig, Profile, Transport as TransportSetting};
use crate::engine::{Container, Engine};
use crate::guest::{GuestConnection, Installer, Link, Links};
use crate::model::error::{Error, failure};
use crate::model::names::{ResourceName, SandboxName, UserName};
use crate::sandbox::{EphemeralLease, Sandboxes, SessionGuard};
use crate::store::secrets::Secrets;

pub struct Sessions {
    engine: Arc<dyn Engine>,
    config: LiveConfig,
    links: Links,
    secrets: Secrets,
    audit: Arc<Audit>,
    sandboxes: Arc<Sandboxes>,
    direct: Direct,
}

enum Transport {
    Guest(Arc<Link>),
    /// With the reason why not the guest.
    Direct(Container, String),
}

/// One connection, as sessions see it.
pub struct ConnectionContext {
    pub principal: Principal,
    pub login: String,
    /// The fingerprint of the key that it logged in with.
    key: String,
    peer: SocketAddr,
    pub ephemeral: EphemeralLease,
}

impl ConnectionContext {
    /// The fields of an event, with who caused it.
    pub fn with(&self, mut fields: Value) -> Value {
        (fields["user"], fields["key"], fields["address"]) = (
            json!(self.principal.user()),
            json!(self.key),
            json!(self.peer),
        );
        fields
    }
}

impl Transport {
    fn container(&self) -> &Container {
        match self {
            Self::Guest(link) => link.container(),
            Self::Direct(container, _) => container,
        }
    }
}

fn subject_of(container: &Container, owner: &UserName, name: &SandboxName) -> SandboxRef {
    match (&container.sandbox_id, &container.sandbox) {
        (Some(id), Some(name)) => SandboxRef {
            id: id.clone(),
            owner: owner.clone(),
            name: name.clone(),
        },
        _ => SandboxRef::shared(owner, name),
    }
}

fn outcome_fields(outcome: &Result<Exit, Error>, mut fields: Value) -> Value {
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

    pub fn new_connection(
        &self,
        principal: Principal,
        login: String,
        key: String,
        peer: SocketAddr,
    ) -> ConnectionContext {
        ConnectionContext {
            principal,
            login,
            key,
            peer,
            ephemeral: EphemeralLease::new(self.sandboxes.clone()),
        }
    }

    async fn transport(&self, name: &ResourceName, profile: &Profile) -> Result<Transport, Error> {
        if profile.transport == TransportSetting::Direct {
            let container = self.engine.running(name).await?;
            return Ok(Transport::Direct(
                container,
                "the profile's transport is \"direct\"".into(),
            ));
        }
        match self.links.reach(name, profile.run_as.as_ref()).await? {
            GuestConnection::Guest(link) => Ok(Transport::Guest(link)),
            GuestConnection::NoGuest {
                container, reason, ..
            } if profile.transport == TransportSetting::Auto => {
                Ok(Transport::Direct(container, reason))
            }
            GuestConnection::NoGuest { reason, .. } => Err(failure!(
                "{reason}; mend that, or set the profile's `transport` to \"auto\""
            )),
        }
    }

    async fn acquire(
        &self,
        connection: &ConnectionContext,
        to: &Target,
    ) -> Result<(Arc<Link>, SessionGuard), Error> {
        self.sandboxes
            .acquire(
                &connection.ephemeral,
                connection.principal.user(),
                &to.name,
                &to.profile,
            )
            .await
    }

    /// The link for a forward of this `kind`, and what keeps a sandbox in use meanwhile.
    pub async fn link(
        &self,
        connection: &ConnectionContext,
        to: &Target,
        kind: &str,
        address: &Address,
    ) -> Result<(Arc<Link>, Option<SessionGuard>), Error> {
        let (link, hold) = match &to.profile.container {
            None => self
                .acquire(connection, to)
                .await
                .map(|(link, hold)| (link, Some(hold)))?,
            Some(container) => match self.transport(container, &to.profile).await? {
                Transport::Guest(link) => (link, None),
                Transport::Direct(_, reason) => {
                    return Err(failure!("forwarding needs the guest, and {reason}"));
                }
            },
        };
        let subject = subject_of(link.container(), connection.principal.user(), &to.name);
        self.audit.try_record(
            "forward",
            Some(&subject),
            connection.with(json!({ "kind": kind, "to": address.to_string(), "allowed": true })),
        )?;
        Ok((link, hold))
    }

    /// Starts as a session of `profile` would, and runs nothing. Gives the reason, if there is
    /// one, why sessions do not use the guest.
    pub async fn preflight(
        &self,
        container: &ResourceName,
        profile: &Profile,
    ) -> Result<Option<String>, Error> {
        let (container, reason) = match self.transport(container, profile).await? {
            Transport::Guest(link) => (link.container().clone(), None),
            Transport::Direct(container, reason) => (container, Some(reason)),
        };
        let launch = ProcessSpec {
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
            .preflight(&container, launch)
            .await
            .map(|()| reason)
    }
}
