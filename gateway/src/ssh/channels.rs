//! The channels of a connection that has logged in: opens them within their caps, and routes to them.

use std::collections::HashMap;
use std::sync::Arc;

use arq_wire::Address;
use russh::server::{ChannelOpenHandle, Handle, Msg, Session};
use russh::{Channel, ChannelId};
use tokio_util::sync::DropGuard;

use super::channel::{self, ChannelHandle, PendingChannel};
use super::flow::{Backpressure, ConnectionInput, LeakedChannels, Typist};
use super::peer::Client;
use super::server::Server;
use super::session_channel::SessionChannel;
use super::tunnel::{self, Refusal, refuse};
use crate::auth::Action;
use crate::model::error::Error;
use crate::runtime::ShareGuard;
use crate::session::{ConnectionContext, Forwards, Peer, RequestKind, WindowSize};

/// Dropping this tells every channel and forward that its client is gone.
pub struct Channels {
    server: Arc<Server>,
    connection: Arc<ConnectionContext>,
    handle: Handle,
    client: Arc<Client>,
    forwards: Arc<Forwards>,
    open: HashMap<ChannelId, ChannelHandle>,
    /// Those of `open` that are sessions and have no program yet.
    unstarted: HashMap<ChannelId, SessionChannel>,
    input: ConnectionInput,
    backpressure: Backpressure,
    leaked: Arc<LeakedChannels>,
    typist: Arc<Typist>,
    _closing: DropGuard,
}

impl Channels {
    pub fn new(server: Arc<Server>, connection: Arc<ConnectionContext>, session: &Session) -> Self {
        let client = Arc::new(Client::new(
            connection.clone(),
            server.admission.clone(),
            session.handle(),
        ));
        let leaked = Arc::new(LeakedChannels::default());
        leaked.set_client_version(session.remote_sshid());
        Self {
            handle: session.handle(),
            forwards: server
                .services
                .sessions
                .forwards(connection.clone(), client.clone()),
            open: HashMap::new(),
            unstarted: HashMap::new(),
            input: server.input_budgets.connection(connection.identity.user()),
            backpressure: Backpressure::default(),
            leaked,
            typist: server.typists.of(connection.identity.user()),
            _closing: client.closed().clone().drop_guard(),
            client,
            connection,
            server,
        }
    }

    pub async fn open_session(&mut self, channel: Channel<Msg>, reply: ChannelOpenHandle) {
        let share = match self.admit() {
            Ok(share) => share,
            Err(why) => return refuse(reply, Refusal::ResourceShortage, &why).await,
        };
        let id = channel.id();
        let (io, writer) = self
            .register(id)
            .attach(channel, self.handle.clone(), share);
        let user = self.connection.identity.user();
        let charge = self
            .server
            .request_budgets
            .channel(user, &self.connection.route);
        let session = SessionChannel::new(
            self.connection.clone(),
            self.forwards.clone(),
            io,
            writer,
            charge,
        );
        self.unstarted.insert(id, session);
        reply.accept().await;
    }

    pub async fn open_tunnel(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        address: Address,
    ) {
        let share = match self.admit() {
            Ok(share) => share,
            Err(why) => return refuse(reply, Refusal::ResourceShortage, &why).await,
        };
        let (io, writer) = self
            .register(channel.id())
            .attach(channel, self.handle.clone(), share);
        let serving = tunnel::serve(self.forwards.clone(), address, io, writer, reply);
        self.server.tasks.spawn(serving);
    }

    /// Takes on a channel that the gateway opened. Fails if the connection must end instead.
    pub fn confirm(&mut self, id: ChannelId) -> Result<(), Error> {
        self.check_leaked()?;
        self.open.retain(|_, channel| !channel.is_closed());
        let pending = self.register(id);
        self.client.confirm(id, pending);
        Ok(())
    }

    /// `ssh -R`. Returns `address` with the port that was bound.
    pub async fn listen(&mut self, address: Address) -> Option<Address> {
        let listening = match self.take_share() {
            Ok(share) => Box::pin(self.forwards.remote.listen(address, share)).await,
            Err(why) => Err(why),
        };
        listening
            .inspect_err(|why| tracing::info!(cause = why.to_string(), "forward refused"))
            .ok()
    }

