//! Connects to a host that a rule allows: at a pinned address, at a checked one, or through the
//! company's proxy.

use std::io;
use std::net::IpAddr;

use super::addresses;
use super::http::Socket;
use super::policy::{self, Denial, Policy};
use super::upstream::{self, Asker, ParentProxy, Resolver};
use crate::config::Config;
use crate::model::hosts::{HostName, Target};

/// What is going to be sent on a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    /// One request in the clear. A company's proxy wants to read it, and refuses a tunnel for it.
    PlainHttp,
    Opaque,
}

/// A connection on which nothing of the sandbox's has been sent yet.
pub struct Route {
    pub server: Box<dyn Socket>,
    /// The address that was checked. `None` if only the company's proxy knows it.
    pub address: Option<IpAddr>,
    /// The company's proxy, if `server` is that and no tunnel through it.
    pub parent: Option<ParentProxy>,
}

pub enum RouteError {
    Denied(Denial),
    Io(io::Error),
}

impl From<io::Error> for RouteError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Denial> for RouteError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

pub struct Router<'a> {
    pub resolver: &'a Resolver,
    pub asker: Asker,
    pub rules: &'a dyn AddressRules,
}

/// Where an allowed host may be found.
pub trait AddressRules: Sync {
    fn config(&self) -> &Config;

    fn pin(&self, host: &HostName) -> Option<IpAddr>;

    fn check_unresolved(&self, target: &Target) -> Result<(), Denial>;

    fn check_address(&self, host: &HostName, address: IpAddr) -> Result<(), Denial> {
        policy::check_address(self.config(), self.pin(host), address)
    }
}

impl AddressRules for Policy {
    fn config(&self) -> &Config {
        &self.config
    }

    fn pin(&self, host: &HostName) -> Option<IpAddr> {
        self.pin(host)
    }

    fn check_unresolved(&self, target: &Target) -> Result<(), Denial> {
        self.check_unresolved(target)
    }
}

impl Router<'_> {
    pub async fn connect(&self, target: &Target, payload: Payload) -> Result<Route, RouteError> {
        if let Some(pinned) = self.rules.pin(&target.host) {
            return self.directly(target, vec![pinned]).await;
        }
        let scheme = match payload {
            Payload::PlainHttp => "http",
            Payload::Opaque => "https",
        };
        let found = self.resolver.resolve(&self.asker, &target.host).await;
        let Some(parent) = ParentProxy::for_host(self.rules.config(), scheme, &target.host) else {
            return self.directly(target, found?).await;
        };
        let address = self.check_for_parent(target, found)?;
        let socket = parent.connect(self.resolver, &self.asker).await?;
        let authority = format!("{}:{}", &*target.host, target.port);
        let (server, parent): (Box<dyn Socket>, _) = match payload {
            Payload::PlainHttp => (Box::new(socket), Some(parent)),
            Payload::Opaque => (parent.tunnel(socket, &authority).await?, None),
        };
        Ok(Route {
            server,
            address,
            parent,
        })
    }

    /// Connects to the very addresses that pass the check.
    async fn directly(&self, target: &Target, found: Vec<IpAddr>) -> Result<Route, RouteError> {
        let mut allowed = Vec::new();
        let mut last_denial = None;
        for address in found {
            match self.rules.check_address(&target.host, address) {
                Ok(()) => allowed.push(address),
                Err(denial) => last_denial = Some(denial),
            }
        }
        if let Some(denial) = last_denial.filter(|_| allowed.is_empty()) {
            return Err(denial.into());
        }
        let (server, address) = upstream::connect(&allowed, target.port).await?;
        Ok(Route {
            server: Box::new(server),
            address: Some(address),
            parent: None,
        })
    }

    /// The proxy picks the address, so every one must pass. Returns the first.
    fn check_for_parent(
        &self,
        target: &Target,
        found: io::Result<Vec<IpAddr>>,
    ) -> Result<Option<IpAddr>, RouteError> {
        let mut found = match found {
            // A sandbox can make its own look-ups wait, so this says nothing about the name.
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error.into()),
            found => found.unwrap_or_default(),
        };
        found.retain(|address| !addresses::is_placeholder(*address));
        for address in &found {
            self.rules.check_address(&target.host, *address)?;
        }
        if found.is_empty() {
            self.rules.check_unresolved(target)?;
        }
        Ok(found.first().copied())
    }
}
