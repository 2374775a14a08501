//! The client addresses that `from=` and a certificate's `source-address` allow.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::pattern;

#[derive(Debug, Clone, PartialEq)]
pub struct Sources {
    allowed: Vec<Source>,
    denied: Vec<Source>,
}

#[derive(Debug, Clone, PartialEq)]
enum Source {
    Network(IpNet),
    Pattern(String),
}

impl Sources {
    pub fn parse(list: &str) -> Result<Self, String> {
        let mut sources = Self {
            allowed: Vec::new(),
            denied: Vec::new(),
        };
        for entry in list.split(',').map(str::trim) {
            match entry.strip_prefix('!') {
                None => sources.allowed.push(Source::parse(entry)?),
                // An allowed name merely matches nobody. A denied one would let its host in.
                Some(name) if is_host_name(name) => {
                    return Err(format!(
                        "cannot enforce {entry:?}: the gateway does not look up host names"
                    ));
                }
                Some(denied) => sources.denied.push(Source::parse(denied)?),
            }
        }
        Ok(sources)
    }

    /// Whether an entry is a host name, which matches nobody.
    pub fn names_a_host(&self) -> bool {
        self.allowed
            .iter()
            .any(|source| matches!(source, Source::Pattern(name) if is_host_name(name)))
    }

    pub fn allow(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        let any = |sources: &[Source]| sources.iter().any(|source| source.holds(address));
        any(&self.allowed) && !any(&self.denied)
    }
}

fn is_host_name(pattern: &str) -> bool {
    !pattern.contains(':') && pattern.contains(char::is_alphabetic)
}

impl Source {
    fn parse(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Network(address.to_canonical().into()));
        }
        match text.parse::<IpNet>() {
            Ok(network) if network == network.trunc() => Ok(Self::Network(network)),
            _ if text.is_empty() || text.contains('/') => Err(format!(
                "{text:?} is not an address, a network or a pattern"
            )),
            _ => Ok(Self::Pattern(text.to_ascii_lowercase())),
        }
    }

    fn holds(&self, address: IpAddr) -> bool {
        match self {
            Self::Network(network) => network.contains(&address),
            Self::Pattern(wanted) => pattern::matches(wanted, &address.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_wins_wherever_it_stands() {
        for (list, address, allowed) in [
            ("192.0.2.0/24", "192.0.2.7", true),
            ("192.0.2.0/24", "::ffff:192.0.2.7", true),
            ("192.0.2.?", "192.0.2.17", false),
            ("*,!192.0.2.7", "192.0.2.7", false),
            ("!192.0.2.7,192.0.*", "192.0.2.8", true),
            ("!192.0.2.7", "192.0.2.8", false),
            ("2001:DB8::/32", "2001:db8::1", true),
            ("localhost", "127.0.0.1", false),
        ] {
            assert_eq!(
                Sources::parse(list)
                    .unwrap()
                    .allow(address.parse().unwrap()),
                allowed,
                "{list} {address}"
            );
        }
        for list in ["192.0.2.1/24", "*,!bad.example.com", "a,,b", "192.0.2.0/33"] {
            assert!(Sources::parse(list).is_err(), "{list}");
        }
    }
}
