//! One connection's login (RFC 4252), from the first offered key to a permit.

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate};
use russh::server::Auth;
use serde_json::json;
use tokio::sync::SetOnce;

use super::Server;
use super::admission::PreAuthPermit;
use crate::auth::{AuthError, Keyring, Principal, fingerprint};
use crate::session::ConnectionContext;

pub struct Login {
    server: Arc<Server>,
    peer: SocketAddr,
    pre_auth: Option<PreAuthPermit>,
    succeeded: Arc<SetOnce<Principal>>,
    keyring: Option<Arc<Keyring>>,
    connection: Option<Arc<ConnectionContext>>,
}

impl Login {
    pub fn new(
        server: Arc<Server>,
        peer: SocketAddr,
        pre_auth: PreAuthPermit,
        succeeded: Arc<SetOnce<Principal>>,
    ) -> Self {
        Self {
            server,
            peer,
            pre_auth: Some(pre_auth),
            succeeded,
            keyring: None,
            connection: None,
        }
    }

    pub fn connection(&self) -> Option<&Arc<ConnectionContext>> {
        self.connection.as_ref()
    }

    async fn keyring(&mut self) -> Result<Arc<Keyring>, AuthError> {
        if let Some(keyring) = &self.keyring {
            return Ok(keyring.clone());
        }
        let (server, span) = (self.server.clone(), tracing::Span::current());
        let reading = tokio::task::spawn_blocking(move || {
            span.in_scope(|| server.keys.read(&server.config.get()))
        });
        Ok(self
            .keyring
            .insert(reading.await.map_err(|error| error.to_string())?)
            .clone())
    }

    /// An offer is unproven, so it gives no visitor. russh makes one before every signature.
    pub async fn offered(&mut self, login: &str, key: &KeyData, algorithm: &Algorithm) -> Auth {
        let address = self.peer.ip();
        match self
            .keyring()
            .await
            .and_then(|ring| ring.check_offer(key, algorithm, address, Timestamp::now()))
        {
            Ok(()) => Auth::Accept,
            Err(refusal) => self.refuse(login, key, &refusal),
        }
    }

    pub async fn proved_key(&mut self, login: &str, key: &KeyData) -> Auth {
        let ring = self.keyring().await;
        self.conclude(
            login,
            key,
            ring.and_then(|ring| ring.authenticate_key(key, self.peer.ip(), Timestamp::now())),
        )
    }

    pub async fn proved_certificate(&mut self, login: &str, certificate: &Certificate) -> Auth {
        let ring = self.keyring().await;
        let decision = ring.and_then(|ring| {
            ring.authenticate_certificate(certificate, self.peer.ip(), Timestamp::now())
        });
        self.conclude(login, certificate.public_key(), decision)
    }

    fn conclude(
        &mut self,
        login: &str,
        key: &KeyData,
        decision: Result<Principal, AuthError>,
    ) -> Auth {
        let principal = match decision {
            Ok(principal) => principal,
            Err(refusal) => return self.refuse(login, key, &refusal),
        };
        let login = shortened(login);
        let _ = self.succeeded.set(principal.clone());
        tracing::info!(
            user = &**principal.user(),
            login,
            key = fingerprint(key),
            "logged in"
        );
        let connection =
            self.server
                .sessions
                .new_connection(principal, login, fingerprint(key), self.peer);
        self.server.audit.record_json(
            "login",
            None,
            connection.with(json!({ "login": connection.login })),
        );
        self.connection = Some(Arc::new(connection));
        (self.pre_auth, self.keyring) = (None, None);
        Auth::Accept
    }

    fn refuse(&self, login: &str, key: &KeyData, refusal: &AuthError) -> Auth {
        tracing::info!(
            login = shortened(login),
            key = fingerprint(key),
            reason = refusal.to_string(),
            "key refused"
        );
        self.server.audit.refused_login(json!({ "login": shortened(login), "key": fingerprint(key), "address": self.peer, "reason": refusal.to_string() }));
        Auth::reject()
    }
}

/// Longer than any valid login name, so a cut one is still invalid.
fn shortened(login: &str) -> String {
    login.chars().take(80).collect()
}