    pub async fn cancel_listening(&mut self, address: &Address) -> bool {
        self.forwards.remote.cancel(address).await
    }

    /// A session that can still be given a terminal, variables or the agent.
    pub fn unstarted(&mut self, id: ChannelId) -> Option<&mut SessionChannel> {
        self.unstarted.get_mut(&id)
    }

    /// Gives a session its task. False if it has one already, or cannot have SFTP.
    pub fn start(&mut self, id: ChannelId, kind: RequestKind) -> bool {
        if kind == RequestKind::Sftp && !self.connection.offers_sftp() {
            return false;
        }
        let Some(session) = self.unstarted.remove(&id) else {
            return false;
        };
        if let Some(channel) = self.open.get_mut(&id) {
            channel.has_terminal = session.has_terminal();
        }
        self.server
            .tasks
            .spawn(session.serve(self.server.clone(), kind));
        true
    }

    pub fn resize(&mut self, id: ChannelId, size: WindowSize) {
        if let Some(session) = self.unstarted.get_mut(&id) {
            session.resize(size);
        } else if let Some(channel) = self.open.get(&id) {
            channel.sizes.send_replace(size);
        }
    }

    /// Says whether the signal is on its way to a program.
    pub fn signal(&self, id: ChannelId, name: &'static str) -> bool {
        !self.unstarted.contains_key(&id)
            && self.connection.authorize(Action::Signal).is_ok()
            && self
                .open
                .get(&id)
                .is_some_and(|channel| channel.signals.try_send(name).is_ok())
    }

    pub async fn deliver(&mut self, id: ChannelId, data: &[u8]) {
        if let Some(channel) = self.open.get(&id) {
            if channel.has_terminal {
                self.typist.pressed_a_key();
            }
            self.backpressure.deliver(id, &channel.input, data).await;
        }
    }

    /// The size of the connection's next window refill, after one of this channel.
    pub fn next_window(&mut self, id: ChannelId) -> u32 {
        let backlog = self
            .open
            .get(&id)
            .map_or(0, |channel| channel.input.backlog());
        self.backpressure.next_window(id, backlog)
    }

    pub fn end_input(&self, id: ChannelId) {
        if let Some(channel) = self.open.get(&id) {
            channel.end_input();
        }
    }

    pub fn close(&mut self, id: ChannelId) {
        // As with sshd, what came before a close is whole, with or without an EOF.
        if let Some(channel) = self.open.remove(&id) {
            channel.input.end();
        }
        self.unstarted.remove(&id);
    }

    /// Finds room for one more channel, on the connection and in its user's share.
    fn admit(&mut self) -> Result<ShareGuard, Error> {
        self.open.retain(|_, channel| !channel.is_closed());
        let admitted = if self.open.len() >= self.server.limits.max_channels.get() {
            Err(Error::limit("this connection is at max_channels")
                .with_hint("close some, or open another connection"))
        } else {
            self.check_leaked().and_then(|()| self.take_share())
        };
        admitted.inspect_err(|why| {
            self.server.refused_channels.log(|skipped| {
                let cause = why.to_string();
                tracing::warn!(cause, skipped, "channel refused: a limit is reached");
            });
        })
    }

    fn take_share(&self) -> Result<ShareGuard, Error> {
        let user = self.connection.identity.user();
        self.server
            .admission
            .admit_channel(user, &self.connection.route)
    }

    fn check_leaked(&self) -> Result<(), Error> {
        if self.leaked.count() >= self.server.limits.max_spent_channels.get() {
            return Err(
                Error::limit("this connection is at max_spent_channels").with_hint("connect again")
            );
        }
        Ok(())
    }

    fn register(&mut self, id: ChannelId) -> PendingChannel {
        let (handle, pending) = channel::ends(
            self.input.channel(),
            self.leaked.clone(),
            self.typist.clone(),
        );
        self.open.insert(id, handle);
        pending
    }
}
