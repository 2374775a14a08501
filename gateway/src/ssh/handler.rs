//! russh's callbacks, named after the requests of RFC 4252 and RFC 4254. They only route.
//!
//! A callback that waits stops the whole connection, so none waits on the engine, but for the
//! request to listen, which russh cannot answer later. Each channel
//! request is answered here, and a later failure goes out as stderr and an exit status.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use arq_wire::Address;
use russh::keys::Certificate;
use russh::server::{Auth, ChannelOpenHandle, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelOpenFailure, Disconnect, Error, Pty, Sig};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use super::Server;
use super::backpressure::Backpressure;
use super::channel::{self, ChannelHandle, PendingChannel};
use super::forwards::Forwards;
use super::input::{self, MemoryBudget};
use super::leaked::LeakedChannels;
use super::login::Login;
use super::setup::Setup;
use crate::session::{SessionKind, Terminal, WindowSize};

const SIGNALS: [&str; 13] = [
    "ABRT", "ALRM", "FPE", "HUP", "ILL", "INT", "KILL", "PIPE", "QUIT", "SEGV", "TERM", "USR1",
    "USR2",
];

pub struct Handler {
    server: Arc<Server>,
    login: Login,
    peer: SocketAddr,
    local: SocketAddr,
    channels: HashMap<ChannelId, ChannelHandle>,
    setups: HashMap<ChannelId, Setup>,
    held: MemoryBudget,
    backpressure: Backpressure,
    leaked: Arc<LeakedChannels>,
    /// Set at login.
    forwards: Option<Arc<Forwards>>,
    _closing: Option<DropGuard>,
}

impl Handler {
    pub fn new(server: Arc<Server>, login: Login, peer: SocketAddr, local: SocketAddr) -> Self {
        let (channels, setups, held, backpressure, leaked) = Default::default();
        Self {
            server,
            login,
            peer,
            local,
            channels,
            setups,
            held,
            backpressure,
            leaked,
            forwards: None,
            _closing: None,
        }
    }

    fn forwards(&self) -> Result<&Arc<Forwards>, Error> {
        self.forwards.as_ref().ok_or(Error::NotAuthenticated)
    }

    fn route(&mut self, id: ChannelId) -> PendingChannel {
        let input = input::input(self.held.clone(), self.server.spool.clone());
        let (route, end) = channel::ends(input, self.leaked.clone());
        self.channels.insert(id, route);
        end
    }

    fn at_leak_limit(&self) -> bool {
        self.leaked.count() >= self.server.limits.max_spent_channels.get()
    }

    fn is_full(&mut self) -> bool {
        self.channels.retain(|_, route| !route.is_closed());
        let limit = if self.channels.len() >= self.server.limits.max_channels.get() {
            "max_channels"
        } else if self.at_leak_limit() {
            "max_spent_channels"
        } else {
            return false;
        };
        tracing::warn!(limit, "channel refused: a limit is reached");
        true
    }

    /// False if the channel has started a program already.
    fn start(&mut self, id: ChannelId, wanted: SessionKind) -> bool {
        let (Some(forwards), Some(setup)) = (self.forwards.clone(), self.setups.remove(&id)) else {
            return false;
        };
        let serving = setup.serve(self.server.clone(), forwards, wanted, self.peer, self.local);
        self.server.tasks.spawn(serving.in_current_span());
        true
    }

    async fn open_tunnel(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        address: Option<Address>,
    ) -> Result<(), Error> {
        match address {
            None => reply.reject(ChannelOpenFailure::ConnectFailed).await,
            Some(_) if self.is_full() => reply.reject(ChannelOpenFailure::ResourceShortage).await,
            Some(address) => {
                let end = self.route(channel.id());
                self.server.tasks.spawn(
                    self.forwards()?
                        .clone()
                        .connect(address, channel, end, reply)
                        .in_current_span(),
                );
            }
        }
        Ok(())
    }
}

