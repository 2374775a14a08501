//! russh's callbacks, named after the requests of RFC 4252 and RFC 4254. They only route.
//!
//! A callback that waits stops the whole connection, so none waits on the engine, but for the
//! request to listen, which russh cannot answer later. Each channel request is answered here, and a
//! later failure goes out as stderr and an exit status.

use std::sync::Arc;

use arq_wire::Address;
use russh::keys::Certificate;
use russh::server::{Auth, ChannelOpenHandle, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelOpenFailure, Disconnect, Error, Pty, Sig};

use super::channels::Channels;
use super::decode;
use super::flow::WINDOW;
use super::login::Login;
use super::server::Server;
use super::session_channel::SessionChannel;
use crate::session::{RequestKind, Terminal};

pub struct Handler {
    server: Arc<Server>,
    login: Login,
    /// Set at login.
    channels: Option<Channels>,
}

impl Handler {
    pub fn new(server: Arc<Server>, login: Login) -> Self {
        Self {
            server,
            login,
            channels: None,
        }
    }

    fn channels(&mut self) -> Result<&mut Channels, Error> {
        self.channels.as_mut().ok_or(Error::NotAuthenticated)
    }
}

fn answer(session: &mut Session, channel: ChannelId, granted: bool) -> Result<(), Error> {
    if granted {
        session.channel_success(channel)
    } else {
        session.channel_failure(channel)
    }
}

impl russh::server::Handler for Handler {
    type Error = Error;

    async fn auth_publickey_offered(
        &mut self,
        login: &str,
        offer: PublicKeyOffer<'_>,
    ) -> Result<Auth, Error> {
        let key = offer.public_key.key_data();
        Ok(self.login.offered(login, key, offer.algorithm).await)
    }

    async fn auth_publickey(
        &mut self,
        login: &str,
        key: VerifiedPublicKey<'_>,
    ) -> Result<Auth, Error> {
        let key = key.public_key.key_data();
        Ok(self.login.proved_key(login, key).await)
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
        self.channels = Some(Channels::new(
            self.server.clone(),
            connection.clone(),
            session,
        ));
        Ok(())
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.channels()?.open_session(channel, reply).await;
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
        match decode::tcp(host, port) {
            Some(address) => self.channels()?.open_tunnel(channel, reply, address).await,
            None => reply.reject(ChannelOpenFailure::ConnectFailed).await,
        }
        Ok(())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let address = decode::unix(path);
        self.channels()?.open_tunnel(channel, reply, address).await;
        Ok(())
    }

    async fn channel_open_confirmation(
        &mut self,
        id: ChannelId,
        _: u32,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        // The client is not asking, so it cannot be refused. A supervised tunnel starts again.
        match self.channels()?.confirm(id) {
            Ok(()) => Ok(()),
            Err(why) => session.disconnect(Disconnect::ByApplication, &format!("arq: {why}"), ""),
        }
    }

    async fn tcpip_forward(
        &mut self,
        host: &str,
        port: &mut u32,
        _: &mut Session,
    ) -> Result<bool, Error> {
        let Some(address) = decode::tcp(host, *port) else {
            return Ok(false);
        };
        let Some(Address::Tcp { port: bound, .. }) = self.channels()?.listen(address).await else {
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
        let Some(address) = decode::tcp(host, port) else {
            return Ok(false);
        };
        Ok(self.channels()?.cancel_listening(&address).await)
    }

    async fn streamlocal_forward(&mut self, path: &str, _: &mut Session) -> Result<bool, Error> {
        Ok(self.channels()?.listen(decode::unix(path)).await.is_some())
    }

    async fn cancel_streamlocal_forward(
        &mut self,
        path: &str,
        _: &mut Session,
    ) -> Result<bool, Error> {
        Ok(self.channels()?.cancel_listening(&decode::unix(path)).await)
    }

    async fn agent_request(&mut self, id: ChannelId, _: &mut Session) -> Result<bool, Error> {
        let channel = self.channels()?.unstarted(id);
        Ok(channel.is_some_and(SessionChannel::forward_agent))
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
        let terminal = Terminal {
            term: term.to_owned(),
            size: decode::window_size(columns, rows, width, height),
            modes: decode::terminal_modes(modes),
        };
        let channel = self.channels()?.unstarted(id);
        let granted = channel.is_some_and(|channel| channel.set_terminal(terminal));
        answer(session, id, granted)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        let channel = self.channels()?.unstarted(id);
        let granted = channel.is_some_and(|channel| channel.set_variable(name, value));
        answer(session, id, granted)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Error> {
        answer(session, id, self.channels()?.start(id, RequestKind::Shell))
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Error> {
        let kind = RequestKind::Exec(command.to_vec());
        answer(session, id, self.channels()?.start(id, kind))
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        let granted = name == "sftp" && self.channels()?.start(id, RequestKind::Sftp);
        answer(session, id, granted)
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
        session.channel_failure(id)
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
        let size = decode::window_size(columns, rows, width, height);
        self.channels()?.resize(id, size);
        session.channel_success(id)
    }

    async fn signal(
        &mut self,
        id: ChannelId,
        signal: Sig,
        session: &mut Session,
    ) -> Result<(), Error> {
        let channels = self.channels()?;
        let granted = decode::signal(signal).is_some_and(|name| channels.signal(id, name));
        answer(session, id, granted)
    }

    async fn data(&mut self, id: ChannelId, data: &[u8], _: &mut Session) -> Result<(), Error> {
        self.channels()?.deliver(id, data).await;
        Ok(())
    }

    fn adjust_window(&mut self, id: ChannelId, _current: u32) -> u32 {
        self.channels()
            .map_or(WINDOW, |channels| channels.next_window(id))
    }

    async fn channel_eof(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.channels()?.end_input(id);
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.channels()?.close(id);
        Ok(())
    }
}
