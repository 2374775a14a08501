//! Carries the callers of a listener in the container to the client, for `ssh -R` and `ssh -A`.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::Address;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::context::ForwardContext;
use crate::auth::Permit;
use crate::guest::{Incoming, Listening};
use crate::model::error::Error;
use crate::runtime::Tasks;
use crate::session::relay::relay;

/// Channels that the container has open to one client. Further callers wait.
const MAX_INBOUND: usize = 256;
/// Time for the connection's sessions to report the same loss.
const DISCONNECT_GRACE: Duration = Duration::from_secs(2);

pub type AcceptTask = JoinHandle<Option<()>>;

pub struct Inbound {
    context: Arc<ForwardContext>,
    channels: Arc<Semaphore>,
    tasks: Tasks,
}

/// A listener in the container, with the right that it rests on.
pub struct Listener {
    pub permit: Permit,
    pub listening: Listening,
    /// The forward as the client knows it, or `None` for its agent.
    pub address: Option<Address>,
}

impl Inbound {
    pub fn new(context: Arc<ForwardContext>, tasks: Tasks) -> Arc<Self> {
        let max_channels = context
            .connection
            .identity
            .config()
            .limits
            .max_channels
            .get();
        let channels = Arc::new(Semaphore::new(MAX_INBOUND.min(max_channels)));
        Arc::new(Self {
            context,
            channels,
            tasks,
        })
    }

    /// Accepts callers until `stop`, or the loss of the permit or the guest. Then it drops `held`.
    pub fn spawn(
        self: &Arc<Self>,
        mut listener: Listener,
        stop: CancellationToken,
        held: impl Send + 'static,
    ) -> AcceptTask {
        let this = self.clone();
        self.tasks.spawn(async move {
            let permit = listener.permit.clone();
            let accepting = this
                .context
                .while_valid(&permit, this.accept_loop(&mut listener));
            let has_lost_guest = stop
                .run_until_cancelled(accepting)
                .await
                .flatten()
                .is_some();
            drop(held);
            listener.listening.close().await;
            if has_lost_guest && let Some(address) = listener.address {
                this.context
                    .peer
                    .closed()
                    .run_until_cancelled(this.give_up(address))
                    .await;
            }
        })
    }

    /// Returns when the guest no longer listens.
    async fn accept_loop(self: &Arc<Self>, listener: &mut Listener) {
        while let Some(incoming) = listener.listening.next().await
            && let Ok(channel) = self.channels.clone().acquire_owned().await
        {
            // Before the caller is accepted, which takes a stream of the link.
            let share = self
                .context
                .targets
                .wait_for_channel(&listener.permit)
                .await;
            let forwarding =
                self.clone()
                    .forward(listener.permit.clone(), incoming, listener.address.clone());
            self.tasks.spawn(async move {
                let _held = (channel, share);
                forwarding.await;
            });
        }
    }

    async fn forward(
        self: Arc<Self>,
        permit: Permit,
        incoming: Incoming,
        address: Option<Address>,
    ) {
        let peer = &self.context.peer;
        let opening = async {
            let port = incoming.port;
            let stream = incoming.accept().await.ok()?;
            Some((peer.open(address.as_ref(), port).await?, stream))
        };
        let opened = peer.closed().run_until_cancelled(opening).await;
        if let Some(((client, channel), stream)) = opened.flatten() {
            self.context
                .while_valid(&permit, relay(client, stream))
                .await;
            channel.close().await;
        }
    }

    /// SSH cannot say that a forward has ended. A disconnect lets a supervised tunnel start again.
    async fn give_up(&self, address: Address) {
        let why = Error::unavailable(format!(
            "the remote forward from {address} ended with its guest"
        ))
        .with_hint("connect again");
        tracing::warn!(cause = why.to_string(), "forward lost");
        tokio::time::sleep(DISCONNECT_GRACE).await;
        self.context.peer.disconnect(&why).await;
    }
}
