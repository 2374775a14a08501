//! Runs what a session channel asks for in the container that its login leads to.

mod client;
mod direct;
mod guest;
mod launch;
mod main_terminal;
mod notices;
mod recorder;
mod recording;
mod serve;
mod tunnel;

use std::net::SocketAddr;
use std::sync::Arc;

use crate::runtime::Tasks;
use arq_wire::{Address, Program};
use serde_json::{Value, json};

pub use client::{ChannelIo, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
use direct::Direct;
pub use launch::{ProcessSpec, SessionKind, SessionRequest};
pub use main_terminal::{LaunchOptions, StartMode, describe as describe_exit};
pub use notices::with_progress;
pub use recorder::Recorder;
pub use tunnel::{relay, relay_socket};

use crate::audit::{Audit, SandboxRef};
use crate::auth::{Principal, Target};
use crate::config::{LiveConfig, Profile, Transport as TransportSetting};
use crate::engine::Container;
use crate::guest::GuestHost;
use crate::guest::{GuestConnection, Installer, Link, Links};
use crate::model::error::{Error, failure};
use crate::model::names::{ResourceName, SandboxName, UserName};
use crate::sandbox::{EphemeralLease, Sandboxes, SessionGuard};
use crate::store::secrets::Secrets;

pub struct Sessions {
    tasks: Tasks,
    config: LiveConfig,
    /// `None` on an engine that runs only sandboxes.
    containers: Option<(Links, Direct)>,
    secrets: Secrets,
    audit: Arc<Audit>,
    sandboxes: Arc<Sandboxes>,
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
    fn host(&self) -> GuestHost {
        match self {
            Self::Guest(link) => link.host().clone(),
            Self::Direct(container, _) => GuestHost::Container(container.clone()),
        }
    }
}

fn subject_of(host: &GuestHost, owner: &UserName, name: &SandboxName) -> SandboxRef {
    match host {
        GuestHost::Sandbox(sandbox) => SandboxRef::new(sandbox, owner),
        GuestHost::Container(_) => SandboxRef::shared(owner, name),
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
        installer: Option<Installer>,
        config: LiveConfig,
        sandboxes: Arc<Sandboxes>,
        secrets: Secrets,
        audit: Arc<Audit>,
        tasks: Tasks,
    ) -> Self {
        let containers = installer.map(|installer| {
            let direct = Direct {
                engine: installer.host.clone(),
                timeout: installer.timeouts.greeting,
                tasks: tasks.clone(),
            };
            (Links::new(installer), direct)
        });
        Self {
            tasks,
            config,
            containers,
            secrets,
            audit,
            sandboxes,
        }
    }

    fn containers(&self) -> Result<&(Links, Direct), Error> {
        self.containers.as_ref().ok_or_else(|| {
            Error::invalid("this engine runs only sandboxes of an `image`")
                .with_hint("correct the profile, and restart the gateway")
        })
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
            ephemeral: EphemeralLease::default(),
        }
    }

    async fn transport(&self, name: &ResourceName, profile: &Profile) -> Result<Transport, Error> {
        if profile.transport == TransportSetting::Direct {
            let container = self.containers()?.1.engine.running(name).await?;
            return Ok(Transport::Direct(
                container,
                "the profile's transport is \"direct\"".into(),
            ));
        }
        match self
            .containers()?
            .0
            .reach(name, profile.run_as.as_ref())
            .await?
        {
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
        let subject = subject_of(link.host(), connection.principal.user(), &to.name);
        self.audit.try_record_json(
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
        let direct = &self.containers()?.1;
        let (container, reason) = match self.transport(container, profile).await? {
            Transport::Guest(_) => (direct.engine.running(container).await?, None),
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
        direct.preflight(&container, launch).await.map(|()| reason)
    }
}