fn tcp(host: &str, port: u32) -> Option<Address> {
    Some(Address::Tcp {
        host: host.to_owned(),
        port: port.try_into().ok()?,
    })
}

fn unix(path: &str) -> Address {
    Address::Unix {
        path: path.to_owned(),
    }
}

fn answer(session: &mut Session, channel: ChannelId, granted: bool) -> Result<(), Error> {
    if granted {
        session.channel_success(channel)
    } else {
        session.channel_failure(channel)
    }
}

fn window_size(columns: u32, rows: u32, width: u32, height: u32) -> WindowSize {
    let [columns, rows, width, height] =
        [columns, rows, width, height].map(|n| u16::try_from(n).unwrap_or(u16::MAX));
    WindowSize {
        columns,
        rows,
        width,
        height,
    }
}

impl russh::server::Handler for Handler {
    type Error = Error;

    async fn auth_publickey_offered(
        &mut self,
        login: &str,
        offer: PublicKeyOffer<'_>,
    ) -> Result<Auth, Error> {
        Ok(self
            .login
            .offered(login, offer.public_key.key_data(), offer.algorithm)
            .await)
    }

    async fn auth_publickey(
        &mut self,
        login: &str,
        key: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Error> {
        Ok(self
            .login
            .proved_key(login, key.public_key.key_data())
            .await)
    }

    async fn auth_openssh_certificate(
        &mut self,
        login: &str,
        certificate: &Certificate,
    ) -> Result<Auth, Error> {
        Ok(self.login.proved_certificate(login, certificate).await)
    }

    async fn auth_succeeded(&mut self, session: &mut Session) -> Result<(), Error> {
        let connection = self.login.connection().ok_or(Error::NotAuthenticated)?;
        self.leaked.set_client_version(session.remote_sshid());
        let closed = CancellationToken::new();
        self.forwards = Some(Forwards::new(
            self.server.clone(),
            connection.clone(),
            session.handle(),
            closed.clone(),
        ));
        self._closing = Some(closed.drop_guard());
        Ok(())
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        session: &mut Session,
    ) -> Result<(), Error> {
        let connection = self
            .login
            .connection()
            .ok_or(Error::NotAuthenticated)?
            .clone();
        if self.is_full() {
            reply.reject(ChannelOpenFailure::ResourceShortage).await;
            return Ok(());
        }
        let id = channel.id();
        let (client, writer) = self.route(id).attach(channel, session.handle());
        self.setups.insert(
            id,
            Setup::new(&self.server.config.get(), connection, client, writer),
        );
        reply.accept().await;
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.open_tunnel(channel, reply, tcp(host, port)).await
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.open_tunnel(channel, reply, Some(unix(path))).await
    }

    async fn channel_open_confirmation(
        &mut self,
        id: ChannelId,
        _: u32,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        // The client is not asking, so it cannot be refused. A supervised tunnel starts again.
        if self.at_leak_limit() {
            let why = "arq: this connection is at max_spent_channels; connect again";
            return session.disconnect(Disconnect::ByApplication, why, "");
        }
        self.channels.retain(|_, route| !route.is_closed());
        let end = self.route(id);
        self.forwards()?.confirmed(id, end);
        Ok(())
    }

    async fn tcpip_forward(
        &mut self,
        host: &str,
        port: &mut u32,
        _: &mut Session,
    ) -> Result<bool, Error> {
        let Some(address) = tcp(host, *port) else {
            return Ok(false);
        };
        let Some(Address::Tcp { port: bound, .. }) = self.forwards()?.listen(address).await else {
            return Ok(false);
        };
        *port = bound.into();
        Ok(true)
    }

    async fn cancel_tcpip_forward(
        &mut self,
        host: &str,
        port: u32,
        _: &mut Session,
    ) -> Result<bool, Error> {
        let Some(address) = tcp(host, port) else {
            return Ok(false);
        };
        Ok(self.forwards()?.cancel(&address).await)
    }

    async fn streamlocal_forward(&mut self, path: &str, _: &mut Session) -> Result<bool, Error> {
        Ok(self.forwards()?.listen(unix(path)).await.is_some())
    }

    async fn cancel_streamlocal_forward(
        &mut self,
        path: &str,
        _: &mut Session,
    ) -> Result<bool, Error> {
        Ok(self.forwards()?.cancel(&unix(path)).await)
    }

    async fn agent_request(&mut self, id: ChannelId, _: &mut Session) -> Result<bool, Error> {
        Ok(self.setups.get_mut(&id).is_some_and(Setup::forward_agent))
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        term: &str,
        columns: u32,
        rows: u32,
        width: u32,
        height: u32,
        modes: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        // russh leaves an end marker in the place of each mode that it does not know.
        let modes = modes
            .iter()
            .filter(|(mode, _)| *mode != Pty::TTY_OP_END)
            .map(|&(mode, value)| (mode as u8, value));
        let terminal = Terminal {
            term: term.to_owned(),
            size: window_size(columns, rows, width, height),
            modes: modes.collect(),
        };
        answer(
            session,
            id,
            self.setups
                .get_mut(&id)
                .is_some_and(|setup| setup.set_terminal(terminal)),
        )
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        answer(
            session,
            id,
            self.setups
                .get_mut(&id)
                .is_some_and(|setup| setup.set_variable(name, value)),
        )
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Error> {
        answer(session, id, self.start(id, SessionKind::Shell))
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Error> {
        answer(
            session,
            id,
            self.start(id, SessionKind::Exec(command.to_vec())),
        )
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        let offered = name == "sftp" && self.setups.get(&id).is_some_and(Setup::offers_sftp);
        answer(session, id, offered && self.start(id, SessionKind::Sftp))
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        answer(session, id, false)
    }

    async fn window_change_request(
        &mut self,
        id: ChannelId,
        columns: u32,
        rows: u32,
        width: u32,
        height: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        let size = window_size(columns, rows, width, height);
        if let Some(setup) = self.setups.get_mut(&id) {
            setup.resize(size);
        } else if let Some(route) = self.channels.get(&id) {
            route.sizes.send_replace(size);
        }
        answer(session, id, true)
    }

    async fn signal(
        &mut self,
        id: ChannelId,
        signal: Sig,
        session: &mut Session,
    ) -> Result<(), Error> {
        let name = match signal {
            Sig::Custom(name) => name,
            known => format!("{known:?}"),
        };
        // As with sshd, a forced command takes no signals.
        let free = self
            .login
            .connection()
            .is_some_and(|connection| connection.principal.restrictions().command.is_none());
        let route = self
            .channels
            .get(&id)
            .filter(|_| free && !self.setups.contains_key(&id));
        let known = SIGNALS.into_iter().find(|known| *known == name);
        answer(
            session,
            id,
            route
                .zip(known)
                .is_some_and(|(route, name)| route.signals.try_send(name).is_ok()),
        )
    }

    async fn data(&mut self, id: ChannelId, data: &[u8], _: &mut Session) -> Result<(), Error> {
        if let Some(route) = self.channels.get(&id) {
            self.backpressure.deliver(id, &route.feed, data).await;
        }
        Ok(())
    }

    fn adjust_window(&mut self, id: ChannelId, _current: u32) -> u32 {
        self.backpressure.next_window(
            id,
            self.channels
                .get(&id)
                .map_or(0, |route| route.feed.backlog()),
        )
    }

    async fn channel_eof(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        if let Some(route) = self.channels.get(&id) {
            route.end_input();
        }
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        // As with sshd, what came before a close is whole, with or without an EOF.
        if let Some(route) = self.channels.remove(&id) {
            route.feed.end();
        }
        self.setups.remove(&id);
        Ok(())
    }
}
