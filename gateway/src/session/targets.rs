//! Gets into the sandbox or container that a permit leads to.

use std::sync::Arc;

use arq_wire::Program;
use tokio_util::sync::CancellationToken;

use super::connection::ConnectionContext;
use super::container::{ChosenTransport, Containers};
use super::launch::ProcessSpec;
use crate::audit::SandboxRef;
use crate::auth::{Permit, Target};
use crate::guest::GuestHost;
use crate::model::error::Error;
use crate::model::names::{ResourceName, UserName};
use crate::runtime::{Share, ShareGuard};
use crate::sandbox::{Sandboxes, SessionGuard};
use crate::store::secrets::Secrets;

/// One user's sessions, tunnels, listeners and their callers in one existing container. All its
/// users share a link of 4000 streams. Eight fit, and leave room for signals and resizes.
pub const MAX_CONTAINER_CHANNELS: usize = 480;

pub struct Targets {
    pub sandboxes: Arc<Sandboxes>,
    /// `None` on an engine that runs only sandboxes.
    containers: Option<Containers>,
    container_channels: Share<(UserName, ResourceName)>,
    secrets: Secrets,
}

/// A way into a target. A sandbox counts as in use until this is dropped.
pub struct Entered {
    pub transport: ChosenTransport,
    /// What the audit log calls the target.
    pub subject: SandboxRef,
    _session: Option<SessionGuard>,
    _share: Option<ShareGuard>,
}

impl Targets {
    pub fn new(
        sandboxes: Arc<Sandboxes>,
        containers: Option<Containers>,
        secrets: Secrets,
    ) -> Self {
        Self {
            sandboxes,
            containers,
            container_channels: Share::new(MAX_CONTAINER_CHANNELS),
            secrets,
        }
    }

    pub fn containers(&self) -> Result<&Containers, Error> {
        self.containers.as_ref().ok_or_else(|| {
            Error::invalid("this engine runs only sandboxes of an `image`")
                .with_hint("correct the profile, and restart the gateway")
        })
    }

    /// A sandbox is made or started if need be.
    pub async fn enter(
        &self,
        connection: &ConnectionContext,
        permit: &Permit,
    ) -> Result<Entered, Error> {
        let to = permit.target()?;
        if let Some(container) = &to.profile.container {
            let never = CancellationToken::new();
            let entered = self.enter_container(permit, container, &never).await?;
            return entered.ok_or_else(|| Error::internal("the wait for the engine was cancelled"));
        }
        let (link, guard) = self
            .sandboxes
            .acquire(&connection.ephemeral, &to.owner, &to.name, &to.profile)
            .await?;
        let transport = ChosenTransport::Guest(link);
        Ok(Entered {
            subject: subject_of(&transport, to),
            transport,
            _session: Some(guard),
            _share: None,
        })
    }

    /// The same for an existing container. `None` if the client leaves before its turn at the engine.
    pub async fn enter_container(
        &self,
        permit: &Permit,
        container: &ResourceName,
        closed: &CancellationToken,
    ) -> Result<Option<Entered>, Error> {
        let to = permit.target()?;
        let share = self.take_channel(permit)?;
        let reaching = self
            .containers()?
            .reach(&to.owner, container, &to.profile, closed);
        Ok(reaching.await?.map(|transport| Entered {
            subject: subject_of(&transport, to),
            transport,
            _session: None,
            _share: share,
        }))
    }

    /// Takes one of the user's channels in the permit's container. A sandbox needs none, since its
    /// link is its owner's alone.
    pub fn take_channel(&self, permit: &Permit) -> Result<Option<ShareGuard>, Error> {
        let Some(key) = share_key(permit) else {
            return Ok(None);
        };
        let share = self.container_channels.try_acquire(&key).ok_or_else(|| {
            Error::limit(format!(
                "you have {MAX_CONTAINER_CHANNELS} open channels in this shared container"
            ))
            .with_hint("close some")
        })?;
        Ok(Some(share))
    }

    /// The same for a listener's caller, who can be kept waiting.
    pub async fn wait_for_channel(&self, permit: &Permit) -> Option<ShareGuard> {
        Some(self.container_channels.acquire(&share_key(permit)?).await)
    }

    /// Fails if `spec` is a sandbox's `command`, and lacks a variable or a secret that it needs.
    pub async fn check_command(&self, permit: &Permit, spec: &ProcessSpec) -> Result<(), Error> {
        let to = permit.target()?;
        spec.check_required(to, &Default::default())?;
        if matches!(spec.program, Program::Argv(_)) {
            let host = &permit.config().host_alias;
            self.secrets.require(&to.owner, &to.profile, host).await?;
        }
        Ok(())
    }

    /// The same for a main terminal. In a sandbox that runs, its program may be running already, and
    /// then needs nothing more.
    pub async fn check_main_command(
        &self,
        permit: &Permit,
        spec: &ProcessSpec,
    ) -> Result<(), Error> {
        let to = permit.target()?;
        match self.check_command(permit, spec).await {
            Err(_) if self.sandboxes.runs(&to.owner, &to.name).await => Ok(()),
            checked => checked,
        }
    }
}

fn share_key(permit: &Permit) -> Option<(UserName, ResourceName)> {
    let to = permit.target().ok()?;
    Some((to.owner.clone(), to.profile.container.clone()?))
}

fn subject_of(transport: &ChosenTransport, to: &Target) -> SandboxRef {
    match transport.host() {
        GuestHost::Sandbox(sandbox) => SandboxRef::new(&sandbox, &to.owner),
        GuestHost::Container(_) => SandboxRef::shared(&to.owner, &to.name),
    }
}
