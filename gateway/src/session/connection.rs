//! What all the channels of one connection share.

use std::net::SocketAddr;

use crate::audit::Actor;
use crate::auth::{Action, Identity, Permit, Route};
use crate::model::error::Error;
use crate::sandbox::EphemeralLease;

const PLAIN_SESSION: Action = Action::Session { terminal: false };

/// A connection that has logged in.
pub struct ConnectionContext {
    pub identity: Identity,
    /// The login name as the client gave it, for the audit log.
    pub login: String,
    pub route: Route,
    /// The gateway's end of the socket.
    pub local: SocketAddr,
    /// Its sandbox of an ephemeral profile, which is removed when this is dropped.
    pub ephemeral: EphemeralLease,
}

impl ConnectionContext {
    pub fn new(identity: Identity, login: String, local: SocketAddr) -> Self {
        Self {
            identity,
            route: Route::parse(&login),
            login,
            local,
            ephemeral: EphemeralLease::default(),
        }
    }

    /// Asks for `action` in the sandbox that the login leads to.
    pub fn authorize(&self, action: Action) -> Result<Permit, Error> {
        let identity = &self.identity;
        let sandbox = self.route.sandbox(&identity.config(), identity.user())?;
        identity.authorize(action, sandbox)
    }

    /// Whether a client may send this variable. A control command filters again, by its profile.
    pub fn accepts_variable(&self, name: &str) -> bool {
        if self.route == Route::Control {
            let config = self.identity.config();
            return config
                .profiles
                .values()
                .any(|profile| profile.accepts(name));
        }
        let accepts = |permit: Permit| permit.target().is_ok_and(|to| to.profile.accepts(name));
        self.authorize(PLAIN_SESSION).is_ok_and(accepts)
    }

    /// Whether to grant the request for SFTP. A refusal carries no reason, so a login that can have
    /// no session at all is granted it, and is then told why on stderr.
    pub fn offers_sftp(&self) -> bool {
        self.authorize(Action::Sftp).is_ok() || self.authorize(PLAIN_SESSION).is_err()
    }

    /// Who this is, for the audit log.
    pub fn actor(&self) -> Actor {
        Actor {
            user: self.identity.user().clone(),
            key: self.identity.key().to_owned(),
            address: self.identity.peer(),
        }
    }

    #[cfg(test)]
    pub fn for_test(identity: Identity, login: &str) -> Self {
        Self::new(identity, login.to_owned(), ([127, 0, 0, 1], 2222).into())
    }
}
