//! The options before a key in `authorized_keys`, as sshd(8) defines them.

use std::net::IpAddr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::key_line::{self, split_unquoted};
use super::restrictions::{Endpoint, Restrictions};
use super::source::Sources;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    /// As they were written.
    pub text: String,
    pub restrictions: Restrictions,
    pub from: Option<Sources>,
    pub expiry: Option<Timestamp>,
}

impl Options {
    /// Fails on any option that the gateway would not enforce. Errors quote names, never commands.
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut options = Self {
            text: text.into(),
            ..Self::default()
        };
        while !text.is_empty() {
            let (option, rest) =
                split_unquoted(text, |c| c == ',').ok_or("a quote is not closed")?;
            match option.split_once('=') {
                None => options.set_flag(&option.to_ascii_lowercase())?,
                Some((name, value)) => {
                    let value = unquote(value)
                        .ok_or_else(|| format!("the value of {name:?} must be in double quotes"))?;
                    options.set_value(&name.to_ascii_lowercase(), value)?;
                }
            }
            text = rest;
        }
        Ok(options)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expiry.is_some_and(|expiry| expiry < now)
    }

    pub fn allows_address(&self, address: IpAddr) -> bool {
        self.from.as_ref().is_none_or(|from| from.allow(address))
    }

    fn set_flag(&mut self, name: &str) -> Result<(), String> {
        let allowed = &mut self.restrictions;
        let (feature, on) = name
            .strip_prefix("no-")
            .map_or((name, true), |feature| (feature, false));
        match (feature, on) {
            ("restrict", true) => {
                allowed.restricted = true;
                allowed.pty = false;
                allowed.port_forwarding = false;
                allowed.agent_forwarding = false;
            }
            ("pty", _) => allowed.pty = on,
            ("port-forwarding", _) => allowed.port_forwarding = on,
            ("agent-forwarding", _) => allowed.agent_forwarding = on,
            // The gateway never forwards X11, runs ~/.ssh/rc or demands a touch.
            ("x11-forwarding" | "user-rc", _) | ("touch-required", false) => {}
            _ => return Err(unenforceable(name)),
        }
        Ok(())
    }

    fn set_value(&mut self, name: &str, value: String) -> Result<(), String> {
        let allowed = &mut self.restrictions;
        let endpoint = |text: &str| {
            Endpoint::parse(text).ok_or_else(|| format!("{name} needs HOST:PORT, not {value:?}"))
        };
        match name {
            "command" if allowed.command.is_none() => allowed.command = Some(value),
            "from" if self.from.is_none() => self.from = Some(Sources::parse(&value)?),
            "command" | "from" => return Err(format!("the option {name:?} is given twice")),
            "expiry-time" => {
                let time = parse_time(&value).ok_or_else(|| {
                    format!("expiry-time needs YYYYMMDD[HHMM[SS]][Z], not {value:?}")
                })?;
                self.expiry = Some(self.expiry.map_or(time, |other| other.min(time)));
            }
            "permitopen" => allowed.permit_open.push(endpoint(&value)?),
            "permitlisten" if value.contains(':') => allowed.permit_listen.push(endpoint(&value)?),
            "permitlisten" => allowed.permit_listen.push(endpoint(&format!("*:{value}"))?),
            _ => return Err(unenforceable(name)),
        }
        Ok(())
    }
}

/// Fails, with the reason, if a line of an `authorized_keys` file would let nobody in.
pub fn check_key_line(line: &str) -> Result<(), String> {
    let line = key_line::parse(line)?;
    key_line::check_strength(&line.key)?;
    Options::parse(line.options)?;
    Ok(())
}

fn unenforceable(name: &str) -> String {
    format!("the gateway cannot enforce the option {name:?}")
}

fn unquote(value: &str) -> Option<String> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    (!inner.replace("\\\"", "").contains('"')).then(|| inner.replace("\\\"", "\""))
}

fn parse_time(text: &str) -> Option<Timestamp> {
    let upper = text.to_ascii_uppercase();
    let (digits, zone) = match upper.strip_suffix('Z').or(upper.strip_suffix("UTC")) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (upper.as_str(), TimeZone::system()),
    };
    if ![8, 12, 14].contains(&digits.len()) || !digits.bytes().all(|c| c.is_ascii_digit()) {
        return None;
    }
    let full = format!("{digits:0<14}");
    let time: DateTime = format!("{}T{}", &full[..8], &full[8..]).parse().ok()?;
    // The last days of the year 9999 are a date, but past the last timestamp.
    Some(zone.to_timestamp(time).unwrap_or(Timestamp::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn later_options_override_restrict() {
        let allowed = Options::parse("RESTRICT,pty").unwrap().restrictions;
        assert!(
            allowed.pty
                && allowed.restricted
                && !allowed.port_forwarding
                && !allowed.agent_forwarding
        );
        assert!(!Options::parse("pty,restrict").unwrap().restrictions.pty);
    }

    #[test]
    fn the_earliest_expiry_holds() {
        let options =
            Options::parse(r#"expiry-time="99991231",expiry-time="203001020304Z""#).unwrap();
        assert_eq!(
            options.expiry,
            Some("2030-01-02T03:04:00Z".parse().unwrap())
        );
    }

    #[test]
    fn what_cannot_be_enforced_is_an_error() {
        for text in [
            "verify-required",
            "cert-authority",
            "touch-required",
            "no-restrict",
            "nopty",
            r#"tunnel="1""#,
            r#"environment="A=b""#,
            r#"principals="a""#,
            "command=ls",
            r#"command="a"b"c""#,
            r#"command="a",command="b""#,
            r#"expiry-time="20301301""#,
            r#"expiry-time="2030""#,
            r#"permitopen="host""#,
            r#"from="""#,
        ] {
            assert!(Options::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_command_comes_back_as_written(command in r#"([a-z ,="é]|\\[a-z]){0,20}"#) {
            let options = Options::parse(&format!("command=\"{}\",no-pty", command.replace('"', "\\\""))).unwrap();
            prop_assert_eq!((options.restrictions.command, options.restrictions.pty), (Some(command), false));
        }
    }
}
