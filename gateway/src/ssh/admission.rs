//! Caps on connections, and on logins in progress overall and from one address.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use crate::config::Limits;
use parking_lot::Mutex;

pub struct Admission {
    limits: Limits,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    connections: usize,
    logins: usize,
    logins_from: HashMap<IpAddr, usize>,
}

/// A place among the connections, given back on drop.
pub struct ConnectionPermit(Arc<Admission>);

/// A place among the logins in progress, given back on drop.
pub struct PreAuthPermit(Arc<Admission>, IpAddr);

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            counts: Mutex::default(),
        }
    }

    /// Open connections, and how many of them have not logged in yet.
    pub fn load(&self) -> (usize, usize) {
        let counts = self.counts.lock();
        (counts.connections, counts.logins)
    }

    /// The error is the name of the limit that was reached.
    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
    ) -> Result<(ConnectionPermit, PreAuthPermit), &'static str> {
        // One IPv6 host has a whole /64 to choose from.
        let origin = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut counts = self.counts.lock();
        if counts.connections >= self.limits.max_connections.get() {
            return Err("max_connections");
        }
        if counts.logins >= self.limits.max_logins.get() {
            return Err("max_logins");
        }
        let from_there = counts.logins_from.entry(origin).or_default();
        if *from_there >= self.limits.max_logins_per_address.get() {
            return Err("max_logins_per_address");
        }
        *from_there += 1;
        counts.logins += 1;
        counts.connections += 1;
        Ok((
            ConnectionPermit(self.clone()),
            PreAuthPermit(self.clone(), origin),
        ))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.counts.lock().connections -= 1;
    }
}

impl Drop for PreAuthPermit {
    fn drop(&mut self) {
        let mut counts = self.0.counts.lock();
        counts.logins -= 1;
        match counts.logins_from.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(counts.logins_from.remove(&self.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_ipv6_network_counts_as_one_address() {
        let limits = Limits {
            max_logins_per_address: 1.try_into().unwrap(),
            ..Limits::default()
        };
        let admission = Arc::new(Admission::new(limits));
        let admit = |address: &str| admission.admit(address.parse().unwrap());
        let (_connection, login) = admit("2001:db8::1").unwrap();
        assert_eq!(admit("2001:db8::2").err(), Some("max_logins_per_address"));
        assert!(admit("2001:db8:0:1::1").is_ok());
        drop(login);
        assert!(admit("2001:db8::2").is_ok());
        assert!(admission.counts.lock().logins_from.is_empty());
    }
}
