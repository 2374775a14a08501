//! `ssh -L`, `-D` and `-W`: connections that the client makes to an address in its container.

use std::sync::Arc;

use arq_wire::{Address, Request};

use super::context::ForwardContext;
use crate::auth::{Action, Permit, Resource, Route};
use crate::egress::{Egress, PreviewStream};
use crate::model::error::Error;
use crate::session::client::ChannelIo;
use crate::session::relay::{relay, relay_socket};
use crate::session::targets::Entered;

pub struct LocalForwards {
    context: Arc<ForwardContext>,
    egress: Arc<Egress>,
}

/// Why there is no tunnel. SSH has a code for each.
pub enum TunnelError {
    Prohibited(Error),
    ConnectFailed(Error),
}

/// A connection that has been made, and is not joined to its channel yet.
pub struct Tunnel {
    context: Arc<ForwardContext>,
    permit: Permit,
    far_end: FarEnd,
}

enum FarEnd {
    Guest {
        stream: Box<arq_wire::Stream>,
        entered: Box<Entered>,
    },
    Previews(PreviewStream),
}

impl LocalForwards {
    pub(super) fn new(context: Arc<ForwardContext>, egress: Arc<Egress>) -> Self {
        Self { context, egress }
    }

    pub async fn connect(&self, address: Address) -> Result<Tunnel, TunnelError> {
        let context = self.context.clone();
        if context.connection.route == Route::Control {
            return self
                .connect_to_previews(address)
                .await
                .map_err(TunnelError::Prohibited);
        }
        let permit = context
            .authorize(Action::ForwardLocal(address.clone()))
            .await;
        let permit = permit.map_err(TunnelError::Prohibited)?;
        let (link, entered) = context
            .enter(&permit)
            .await
            .map_err(TunnelError::ConnectFailed)?;
        let stream = link
            .request(&Request::Connect(address.clone()))
            .await
            .map_err(|why| {
                let why = Error::from(why);
                let message = format!("cannot connect to {address} in {}: {why}", link.host());
                TunnelError::ConnectFailed(Error::unavailable(message))
            })?;
        let far_end = FarEnd::Guest {
            stream: stream.into(),
            entered: entered.into(),
        };
        Ok(Tunnel {
            context,
            permit,
            far_end,
        })
    }

    /// The one address on the gateway's side that a client can reach, through the control login.
    async fn connect_to_previews(&self, address: Address) -> Result<Tunnel, Error> {
        let identity = &self.context.connection.identity;
        let permit =
            identity.authorize(Action::ReachPreviews(address.clone()), Resource::Gateway)?;
        let socket = self
            .egress
            .connect_to_previews(identity.user(), &address)
            .await?;
        Ok(Tunnel {
            context: self.context.clone(),
            permit,
            far_end: FarEnd::Previews(socket),
        })
    }
}

impl Tunnel {
    /// Copies both ways, until both have ended or the permit is revoked.
    pub async fn relay(self, client: ChannelIo) {
        let Self {
            context,
            permit,
            far_end,
        } = self;
        let relaying = async {
            match far_end {
                FarEnd::Guest { stream, entered } => {
                    let _in_use = entered;
                    relay(client, *stream).await;
                }
                FarEnd::Previews(socket) => relay_socket(client, socket).await,
            }
        };
        context.while_valid(&permit, relaying).await;
    }
}
