//! The gateway's `[egress]` and `[notify]` tables, a profile's `egress` and `doors`, and `preview_url`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;

use super::template::Template;
use super::upstream_proxy::UpstreamProxy;
use crate::model::hosts::{HTTPS, HostName, Pattern};

/// The `[egress]` table, which holds for every profile.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GatewayEgress {
    /// Further ranges that count as private.
    pub deny: Vec<AddressRange>,
    pub upstream_proxy: Option<UpstreamProxy>,
}

/// The `[notify]` table: where users' webhooks may lead.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct NotifySettings {
    pub allow: Vec<Pattern>,
    pub hosts: BTreeMap<HostName, IpAddr>,
}

/// A range in CIDR notation, or one address.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct AddressRange(pub IpNet);

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let range = text.parse::<IpNet>().ok();
        let Some(range) = range.or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)) else {
            return Err(format!(
                "{text:?} is not a range of addresses; write it like \"203.0.113.0/24\""
            ));
        };
        // A resolver gives these as IPv4, so the range would never match.
        if range.addr() != range.addr().to_canonical() {
            return Err(format!("{text:?} holds IPv4 addresses; write it as IPv4"));
        }
        Ok(Self(range.trunc()))
    }
}

/// A profile's `egress`: the hosts that its sandboxes may reach.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct EgressSettings {
    pub allow: Vec<Pattern>,
    pub allow_file: Option<PathBuf>,
    pub hosts: BTreeMap<HostName, IpAddr>,
    pub approvals: bool,
    /// Their refusals stay out of the inbox.
    pub quiet: Vec<Pattern>,
    /// Also allowed while a sandbox's first set-up runs, or one with `--wide`.
    pub setup_allow: Vec<Pattern>,
    /// Whether those of them that it reached become grants of that sandbox.
    pub keep_setup_hosts: bool,
    /// Whether programs that ignore the proxy variables reach those hosts too.
    pub resolver: bool,
}

impl Default for EgressSettings {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            allow_file: None,
            hosts: BTreeMap::new(),
            approvals: false,
            quiet: Vec::new(),
            setup_allow: Vec::new(),
            keep_setup_hosts: false,
            resolver: true,
        }
    }
}

/// A Unix socket in the sandbox, at `path`, that leads to the socket `to` beside the gateway.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Door {
    pub path: String,
    pub to: Template,
}

/// The form of a preview's URL, whose host starts with `{token}`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct PreviewUrl(pub String);

impl TryFrom<String> for PreviewUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let domain = text
            .strip_prefix("https://{token}.")
            .or(text.strip_prefix("http://{token}."));
        match domain
            .map(|domain| crate::model::hosts::Target::parse(domain.trim_end_matches('/'), HTTPS))
        {
            Some(Ok(_)) => Ok(Self(format!("{}/", text.trim_end_matches('/')))),
            _ => Err("write it like \"https://{token}.preview.example.com/\""),
        }
    }
}
