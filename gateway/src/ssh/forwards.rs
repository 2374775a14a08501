//! One connection's forwarded ports, sockets and agent (RFC 4254 section 7).
//!
//! Every address is the container's, but for the preview listener. A channel to the client is opened only for a connection that
//! is announced on a listener's own stream, so a guest cannot reach a forward that nobody asked for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::{Address, Listener, Request};
use russh::server::{ChannelOpenHandle, Handle, Msg};
use russh::{Channel, ChannelId, ChannelOpenFailure, Disconnect};
use serde_json::json;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Server;
use super::channel::PendingChannel;
use crate::auth::{self, ControlPrincipal, Target};
use crate::config::Transport;
use crate::guest::{Incoming, Link, Listening};
use crate::model::error::{Error, failure};
use crate::sandbox::SessionGuard;
use crate::session::ConnectionContext;
use crate::session::{self, ChannelIo};
use parking_lot::Mutex;

const MAX_LISTENERS: usize = 100;
/// Channels that the container has open to one client. Further callers wait.
const MAX_INBOUND: usize = 256;
/// Time for the connection's sessions to report the same loss.
const DISCONNECT_GRACE: Duration = Duration::from_secs(2);
const PROHIBITED: u32 = 1;
const CONNECT_FAILED: u32 = 2;

type AcceptTask = JoinHandle<Option<()>>;

pub struct Forwards {
    server: Arc<Server>,
    connection: Arc<ConnectionContext>,
    handle: Handle,
    /// Cancelled when the connection ends.
    closed: CancellationToken,
    listeners: Mutex<HashMap<Address, (CancellationToken, AcceptTask)>>,
    agent: tokio::sync::Mutex<Option<(Address, AcceptTask)>>,
    inbound: Arc<Semaphore>,
    /// The handler routes a channel of ours from its confirmation on, before its task hears of it.
    confirmed: Mutex<HashMap<ChannelId, PendingChannel>>,
    confirmation: Notify,
}

async fn refuse(client: &ChannelIo, reply: ChannelOpenHandle, code: u32, why: &Error) {
    tracing::info!(cause = why.to_string(), "forward refused");
    client.closed.cancel();
    reply
        .reject(ChannelOpenFailure::Other {
            code,
            reason: format!("arq: {why}"),
        })
        .await;
}

impl Forwards {
    pub fn new(
        server: Arc<Server>,
        connection: Arc<ConnectionContext>,
        handle: Handle,
        closed: CancellationToken,
    ) -> Arc<Self> {
        let inbound = Arc::new(Semaphore::new(
            MAX_INBOUND.min(server.limits.max_channels.get()),
        ));
        let (listeners, agent, confirmed, confirmation) = Default::default();
        Arc::new(Self {
            server,
            connection,
            handle,
            closed,
            listeners,
            agent,
            inbound,
            confirmed,
            confirmation,
        })
    }

    fn destination(
        &self,
        kind: &str,
        address: &Address,
        key_allows: bool,
    ) -> Result<Target, Error> {
        self.permitted(key_allows).inspect_err(|why| {
            let fields = json!({ "kind": kind, "to": address.to_string(), "allowed": false, "login": self.connection.login, "reason": why.to_string() });
            self.server.audit.record_json("forward", None, self.connection.with(fields));
        })
    }

    fn permitted(&self, key_allows: bool) -> Result<Target, Error> {
        let to = auth::destination(
            &self.server.config.get(),
            &self.connection.principal,
            &self.connection.login,
        )?;
        if !key_allows {
            Err(failure!(
                "your key or certificate does not allow this forward"
            ))
        } else if !to.profile.forwarding || to.profile.transport == Transport::Direct {
            Err(failure!(
                "the profile {} does not allow forwarding",
                to.name.profile
            ))
        } else {
            Ok(to)
        }
    }

    /// Serves a channel that the client opens to `address`: `ssh -L`, `-D` and `-W`.
    pub async fn connect(
        self: Arc<Self>,
        address: Address,
        channel: Channel<Msg>,
        end: PendingChannel,
        reply: ChannelOpenHandle,
    ) {
        let (client, writer) = end.attach(channel, self.handle.clone());
        if auth::is_control(&self.connection.login) {
            return match self.to_previews(&address).await {
                Ok(socket) => {
                    reply.accept().await;
                    session::relay_socket(client, socket).await;
                    writer.close().await;
                }
                Err(why) => refuse(&client, reply, PROHIBITED, &why).await,
            };
        }
        let opening = async {
            let to = self
                .destination(
                    "local",
                    &address,
                    self.connection.principal.restrictions().may_open(&address),
                )
                .map_err(|why| (PROHIBITED, why))?;
            let (link, hold) = self
                .server
                .sessions
                .link(&self.connection, &to, "local", &address)
                .await
                .map_err(|why| (CONNECT_FAILED, why))?;
            let asked = link
                .request(&Request::Connect(address.clone()))
                .await
                .map_err(Error::from);
            asked.map(|stream| (stream, hold)).map_err(|why| {
                (
                    CONNECT_FAILED,
                    failure!("cannot connect to {address} in {}: {why}", link.host()),
                )
            })
        };
        match self.closed.run_until_cancelled(opening).await {
            None => {}
            Some(Ok((stream, hold))) => {
                reply.accept().await;
                session::relay(client, stream).await;
                drop(hold);
                writer.close().await;
            }
            Some(Err((code, why))) => refuse(&client, reply, code, &why).await,
        }
    }

    /// The one address on the gateway's side that a client can reach.
    async fn to_previews(&self, address: &Address) -> Result<crate::egress::PreviewStream, Error> {
        let caller = ControlPrincipal::new(self.server.config.get(), &self.connection.principal)?;
        if !self.connection.principal.restrictions().may_open(address) {
            return Err(failure!(
                "your key or certificate does not allow this forward"
            ));
        }
        self.server
            .control
            .egress
            .connect_to_previews(caller.name(), address)
            .await
    }

