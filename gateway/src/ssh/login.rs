//! One connection's login (RFC 4252), from the first offered key to an identity.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate};
use russh::server::Auth;
use tokio::sync::SetOnce;

use super::admission::{ConnectionPermit, PreAuthPermit, Role};
use super::server::Server;
use crate::audit::Event;
use crate::auth::{AuthError, Identity, Keyring, Principal, fingerprint};
use crate::model::error::Error;
use crate::session::ConnectionContext;

/// Longer than any valid login name, so a cut one is still invalid.
const MAX_LOGIN: usize = 80;

/// Set once a key has been proved: who has logged in, or why there is no room for them.
pub type Verdict = SetOnce<Result<Identity, Error>>;

/// The answer to a good key for which there is no room. russh cannot disconnect from inside a login,
/// and after a plain refusal OpenSSH says "Permission denied" and leaves. After a partial success it
/// goes on, and so reads the disconnect that gives the reason.
const NO_ROOM: Auth = Auth::Reject {
    proceed_with_methods: None,
    partial_success: true,
};

pub struct Login {
    server: Arc<Server>,
    peer: SocketAddr,
    local: SocketAddr,
    verdict: Arc<Verdict>,
    state: State,
}

enum State {
    Pending {
        /// Read once, however many keys the client tries.
        keyring: Option<Arc<Keyring>>,
        _permit: PreAuthPermit,
    },
    LoggedIn {
        connection: Arc<ConnectionContext>,
        _permit: ConnectionPermit,
    },
}

impl Login {
    pub fn new(
        server: Arc<Server>,
        peer: SocketAddr,
        local: SocketAddr,
        permit: PreAuthPermit,
        verdict: Arc<Verdict>,
    ) -> Self {
        let state = State::Pending {
            keyring: None,
            _permit: permit,
        };
        Self {
            server,
            peer,
            local,
            verdict,
            state,
        }
    }

    /// `None` until it has succeeded.
    pub fn connection(&self) -> Option<&Arc<ConnectionContext>> {
        match &self.state {
            State::Pending { .. } => None,
            State::LoggedIn { connection, .. } => Some(connection),
        }
    }

    /// Says whether a key is worth a signature. An offer proves nothing, so it logs nobody in.
    pub async fn offered(&mut self, login: &str, key: &KeyData, algorithm: &Algorithm) -> Auth {
        let keyring = self.keyring().await;
        match keyring
            .and_then(|ring| ring.check_offer(key, algorithm, self.peer.ip(), Timestamp::now()))
        {
            Ok(()) => Auth::Accept,
            Err(why) => {
                self.record_refusal(login, key, &why);
                Auth::reject()
            }
        }
    }

    pub async fn proved_key(&mut self, login: &str, key: &KeyData) -> Auth {
        let keyring = self.keyring().await;
        let principal =
            keyring.and_then(|ring| ring.authenticate_key(key, self.peer.ip(), Timestamp::now()));
        self.conclude(login, key, principal).await
    }

    pub async fn proved_certificate(&mut self, login: &str, certificate: &Certificate) -> Auth {
        let keyring = self.keyring().await;
        let principal = keyring.and_then(|ring| {
            ring.authenticate_certificate(certificate, self.peer.ip(), Timestamp::now())
        });
        self.conclude(login, certificate.public_key(), principal)
            .await
    }

    async fn keyring(&mut self) -> Result<Arc<Keyring>, AuthError> {
        let State::Pending { keyring, .. } = &mut self.state else {
            return Err("the connection has logged in already".into());
        };
        if let Some(keyring) = keyring {
            return Ok(keyring.clone());
        }
        let read = self.server.services.keys.read().await;
        Ok(keyring
            .insert(read.map_err(|error| error.to_string())?)
            .clone())
    }

    async fn conclude(
        &mut self,
        login: &str,
        key: &KeyData,
        principal: Result<Principal, AuthError>,
    ) -> Auth {
        if self.verdict.initialized() {
            return NO_ROOM;
        }
        let identity = match principal {
            Ok(principal) => Identity::new(principal, self.peer, self.server.config.clone()),
            Err(why) => {
                self.record_refusal(login, key, &why);
                return Auth::reject();
            }
        };
        let connection = ConnectionContext::new(identity.clone(), shortened(login), self.local);
        let role = if identity.is_admin() {
            Role::Admin
        } else {
            Role::User
        };
        let permit =
            match self
                .server
                .admission
                .admit_connection(identity.user(), role, &connection.route)
            {
                Ok(permit) => permit,
                Err(why) => {
                    self.record_refusal(login, key, &why);
                    let _ = self.verdict.set(Err(why));
                    return NO_ROOM;
                }
            };
        tracing::info!(
            user = &**identity.user(),
            login = connection.login,
            key = identity.key(),
            "logged in"
        );
        let event = Event::Login {
            actor: connection.actor(),
            login: connection.login.clone(),
        };
        self.state = State::LoggedIn {
            connection: Arc::new(connection),
            _permit: permit,
        };
        let _ = self.verdict.set(Ok(identity));
        self.server.services.audit.record(None, event).await;
        Auth::Accept
    }

    fn record_refusal(&self, login: &str, key: &KeyData, why: &dyn Display) {
        let login = shortened(login);
        let key = fingerprint(key);
        let reason = why.to_string();
        self.server
            .refused_keys
            .log(|skipped| tracing::info!(login, key, reason, skipped, "key refused"));
        let event = Event::LoginRefused {
            login,
            key,
            address: self.peer,
            reason,
        };
        self.server.services.audit.record_detached(None, event);
    }
}

fn shortened(login: &str) -> String {
    login.chars().take(MAX_LOGIN).collect()
}
