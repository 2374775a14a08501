//! Existing containers, which a profile names with `container` and all its users share.

mod calls;
mod direct;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::calls::CallShares;
#[cfg(test)]
pub use self::calls::MAX_CALLS;
use self::direct::Direct;
use super::client::{ChannelIo, Exit};
use super::launch::ProcessSpec;
use crate::auth::Permit;
use crate::config::{Profile, Transport};
use crate::engine::Container;
use crate::guest::{GuestConnection, GuestHost, Installer, Link, Links};
use crate::model::error::Error;
use crate::model::names::{ResourceName, UserName};

/// How a session gets into its sandbox or container. A sandbox always has its guest.
pub enum ChosenTransport {
    Guest(Arc<Link>),
    Direct {
        container: Container,
        /// Why the guest is not used.
        reason: String,
    },
}

impl ChosenTransport {
    pub fn host(&self) -> GuestHost {
        match self {
            Self::Guest(link) => link.host().clone(),
            Self::Direct { container, .. } => GuestHost::Container(container.clone()),
        }
    }
}

/// Reaches a container through a guest that it installs there, or else by one exec a session.
pub struct Containers {
    links: Links,
    direct: Direct,
    calls: CallShares,
}

impl Containers {
    pub fn new(installer: Installer) -> Self {
        Self {
            direct: Direct {
                engine: installer.host.clone(),
                timeout: installer.timeouts.greeting,
                tasks: installer.tasks.clone(),
            },
            links: Links::new(installer),
            calls: CallShares::default(),
        }
    }

    /// Waits for the user's turn at the engine, and finds the way in. `None` if the client leaves
    /// during that wait.
    pub async fn reach(
        &self,
        user: &UserName,
        name: &ResourceName,
        profile: &Profile,
        closed: &CancellationToken,
    ) -> Result<Option<ChosenTransport>, Error> {
        let Some(_turn) = self.calls.of(Some(user), name).turn_unless(closed).await else {
            return Ok(None);
        };
        self.choose_transport(name, profile).await.map(Some)
    }

    async fn choose_transport(
        &self,
        name: &ResourceName,
        profile: &Profile,
    ) -> Result<ChosenTransport, Error> {
        if profile.transport == Transport::Direct {
            return Ok(ChosenTransport::Direct {
                container: self.direct.engine.running(name).await?,
                reason: "the profile's transport is \"direct\"".into(),
            });
        }
        match self.links.reach(name, profile.run_as.as_ref()).await? {
            GuestConnection::Guest(link) => Ok(ChosenTransport::Guest(link)),
            GuestConnection::NoGuest {
                container, reason, ..
            } if profile.transport == Transport::Auto => {
                Ok(ChosenTransport::Direct { container, reason })
            }
            GuestConnection::NoGuest { reason, .. } => Err(Error::unavailable(reason)
                .with_hint("mend that, or set the profile's `transport` to \"auto\"")),
        }
    }

    /// Runs a session without the guest.
    pub async fn run_directly(
        &self,
        permit: &Permit,
        container: &Container,
        spec: ProcessSpec,
        mut client: ChannelIo,
    ) -> Result<Exit, Error> {
        // To drop the session would leave its program running. So a revocation is passed on as the
        // client's leaving, at which the session hangs the program up.
        let hang_up = client.closed.child_token();
        client.closed = hang_up.clone();
        permit.check()?;
        let calls = self.calls.of(Some(permit.user()), &container.name);
        let mut running = Box::pin(self.direct.run(container, spec, calls, client));
        tokio::select! {
            exit = &mut running => exit,
            why = permit.revoked() => {
                hang_up.cancel();
                let _ = running.await;
                Err(why)
            }
        }
    }

    /// Starts as a session of `profile` would, and runs nothing. Returns the reason, if there is
    /// one, why sessions do not use the guest.
    pub async fn preflight(
        &self,
        name: &ResourceName,
        profile: &Profile,
    ) -> Result<Option<String>, Error> {
        let (container, reason) = match self.choose_transport(name, profile).await? {
            ChosenTransport::Guest(_) => (self.direct.engine.running(name).await?, None),
            ChosenTransport::Direct { container, reason } => (container, Some(reason)),
        };
        self.direct
            .preflight(
                &container,
                ProcessSpec::of_profile(profile),
                self.calls.of(None, name),
            )
            .await?;
        Ok(reason)
    }
}
