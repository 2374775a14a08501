//! A profile's ways out: `egress`, `credentials` and `doors`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use hyper::Uri;
use hyper::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::error::ValidationError;
use super::mounts::Template;
use crate::model::hosts::{HTTPS, HostName, Pattern};
use crate::model::names::VariableName;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct EgressSettings {
    pub allow: Vec<Pattern>,
    pub allow_file: Option<PathBuf>,
    pub hosts: BTreeMap<HostName, IpAddr>,
    pub approvals: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Door {
    pub path: String,
    pub to: Template,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub upstream: Upstream,
    pub header: String,
    pub paths: Vec<String>,
    #[serde(default = "bare")]
    pub format: String,
    pub secret_file: Option<PathBuf>,
    pub secret_env: Option<VariableName>,
    pub ca_file: Option<PathBuf>,
}

fn bare() -> String {
    "{secret}".into()
}

impl Credential {
    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        let framing = [
            "host",
            "content-length",
            "transfer-encoding",
            "connection",
            "upgrade",
        ];
        let header = HeaderName::try_from(&self.header)
            .ok()
            .filter(|name| !framing.contains(&name.as_str()));
        let bad_path = |path: &String| {
            !path.starts_with('/')
                || path.contains(['?', '#', '*', ' '])
                || path.split('/').any(|step| step == "..")
        };
        let rules = [
            (
                "header",
                header.is_none(),
                "must name a header that can carry a secret, such as \"x-api-key\"",
            ),
            (
                "paths",
                self.paths.is_empty() || self.paths.iter().any(bad_path),
                "needs one or more prefixes that start with `/`, with no wildcard",
            ),
            (
                "format",
                !self.format.contains("{secret}") || HeaderValue::try_from(&self.format).is_err(),
                "must be one line of ASCII text that holds {secret}",
            ),
            (
                "secret_env",
                self.secret_env.is_some() && self.secret_file.is_some(),
                "excludes `secret_file`",
            ),
            (
                "ca_file",
                self.ca_file.is_some() && !self.upstream.tls,
                "needs an https:// upstream",
            ),
        ];
        rules
            .into_iter()
            .find(|(_, wrong, _)| *wrong)
            .map_or(Ok(()), |(key, _, words)| {
                Err(ValidationError::at(&[key], words))
            })
    }
}

/// The one server that a credential is sent to.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Upstream {
    pub tls: bool,
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    pub authority: String,
    /// With no final slash.
    pub base: String,
}

impl TryFrom<String> for Upstream {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str =
            "write it like \"https://api.example.com\", with no user, query or fragment";
        let uri: Uri = text.trim().parse().map_err(|_| FORM)?;
        let authority = uri
            .authority()
            .filter(|_| !text.contains(['@', '?', '#']))
            .ok_or(FORM)?;
        let host = authority
            .host()
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        if host.is_empty()
            || (authority.as_str() != authority.host() && authority.port_u16().is_none())
        {
            return Err(FORM);
        }
        let tls = match uri.scheme_str() {
            Some("https") => true,
            Some("http")
                if host == "localhost"
                    || host
                        .parse()
                        .is_ok_and(|address: IpAddr| address.is_loopback()) =>
            {
                false
            }
            Some("http") => {
                return Err(
                    "http:// would send the secret in the clear, so it is only for loopback; use https://",
                );
            }
            _ => return Err(FORM),
        };
        let port = authority.port_u16().unwrap_or(if tls { HTTPS } else { 80 });
        Ok(Self {
            tls,
            host,
            port,
            authority: authority.to_string(),
            base: uri.path().trim_end_matches('/').to_owned(),
        })
    }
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
