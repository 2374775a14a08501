//! `ssh -R`: listeners in the container that lead to the client.

use std::collections::HashMap;
use std::sync::Arc;

use arq_wire::Address;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::context::ForwardContext;
use super::inbound::{AcceptTask, Inbound, Listener};
use crate::auth::Action;
use crate::model::error::Error;
use crate::runtime;

const MAX_LISTENERS: usize = 100;

pub struct RemoteForwards {
    context: Arc<ForwardContext>,
    inbound: Arc<Inbound>,
    listeners: Mutex<HashMap<Address, (CancellationToken, AcceptTask)>>,
}

impl RemoteForwards {
    pub(super) fn new(context: Arc<ForwardContext>, inbound: Arc<Inbound>) -> Self {
        Self {
            context,
            inbound,
            listeners: Mutex::default(),
        }
    }

    /// Returns `address` with the port that was bound. `share` is dropped with the listener.
    pub async fn listen(
        &self,
        mut address: Address,
        share: runtime::ShareGuard,
    ) -> Result<Address, Error> {
        let permit = self
            .context
            .authorize(Action::ForwardRemote(address.clone()))
            .await?;
        self.check_room()?;
        let wanted = match &address {
            Address::Tcp { port, .. } => arq_wire::Listener::Loopback { port: *port },
            Address::Unix { path } => arq_wire::Listener::Unix { path: path.clone() },
        };
        let (link, entered) = self.context.enter(&permit).await?;
        let listening = link.listen(wanted).await?;
        // The guest chooses a port only if the client left that to it.
        if let Address::Tcp {
            port: asked @ 0, ..
        } = &mut address
            && let Address::Tcp { port: bound, .. } = &listening.address
        {
            *asked = *bound;
        }
        let listener = Listener {
            permit,
            listening,
            address: Some(address.clone()),
        };
        let stop = self.context.peer.closed().child_token();
        let task = self.inbound.spawn(listener, stop.clone(), (entered, share));
        if let Some((replaced, _)) = self.listeners.lock().insert(address.clone(), (stop, task)) {
            replaced.cancel();
        }
        Ok(address)
    }

    /// Ends a forward, and says whether there was one. Its open connections go on.
    pub async fn cancel(&self, address: &Address) -> bool {
        let Some((stop, task)) = self.listeners.lock().remove(address) else {
            return false;
        };
        stop.cancel();
        task.await.is_ok()
    }

    fn check_room(&self) -> Result<(), Error> {
        let mut listeners = self.listeners.lock();
        listeners.retain(|_, (_, task)| !task.is_finished());
        if listeners.len() >= MAX_LISTENERS {
            return Err(Error::limit(format!(
                "the connection has {MAX_LISTENERS} remote forwards already"
            )));
        }
        Ok(())
    }
}
