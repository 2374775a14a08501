//! Host names, and the patterns that allow them. Neither can hold an address.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const HTTP: u16 = 80;
pub const HTTPS: u16 = 443;

/// A DNS name, in lower case and with no final dot.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        // Resolvers read 2130706433, 127.1, 0177.0.0.1 and 0x7f.1 as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last
            .strip_prefix("0x")
            .map_or(last.bytes().all(|c| c.is_ascii_digit()), |hex| {
                hex.bytes().all(|c| c.is_ascii_hexdigit())
            });
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label
                    .bytes()
                    .all(|c| c.is_ascii_alphanumeric() || c == b'-' || c == b'_')
                && label.trim_matches('-') == label
        };
        if (is_number && !last.is_empty())
            || name.starts_with('[')
            || name.parse::<std::net::Ipv6Addr>().is_ok()
        {
            Err(format!(
                "{text:.100} is an address; only host names can be allowed"
            ))
        } else if name.len() > 253 || !name.split('.').all(is_label) {
            Err(format!("\"{text:.100}\" is not a valid host name"))
        } else {
            Ok(Self(name))
        }
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl std::ops::Deref for HostName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Where a sandbox asks to go.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub host: HostName,
    pub port: u16,
}

fn split_port(text: &str, default: u16) -> Result<(&str, u16), String> {
    match text.split_once(':') {
        Some((host, port)) if !port.contains(':') && !host.starts_with('[') => {
            let number = port
                .parse()
                .ok()
                .filter(|&number| number != 0 && !port.starts_with('+'));
            number
                .map(|port| (host, port))
                .ok_or_else(|| format!("\"{text:.100}\" has no valid port after its colon"))
        }
        _ => Ok((text, default)),
    }
}

impl Target {
    pub fn parse(authority: &str, default_port: u16) -> Result<Self, String> {
        let (host, port) = split_port(authority, default_port)?;
        Ok(Self {
            host: host.parse()?,
            port,
        })
    }
}

/// Displays as it would be written in an allowlist.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Pattern::from(self.clone()).fmt(f)
    }
}

impl From<Target> for Pattern {
    fn from(Target { host, port }: Target) -> Self {
        let hosts = Hosts::One(host);
        Self { hosts, port }
    }
}

/// `host`, `*.name` or `*`, with `:port` unless that is 443.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    hosts: Hosts,
    port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Hosts {
    One(HostName),
    Beneath(HostName),
    Any,
}

impl Pattern {
    /// Whether it is `*`, which names no host.
    pub fn is_any_host(&self) -> bool {
        self.hosts == Hosts::Any
    }

    pub fn allows(&self, target: &Target) -> bool {
        self.port == target.port
            && match &self.hosts {
                Hosts::One(name) => *name == target.host,
                Hosts::Beneath(name) => target
                    .host
                    .strip_suffix(&**name)
                    .is_some_and(|start| start.ends_with('.')),
                Hosts::Any => true,
            }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A URL may hold a password, so only its host is quoted.
        if let Some((scheme, rest)) = text.split_once("://") {
            let host = rest
                .split(['/', '?', '#'])
                .next()
                .unwrap_or_default()
                .rsplit('@')
                .next()
                .unwrap_or_default();
            let port = if scheme.trim().eq_ignore_ascii_case("http") && !host.contains(':') {
                ":80"
            } else {
                ""
            };
            return Err(format!(
                "that is a URL; write only its host, as {host:.100}{port}"
            ));
        }
        let (hosts, port) = split_port(text.trim(), HTTPS)?;
        let hosts = match hosts.strip_prefix("*.") {
            _ if hosts == "*" => Hosts::Any,
            Some(name) => Hosts::Beneath(name.parse()?),
            None => Hosts::One(hosts.parse()?),
        };
        Ok(Self { hosts, port })
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::One(name) => f.write_str(name),
            Hosts::Beneath(name) => write!(f, "*.{}", &**name),
            Hosts::Any => f.write_str("*"),
        }?;
        if self.port == HTTPS {
            Ok(())
        } else {
            write!(f, ":{}", self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pattern_allows_exactly_its_hosts_and_port() {
        for (pattern, target, allowed) in [
            ("Example.COM.", "example.com.:443", true),
            ("example.com", "example.com:80", false),
            ("example.com", "a.example.com", false),
            ("*.example.com", "a.b.EXAMPLE.com", true),
            ("*.example.com", "example.com", false),
            ("*.example.com", "badexample.com", false),
            ("*.example.com", "my_bucket.example.com", true),
            ("*:22", "example.org:22", true),
            ("*", "example.org:22", false),
        ] {
            assert_eq!(
                pattern
                    .parse::<Pattern>()
                    .unwrap()
                    .allows(&Target::parse(target, HTTPS).unwrap()),
                allowed,
                "{pattern} {target}"
            );
        }
    }

    #[test]
    fn an_address_in_any_spelling_is_no_name() {
        for text in [
            "127.0.0.1",
            "127.1.",
            "2130706433",
            "0x7F000001",
            "0177.0.0.1",
            "1.0x1",
            "[::1]",
            "::1",
            "[::ffff:7f00:1]:443",
        ] {
            assert!(
                Target::parse(text, HTTPS)
                    .unwrap_err()
                    .contains("is an address"),
                "{text}"
            );
        }
        for text in [
            "",
            ".",
            "a..b",
            "-a.b",
            "a b",
            "u@a.b",
            "é.b",
            "a.b..",
            "a.*",
            "a.b:0",
            "a.b:+1",
            "a.b:65536",
            "a.b/c",
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
        assert_eq!(
            "http://u:pw@a.b/c".parse::<Pattern>().unwrap_err(),
            "that is a URL; write only its host, as a.b:80"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_pattern_reads_back_as_it_is_shown(text in r"(\*\.?)?[aB0x.-]{0,8}(:[0-9]{1,5})?") {
            if let Ok(pattern) = text.parse::<Pattern>() {
                prop_assert_eq!(pattern.to_string().parse(), Ok(pattern));
            }
        }
    }
}
