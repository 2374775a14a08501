//! A connection's rights over time: asks the policy for a permit, and again whenever the keys or
//! the config change.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use super::action::{Action, Resource};
use super::keyring::Keyring;
use super::policy::{Decision, authorize};
use super::principal::{Principal, fingerprint};
use super::route::Target;
use crate::config::{Config, LiveConfig, Profile};
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{ProfileName, UserName};

/// Who is at the other end of a connection.
#[derive(Clone)]
pub struct Identity(Arc<Shared>);

struct Shared {
    user: UserName,
    key: String,
    peer: SocketAddr,
    config: LiveConfig,
    /// With the key's options as they are now. `None` once the login has been withdrawn.
    principal: watch::Sender<Option<Principal>>,
}

impl Identity {
    pub fn new(principal: Principal, peer: SocketAddr, config: LiveConfig) -> Self {
        Self(Arc::new(Shared {
            user: principal.user.clone(),
            key: fingerprint(principal.key()),
            peer,
            config,
            principal: watch::Sender::new(Some(principal)),
        }))
    }

    pub fn user(&self) -> &UserName {
        &self.0.user
    }

    /// The fingerprint of the key that they logged in with.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    pub fn peer(&self) -> SocketAddr {
        self.0.peer
    }

    pub fn is_admin(&self) -> bool {
        let config = self.config();
        config.users.get(self.user()).is_some_and(|user| user.admin)
    }

    /// The options that give another key no more than this login has.
    pub fn limits(&self, keyring: &Keyring) -> Result<String, Error> {
        let principal = self.0.principal.borrow();
        let limits = principal.as_ref().and_then(|it| keyring.limits_of(it));
        limits.ok_or_else(withdrawn)
    }

    /// The config in force.
    pub fn config(&self) -> Arc<Config> {
        self.0.config.get()
    }

    /// Asks the policy, under the keys and the config of this moment.
    pub fn authorize(&self, action: Action, resource: Resource) -> Result<Permit, Error> {
        Ok(Permit {
            decision: self.decide(&action, &resource)?,
            identity: self.clone(),
            action,
            resource,
        })
    }

    fn decide(&self, action: &Action, resource: &Resource) -> Result<Decision, Error> {
        let config = self.config();
        match &*self.0.principal.borrow() {
            Some(principal) if config.users.contains_key(self.user()) => {
                authorize(&config, principal, action, resource)
            }
            _ => Err(withdrawn()),
        }
    }

    /// Keeps the key's options up to date, and returns once the key or its user is gone. The
    /// connection runs this for as long as it lasts. It reads no file, and sleeps between changes.
    pub async fn follow(&self, mut keyrings: watch::Receiver<Arc<Keyring>>) -> Error {
        let mut configs = self.0.config.subscribe();
        loop {
            let keyring = keyrings.borrow_and_update().clone();
            let is_user = configs.borrow_and_update().users.contains_key(self.user());
            let before = self.0.principal.borrow().clone();
            let now = before
                .filter(|_| is_user)
                .and_then(|principal| keyring.refresh(principal));
            let is_withdrawn = now.is_none();
            self.0.principal.send_replace(now);
            if is_withdrawn {
                return withdrawn();
            }
            tokio::select! {
                Ok(()) = keyrings.changed() => {}
                // `self` holds the sender, so this cannot fail.
                _ = configs.changed() => {}
            }
        }
    }
}

fn withdrawn() -> Error {
    Error::denied("your key or user has been removed from this gateway")
        .with_hint("ask its operator")
}

/// Proof that one action on one resource was allowed. Only [`Identity::authorize`] makes one.
#[derive(Clone)]
pub struct Permit {
    identity: Identity,
    action: Action,
    resource: Resource,
    decision: Decision,
}

impl Permit {
    /// Who asked, which for an admin need not be the resource's owner.
    pub fn user(&self) -> &UserName {
        self.identity.user()
    }

    /// The config that it was given under.
    pub fn config(&self) -> &Arc<Config> {
        self.decision.config()
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The profiles that its user may use.
    pub fn profiles(&self) -> impl Iterator<Item = (&ProfileName, &Profile)> {
        let user = self.config().users.get(self.user());
        let profiles = self.config().profiles.iter();
        profiles.filter(move |(name, _)| user.is_some_and(|user| user.may_use(name)))
    }

    /// Where it leads. Fails for an action that neither enters nor makes a sandbox.
    pub fn target(&self) -> Result<&Target, Error> {
        self.decision.target().ok_or_else(wrong_permit)
    }

    /// Fails unless it is a permit for `action`.
    pub fn require(&self, action: &Action) -> Result<(), Error> {
        if self.action == *action {
            Ok(())
        } else {
            Err(wrong_permit())
        }
    }

    /// What the key must run in the place of what its client asks for.
    pub fn forced_command(&self) -> Option<&str> {
        self.decision.forced_command()
    }

    /// Asks again, and fails if the right has been taken away.
    pub fn check(&self) -> Result<(), Error> {
        let why = match self.identity.decide(&self.action, &self.resource) {
            Ok(now) if self.escapes(now.forced_command()) => {
                Error::denied("your key has a new forced command").with_hint("connect again")
            }
            Ok(_) => return Ok(()),
            Err(why) if why.kind() == ErrorKind::Invalid => return Ok(()),
            // To a new request it reads as missing, but this user has seen that it is there.
            Err(why) if why.kind() == ErrorKind::NotFound => {
                Error::denied("you may no longer use that sandbox")
            }
            Err(why) => why,
        };
        Err(Error::denied(format!(
            "your access has been taken away: {why}"
        )))
    }

    /// Whether this permit's program is not the one that the key is now forced to run.
    fn escapes(&self, forced: Option<&str>) -> bool {
        matches!(self.action, Action::Session { .. } | Action::Sftp)
            && forced.is_some()
            && forced != self.forced_command()
    }

    /// Returns, with the reason, once the right has been taken away.
    pub async fn revoked(&self) -> Error {
        let mut configs = self.identity.0.config.subscribe();
        let mut principals = self.identity.0.principal.subscribe();
        loop {
            if let Err(why) = self.check() {
                return why;
            }
            // `self` holds both senders, so neither can fail.
            tokio::select! {
                _ = configs.changed() => {}
                _ = principals.changed() => {}
            }
        }
    }

    /// Runs `work`, and drops it as soon as the right is taken away. It never begins without it.
    pub async fn while_valid<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            why = self.revoked() => Err(why),
            done = work => done,
        }
    }
}

fn wrong_permit() -> Error {
    Error::internal("the gateway asked for the wrong permit")
        .with_hint("report this to its operator")
}

#[cfg(test)]
impl Identity {
    /// `user`, logged in from loopback with a key that has these `authorized_keys` options.
    pub fn for_test(config: &LiveConfig, user: &str, options: &str) -> Self {
        let peer = SocketAddr::from(([127, 0, 0, 1], 50000));
        let keyring = Keyring::for_test(1, &[(user, &format!("{options} KEY"))]);
        let key = super::key_line::tests::sample(1).0;
        let principal = keyring.authenticate_key(&key, peer.ip(), jiff::Timestamp::now());
        Self::new(principal.unwrap(), peer, config.clone())
    }
}
