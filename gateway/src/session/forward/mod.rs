//! One connection's forwarded ports, sockets and agent (RFC 4254 section 7).
//!
//! Every address is the container's, but for the preview listener. A channel to the client is opened
//! only for a caller that is announced on a listener's own stream, so a guest cannot reach a forward
//! that nobody asked for.

mod agent;
mod context;
mod inbound;
mod local;
mod peer;
mod remote;

use std::sync::Arc;

pub use agent::AgentForward;
pub use context::ForwardContext;
pub use local::TunnelError;
pub use peer::{Close, Peer};

use crate::egress::Egress;
use crate::runtime::Tasks;
use crate::session::client::{Output, Stream};

/// The three kinds of forward, for one connection.
pub struct Forwards {
    pub local: local::LocalForwards,
    pub remote: remote::RemoteForwards,
    pub agent: Arc<agent::Agent>,
    context: Arc<ForwardContext>,
}

impl Forwards {
    pub(super) fn new(context: ForwardContext, egress: Arc<Egress>, tasks: Tasks) -> Self {
        let context = Arc::new(context);
        let inbound = inbound::Inbound::new(context.clone(), tasks);
        Self {
            local: local::LocalForwards::new(context.clone(), egress),
            remote: remote::RemoteForwards::new(context.clone(), inbound.clone()),
            agent: agent::Agent::new(context.clone(), inbound),
            context,
        }
    }

    /// Runs a session, and meanwhile tells it why any forward is cut. A forward has no stderr.
    pub async fn with_notices<T>(
        &self,
        output: &dyn Output,
        line_end: &str,
        session: impl Future<Output = T>,
    ) -> T {
        let mut notices = self.context.notices();
        let showing = async {
            // `self` holds the sender, so this never ends.
            while notices.changed().await.is_ok() {
                let line = format!("arq: {}{line_end}", *notices.borrow_and_update());
                output.write(Stream::Stderr, line.into()).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            done = session => done,
            never = showing => never,
        }
    }
}