    /// `ssh -R`. Returns `address` with the port that was bound.
    pub async fn listen(self: &Arc<Self>, address: Address) -> Option<Address> {
        let listening = self.start_listening(address).await;
        listening
            .inspect_err(|why| tracing::info!(cause = why.to_string(), "forward refused"))
            .ok()
    }

    async fn start_listening(self: &Arc<Self>, mut address: Address) -> Result<Address, Error> {
        let to = self.destination(
            "remote",
            &address,
            self.connection
                .principal
                .restrictions()
                .may_listen(&address),
        )?;
        self.listeners
            .lock()
            .retain(|_, (_, task)| !task.is_finished());
        if self.listeners.lock().len() >= MAX_LISTENERS {
            return Err(failure!(
                "the connection has {MAX_LISTENERS} remote forwards already"
            ));
        }
        let listener = match &address {
            Address::Tcp { port, .. } => Listener::Loopback { port: *port },
            Address::Unix { path } => Listener::Unix { path: path.clone() },
        };
        let (link, hold) = self
            .server
            .sessions
            .link(&self.connection, &to, "remote", &address)
            .await?;
        let listening = link.listen(listener).await?;
        // The guest chooses a port only if the client left that to it.
        if let (
            Address::Tcp {
                port: asked @ 0, ..
            },
            Address::Tcp { port: bound, .. },
        ) = (&mut address, &listening.address)
        {
            *asked = *bound;
        }
        let stop = self.closed.child_token();
        let task = self.accept_loop(listening, Some(address.clone()), stop.clone(), hold);
        if let Some((replaced, _)) = self.listeners.lock().insert(address.clone(), (stop, task)) {
            replaced.cancel();
        }
        Ok(address)
    }

    /// Connections that are open already go on.
    pub async fn cancel(&self, address: &Address) -> bool {
        let Some((stop, task)) = self.listeners.lock().remove(address) else {
            return false;
        };
        stop.cancel();
        task.await.is_ok()
    }

    /// `ssh -A`. As with sshd, one socket serves the whole connection.
    pub async fn agent(self: Arc<Self>, link: Arc<Link>) -> Option<Address> {
        let mut agent = self.agent.lock().await;
        if agent.as_ref().is_none_or(|(_, task)| task.is_finished()) {
            let listening = link.listen(Listener::Agent).await.map_err(Error::from);
            let listening = listening
                .inspect_err(|why| tracing::warn!(cause = why.to_string(), "agent not forwarded"))
                .ok()?;
            *agent = Some((
                listening.address.clone(),
                self.accept_loop(listening, None, self.closed.clone(), None),
            ));
        }
        agent.as_ref().map(|(address, _)| address.clone())
    }

    /// `forward` is the address as the client knows it, or `None` for its agent.
    fn accept_loop(
        self: &Arc<Self>,
        mut listening: Listening,
        forward: Option<Address>,
        stop: CancellationToken,
        hold: Option<SessionGuard>,
    ) -> AcceptTask {
        let this = self.clone();
        let accepting_task = async move {
            let accepting = async {
                while let Some(incoming) = listening.next().await
                    && let Ok(permit) = this.inbound.clone().acquire_owned().await
                {
                    let forwarding = this.clone().forward(incoming, forward.clone());
                    this.server
                        .tasks
                        .spawn(async move { (forwarding.await, drop(permit)) }.in_current_span());
                }
            };
            let lost = stop.run_until_cancelled(accepting).await.is_some();
            drop(hold);
            listening.close().await;
            if let (true, Some(address)) = (lost, forward) {
                this.closed.run_until_cancelled(this.give_up(address)).await;
            }
        };
        self.server.tasks.spawn(accepting_task.in_current_span())
    }

    /// SSH cannot say that a forward has ended. A disconnect lets a supervised tunnel start again.
    async fn give_up(&self, address: Address) {
        let why = failure!("the remote forward from {address} ended with its guest; connect again");
        tracing::warn!(cause = why.to_string(), "forward lost");
        tokio::time::sleep(DISCONNECT_GRACE).await;
        let _ = self
            .handle
            .disconnect(
                Disconnect::ByApplication,
                format!("arq: {why}"),
                String::new(),
            )
            .await;
    }

    async fn forward(self: Arc<Self>, incoming: Incoming, forward: Option<Address>) -> Option<()> {
        let opening = async {
            let from = incoming.port.into();
            let stream = incoming.accept().await.ok()?;
            let channel = match forward {
                Some(Address::Tcp { host, port }) => {
                    self.handle
                        .channel_open_forwarded_tcpip(host, port.into(), "127.0.0.1", from)
                        .await
                }
                Some(Address::Unix { path }) => {
                    self.handle.channel_open_forwarded_streamlocal(path).await
                }
                None => self.handle.channel_open_agent().await,
            };
            let channel = channel.ok()?;
            Some((
                self.end_of(channel.id())
                    .await
                    .attach(channel, self.handle.clone()),
                stream,
            ))
        };
        let ((client, writer), stream) = self.closed.run_until_cancelled(opening).await??;
        session::relay(client, stream).await;
        writer.close().await;
        Some(())
    }

    pub fn confirmed(&self, id: ChannelId, end: PendingChannel) {
        self.confirmed.lock().insert(id, end);
        self.confirmation.notify_waiters();
    }

    async fn end_of(&self, id: ChannelId) -> PendingChannel {
        loop {
            let confirmation = self.confirmation.notified();
            if let Some(end) = self.confirmed.lock().remove(&id) {
                return end;
            }
            confirmation.await;
        }
    }
}
