//! russh's callbacks, named after the requests of RFC 4252 and RFC 4254. They only route.
//!
//! A callback that waits stops the whole connection, so none waits on the engine. Each channel
//! request is answered here, and a later failure goes out as stderr and an exit status.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;

use russh::keys::Certificate;
use russh::server::{Auth, ChannelOpenHandle, Msg, PublicKeyOffer, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, ChannelOpenFailure, Error, Pty, Sig};
use tracing::Instrument;

use super::Server;
use super::channel::{self, Route, Writer};
use super::inbox::{self, Held};
use super::login::Login;
use super::pacing::Pacing;
use crate::access::{self, Destination};
use crate::failure::Failure;
use crate::names::VariableName;
use crate::session::{Client, Start, Terminal, Wanted, WindowSize};

const MAX_VARIABLES: usize = 128;
const MAX_VARIABLE_BYTES: usize = 64 << 10;
const MAX_TERM: usize = 128;
const SIGNALS: [&str; 13] = [
    "ABRT", "ALRM", "FPE", "HUP", "ILL", "INT", "KILL", "PIPE", "QUIT", "SEGV", "TERM", "USR1",
    "USR2",
];

/// A session channel that has not started its program yet.
struct Setup {
    client: Client,
    writer: Arc<Writer>,
    destination: Result<Destination, Failure>,
    terminal: Option<Terminal>,
    env: BTreeMap<String, String>,
}

pub struct Handler {
    server: Arc<Server>,
    login: Login,
    peer: SocketAddr,
    local: SocketAddr,
    routes: HashMap<ChannelId, Route>,
    setups: HashMap<ChannelId, Setup>,
    held: Held,
    pacing: Pacing,
}

impl Handler {
    pub fn new(server: Arc<Server>, login: Login, peer: SocketAddr, local: SocketAddr) -> Self {
        let (routes, setups, held, pacing) = Default::default();
        Self {
            server,
            login,
            peer,
            local,
            routes,
            setups,
            held,
            pacing,
        }
    }

    /// False if the channel has started a program already.
    fn start(&mut self, id: ChannelId, wanted: Wanted) -> bool {
        let (Some(identity), Some(setup)) =
            (self.login.identity().cloned(), self.setups.remove(&id))
        else {
            return false;
        };
        let Setup {
            client,
            writer,
            destination,
            terminal,
            env,
        } = setup;
        let has_terminal = terminal.is_some();
        let request = match wanted {
            Wanted::Shell => "shell",
            Wanted::Exec(_) => "exec",
            Wanted::Subsystem(_) => "subsystem",
        };
        // Never the command, which may hold a secret.
        tracing::info!(channel = %id, request, terminal = has_terminal, "session started");
        let start = Start {
            wanted,
            terminal,
            env,
            peer: self.peer,
            local: self.local,
        };
        let server = self.server.clone();
        let serving = async move {
            let outcome = async {
                server
                    .sessions
                    .run(&identity.permit, &destination?, start, client)
                    .await
            };
            writer.finish(outcome.await, has_terminal).await;
        };
        self.server.tasks.spawn(serving.in_current_span());
        true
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

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let identity = self.login.identity().ok_or(Error::NotAuthenticated)?;
        self.routes.retain(|_, route| !route.is_closed());
        if self.routes.len() >= self.server.limits.max_channels.get() {
            tracing::warn!(
                limit = "max_channels",
                "channel refused: a limit is reached"
            );
            reply.reject(ChannelOpenFailure::ResourceShortage).await;
            return Ok(());
        }
        let id = channel.id();
        let destination =
            access::destination(&self.server.config.get(), &identity.permit, &identity.login);
        let (route, client, writer) = channel::split(
            channel,
            inbox::inbox(self.held.clone(), self.server.spool.clone()),
        );
        self.routes.insert(id, route);
        self.setups.insert(
            id,
            Setup {
                client,
                writer,
                destination,
                terminal: None,
                env: BTreeMap::new(),
            },
        );
        reply.accept().await;
        Ok(())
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
        let permitted = self
            .login
            .identity()
            .is_some_and(|identity| identity.permit.restrictions().pty);
        let valid = term.len() <= MAX_TERM && !term.contains('\0');
        let setup = self
            .setups
            .get_mut(&id)
            .filter(|setup| permitted && valid && setup.terminal.is_none());
        let granted = setup.is_some();
        if let Some(setup) = setup {
            setup.terminal = Some(Terminal {
                term: term.to_owned(),
                size: window_size(columns, rows, width, height),
                // russh leaves an end marker in the place of each mode that it does not know.
                modes: modes
                    .iter()
                    .filter(|(mode, _)| *mode != Pty::TTY_OP_END)
                    .map(|&(mode, value)| (mode as u8, value))
                    .collect(),
            });
        }
        answer(session, id, granted)
    }

    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        let setup = self.setups.get_mut(&id).filter(|setup| {
            let bytes: usize = setup.env.values().map(String::len).sum();
            name.parse::<VariableName>().is_ok()
                && setup
                    .destination
                    .as_ref()
                    .is_ok_and(|to| to.profile.accepts(name))
                && !value.contains('\0')
                && setup.env.len() < MAX_VARIABLES
                && bytes + value.len() <= MAX_VARIABLE_BYTES
        });
        let granted = setup
            .map(|setup| setup.env.insert(name.to_owned(), value.to_owned()))
            .is_some();
        answer(session, id, granted)
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Error> {
        answer(session, id, self.start(id, Wanted::Shell))
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        command: &[u8],
        session: &mut Session,
    ) -> Result<(), Error> {
        answer(session, id, self.start(id, Wanted::Exec(command.to_vec())))
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        // As with sshd, a forced command runs in the place of a subsystem too.
        let forced = self
            .login
            .identity()
            .is_some_and(|identity| identity.permit.restrictions().command.is_some());
        answer(
            session,
            id,
            forced && name == "sftp" && self.start(id, Wanted::Subsystem(name.to_owned())),
        )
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
            setup
                .terminal
                .iter_mut()
                .for_each(|terminal| terminal.size = size);
        } else if let Some(route) = self.routes.get(&id) {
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
            .identity()
            .is_some_and(|identity| identity.permit.restrictions().command.is_none());
        let route = self
            .routes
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
        if let Some(route) = self.routes.get(&id) {
            self.pacing.deliver(id, &route.feed, data).await;
        }
        Ok(())
    }

    fn adjust_window(&mut self, id: ChannelId, _current: u32) -> u32 {
        self.pacing.next_window(
            id,
            self.routes.get(&id).map_or(0, |route| route.feed.backlog()),
        )
    }

    async fn channel_eof(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        if let Some(route) = self.routes.get(&id) {
            route.feed.end();
        }
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.routes.remove(&id);
        self.setups.remove(&id);
        Ok(())
    }
}
