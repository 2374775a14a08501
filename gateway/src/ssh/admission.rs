//! Caps on logins in progress, on connections and on channels, and each user's share of them.
//!
//! Who a client is shows only once it has logged in. So until then it counts against the caps on
//! logins alone, and a gateway that is full can still tell an admin from everyone else.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::auth::Route;
use crate::config::Limits;
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::{Share, ShareGuard};

/// Connections to the control login that an admin may have beyond their own share.
const ADMIN_RESERVE: usize = 16;

pub struct Admission {
    limits: Limits,
    counts: Mutex<Counts>,
    connections: Share<UserName>,
    admin_reserve: Share<UserName>,
    sandbox_channels: Share<UserName>,
    /// Apart from the others, so that a user who has used those up can still stop a sandbox.
    control_channels: Share<UserName>,
}

#[derive(Default)]
struct Counts {
    logged_in: usize,
    logins: usize,
    logins_from: HashMap<IpAddr, usize>,
}

/// A place among the logins in progress, given back on drop.
pub struct PreAuthPermit {
    admission: Arc<Admission>,
    origin: IpAddr,
}

/// A place among the connections that have logged in, given back on drop.
pub struct ConnectionPermit {
    admission: Arc<Admission>,
    _share: ShareGuard,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    User,
    Admin,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self {
            counts: Mutex::default(),
            connections: Share::new(limits.max_connections_per_user.get()),
            admin_reserve: Share::new(ADMIN_RESERVE),
            sandbox_channels: Share::new(limits.max_channels_per_user.get()),
            control_channels: Share::new(limits.max_channels_per_user.get()),
            limits,
        }
    }

    /// Open connections, and how many of them have not logged in yet.
    pub fn load(&self) -> (usize, usize) {
        let counts = self.counts.lock();
        (counts.logged_in + counts.logins, counts.logins)
    }

    /// Lets a new socket try to log in. The error is the name of the limit that was reached.
    pub fn admit_login(self: &Arc<Self>, address: IpAddr) -> Result<PreAuthPermit, &'static str> {
        // One IPv6 host has a whole /64 to choose from.
        let origin = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut counts = self.counts.lock();
        if counts.logins >= self.limits.max_logins.get() {
            return Err("max_logins");
        }
        let from_there = counts.logins_from.entry(origin).or_default();
        if *from_there >= self.limits.max_logins_per_address.get() {
            return Err("max_logins_per_address");
        }
        *from_there += 1;
        counts.logins += 1;
        Ok(PreAuthPermit {
            admission: self.clone(),
            origin,
        })
    }

    /// Lets a user whose key is good stay connected.
    pub fn admit_connection(
        self: &Arc<Self>,
        user: &UserName,
        role: Role,
        route: &Route,
    ) -> Result<ConnectionPermit, Error> {
        let mut share = self.connections.try_acquire(user);
        if share.is_none() && role == Role::Admin && *route == Route::Control {
            share = self.admin_reserve.try_acquire(user);
        }
        let share = share.ok_or_else(|| {
            let limit = self.limits.max_connections_per_user;
            Error::limit(format!("you are at max_connections_per_user ({limit})"))
                .with_hint("close some of your connections")
        })?;
        let mut counts = self.counts.lock();
        if counts.logged_in >= self.limits.max_connections.get() && role != Role::Admin {
            return Err(Error::limit("the gateway is at its max_connections")
                .with_hint("try again shortly"));
        }
        counts.logged_in += 1;
        Ok(ConnectionPermit {
            admission: self.clone(),
            _share: share,
        })
    }

    /// Takes one of a user's channels, for a channel or a listener that their client asks for.
    pub fn admit_channel(&self, user: &UserName, route: &Route) -> Result<ShareGuard, Error> {
        self.channels(route).try_acquire(user).ok_or_else(|| {
            let limit = self.limits.max_channels_per_user;
            Error::limit(format!("you are at max_channels_per_user ({limit})"))
                .with_hint("close some of your sessions or forwards")
        })
    }

    /// The same for a channel that the gateway opens, whose caller can be kept waiting.
    pub async fn wait_for_channel(&self, user: &UserName, route: &Route) -> ShareGuard {
        self.channels(route).acquire(user).await
    }

    fn channels(&self, route: &Route) -> &Share<UserName> {
        match route {
            Route::Control => &self.control_channels,
            Route::Sandbox(_) | Route::Invalid(_) => &self.sandbox_channels,
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.admission.counts.lock().logged_in -= 1;
    }
}

impl Drop for PreAuthPermit {
    fn drop(&mut self) {
        let mut counts = self.admission.counts.lock();
        counts.logins -= 1;
        if let Some(count @ 2..) = counts.logins_from.get_mut(&self.origin) {
            *count -= 1;
        } else {
            counts.logins_from.remove(&self.origin);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admission(limits: &str) -> Arc<Admission> {
        Arc::new(Admission::new(toml::from_str(limits).unwrap()))
    }

    /// All the connections that `user` can still get.
    fn take_all(
        admission: &Arc<Admission>,
        user: &str,
        role: Role,
        login: &str,
    ) -> Vec<ConnectionPermit> {
        let user = user.parse().unwrap();
        let admit = || {
            admission
                .admit_connection(&user, role, &Route::parse(login))
                .ok()
        };
        std::iter::from_fn(admit).take(100).collect()
    }

    #[test]
    fn one_ipv6_network_counts_as_one_address() {
        let admission = admission("max_logins_per_address = 1");
        let admit = |address: &str| admission.admit_login(address.parse().unwrap());
        let login = admit("2001:db8::1").unwrap();
        assert_eq!(admit("2001:db8::2").err(), Some("max_logins_per_address"));
        assert!(admit("2001:db8:0:1::1").is_ok());
        drop(login);
        assert!(admit("2001:db8::2").is_ok());
        assert!(admission.counts.lock().logins_from.is_empty());
    }

    #[test]
    fn users_get_their_share_while_there_is_room_and_an_admin_even_then() {
        let admission = admission("max_connections = 5\nmax_connections_per_user = 3");
        let alice = take_all(&admission, "alice", Role::User, "arq");
        let bob = take_all(&admission, "bob", Role::User, "dev");
        let root = take_all(&admission, "root", Role::Admin, "dev");
        let reserve = take_all(&admission, "root", Role::Admin, "arq");
        assert_eq!(
            [&alice, &bob, &root, &reserve].map(Vec::len),
            [3, 2, 3, ADMIN_RESERVE]
        );
        drop((alice, bob, root, reserve));
        assert_eq!(admission.load(), (0, 0));
    }

    #[test]
    fn a_user_out_of_channels_can_still_give_control_commands() {
        let admission = admission("max_channels_per_user = 1");
        let admit = |user: &str, login| {
            admission.admit_channel(&user.parse().unwrap(), &Route::parse(login))
        };
        let _held = admit("alice", "dev").unwrap();
        assert!(admit("alice", "other.a").is_err());
        assert!(admit("alice", "arq").is_ok());
        assert!(admit("bob", "dev").is_ok());
    }
}
