//! Gets into the sandbox or container that a permit leads to.

use std::sync::Arc;

use arq_wire::Program;

use super::connection::ConnectionContext;
use super::container::{ChosenTransport, Containers};
use super::launch::ProcessSpec;
use crate::audit::SandboxRef;
use crate::auth::Permit;
use crate::guest::GuestHost;
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::{self, Share};
use crate::sandbox::{Sandboxes, SessionGuard};
use crate::store::secrets::Secrets;

/// One user's open channels in existing containers. All users of a container share its link, and
/// this is half of what a link can carry.
const MAX_CONTAINER_CHANNELS: usize = 2000;

pub struct Targets {
    pub sandboxes: Arc<Sandboxes>,
    /// `None` on an engine that runs only sandboxes.
    containers: Option<Containers>,
    container_channels: Share<UserName>,
    secrets: Secrets,
}

/// A way into a target. A sandbox counts as in use until this is dropped.
pub struct Entered {
    pub transport: ChosenTransport,
    /// What the audit log calls the target.
    pub subject: SandboxRef,
    _session: Option<SessionGuard>,
    _share: Option<runtime::ShareGuard>,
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
        let mut session = None;
        let mut share = None;
        let transport = if let Some(container) = &to.profile.container {
            share = Some(
                self.container_channels
                    .try_acquire(&to.owner)
                    .ok_or_else(|| {
                        Error::limit(format!(
                            "you have {MAX_CONTAINER_CHANNELS} open channels in shared containers"
                        ))
                        .with_hint("close some")
                    })?,
            );
            self.containers()?.reach(container, &to.profile).await?
        } else {
            let lease = &connection.ephemeral;
            let (link, guard) = self
                .sandboxes
                .acquire(lease, &to.owner, &to.name, &to.profile)
                .await?;
            session = Some(guard);
            ChosenTransport::Guest(link)
        };
        let subject = match transport.host() {
            GuestHost::Sandbox(sandbox) => SandboxRef::new(&sandbox, &to.owner),
            GuestHost::Container(_) => SandboxRef::shared(&to.owner, &to.name),
        };
        Ok(Entered {
            transport,
            subject,
            _session: session,
            _share: share,
        })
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
}
