//! `ssh -A`: a socket in the container that leads to the client's agent.

use std::sync::Arc;

use arq_wire::Address;
use tokio::sync::Mutex;

use super::context::ForwardContext;
use super::inbound::{AcceptTask, Inbound, Listener};
use crate::audit::SandboxRef;
use crate::auth::{Action, Permit};
use crate::guest::{Link, unexpected_message};
use crate::model::error::Error;

/// A connection's agent. As with sshd, one socket serves all its sessions.
pub struct Agent {
    context: Arc<ForwardContext>,
    inbound: Arc<Inbound>,
    /// The socket's path, and the task that accepts there.
    socket: Mutex<Option<(String, AcceptTask)>>,
}

/// One session's right to use the agent.
pub struct AgentForward {
    agent: Arc<Agent>,
    permit: Permit,
}

impl Agent {
    pub(super) fn new(context: Arc<ForwardContext>, inbound: Arc<Inbound>) -> Arc<Self> {
        Arc::new(Self {
            context,
            inbound,
            socket: Mutex::default(),
        })
    }

    /// Nothing listens until the session starts.
    pub fn request(self: &Arc<Self>) -> Result<AgentForward, Error> {
        Ok(AgentForward {
            permit: self.context.connection.authorize(Action::ForwardAgent)?,
            agent: self.clone(),
        })
    }
}

impl AgentForward {
    /// Returns the path of the agent's socket.
    pub(in crate::session) async fn listen(
        self,
        link: &Arc<Link>,
        subject: &SandboxRef,
    ) -> Result<String, Error> {
        let Self { agent, permit } = self;
        permit.check()?;
        agent.context.record(&permit, subject).await?;
        let mut socket = agent.socket.lock().await;
        if let Some((path, task)) = &*socket
            && !task.is_finished()
        {
            return Ok(path.clone());
        }
        // The listener outlives the session, so it is a channel of its own.
        let share = agent.context.targets.take_channel(&permit)?;
        let listening = link.listen(arq_wire::Listener::Agent).await?;
        let Address::Unix { path } = listening.address.clone() else {
            return Err(link.map_error(&unexpected_message()).await);
        };
        let listener = Listener {
            permit,
            listening,
            address: None,
        };
        let stop = agent.context.peer.closed().clone();
        *socket = Some((path.clone(), agent.inbound.spawn(listener, stop, share)));
        Ok(path)
    }
}
