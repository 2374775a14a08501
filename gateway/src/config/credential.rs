//! A `[profiles.NAME.credentials.NAME]` table: where a secret is sent, and with which requests.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, Uri};
use serde::Deserialize;

use super::error::ValidationError;
use crate::model::hosts::HTTPS;
use crate::model::names::VariableName;
use crate::model::url_path;

/// The headers that frame a request, and so cannot carry a secret.
const FRAMING_HEADERS: [&str; 5] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
];

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub upstream: Upstream,
    pub header: String,
    /// Prefixes, by whole segments.
    #[serde(default)]
    pub paths: Vec<String>,
    #[serde(default)]
    pub exact_paths: Vec<String>,
    /// `None` allows every method that is safe to send with a secret.
    methods: Option<Vec<AllowedMethod>>,
    #[serde(default = "bare_secret")]
    pub format: String,
    pub secret_file: Option<PathBuf>,
    pub secret_env: Option<VariableName>,
    pub ca_file: Option<PathBuf>,
    /// Whether the profile's `command` starts without its secret.
    #[serde(default)]
    pub optional: bool,
    /// The model's API that the upstream speaks, by which its use is metered.
    pub api: Option<Api>,
    /// Whether a request may have the provider fetch or run something.
    #[serde(default = "yes")]
    pub server_tools: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Anthropic,
    Openai,
}

fn yes() -> bool {
    true
}

fn bare_secret() -> String {
    "{secret}".into()
}

impl Credential {
    pub fn allows_method(&self, method: &Method) -> bool {
        match &self.methods {
            Some(listed) => listed.iter().any(|allowed| allowed.0 == method),
            None => may_carry_a_secret(method),
        }
    }

    /// The names in `methods`, if that is set.
    pub fn listed_methods(&self) -> Option<Vec<&str>> {
        let listed = self.methods.as_ref()?;
        Some(listed.iter().map(|method| method.0.as_str()).collect())
    }

    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        let is_usable_header = HeaderName::try_from(&self.header)
            .is_ok_and(|name| !FRAMING_HEADERS.contains(&name.as_str()));
        let is_bad_prefix = |path: &String| {
            !path.starts_with('/')
                || path.contains(['?', '#', '*', ' '])
                || path.split('/').any(|step| step == "..")
        };
        let is_bad_path = |path: &String| is_bad_prefix(path) || !url_path::is_plain(path);
        let rules = [
            (
                "header",
                !is_usable_header,
                "must name a header that can carry a secret, such as \"x-api-key\"",
            ),
            (
                "paths",
                self.paths.is_empty() && self.exact_paths.is_empty(),
                "needs one or more prefixes, unless `exact_paths` is set",
            ),
            (
                "paths",
                self.paths.iter().any(is_bad_prefix),
                "needs one or more prefixes that start with `/`, with no wildcard",
            ),
            (
                "exact_paths",
                self.exact_paths.iter().any(is_bad_path),
                "each must start with `/`, with no wildcard, query, dot segment or encoded slash",
            ),
            (
                "methods",
                self.methods.as_ref().is_some_and(Vec::is_empty),
                "is empty, which would allow nothing; leave it out to allow any method",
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
                "server_tools",
                !self.server_tools && self.api.is_none(),
                "needs `api`, by which requests are read",
            ),
            (
                "ca_file",
                self.ca_file.is_some() && !self.upstream.tls,
                "needs an https:// upstream",
            ),
        ];
        match rules.into_iter().find(|(_, is_broken, _)| *is_broken) {
            Some((key, _, message)) => Err(ValidationError::at(&[key], message)),
            None => Ok(()),
        }
    }
}

/// The answer to `TRACE`, or Microsoft's `TRACK`, would echo the secret. `CONNECT` has no path.
fn may_carry_a_secret(method: &Method) -> bool {
    let name = method.as_str().to_ascii_uppercase();
    !name.starts_with("TRAC") && name != "CONNECT"
}

/// An entry of `methods`, in upper case.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct AllowedMethod(Method);

impl TryFrom<String> for AllowedMethod {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().to_ascii_uppercase();
        let is_word = name.bytes().all(|c| c.is_ascii_uppercase() || c == b'-');
        match name.parse().ok().filter(|_| is_word) {
            Some(method) if may_carry_a_secret(&method) => Ok(Self(method)),
            Some(method) => Err(format!("{method} is never sent with a secret")),
            None => Err(format!(
                "{text:?} is not a method; write them like [\"GET\", \"POST\"]"
            )),
        }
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

impl std::fmt::Display for Upstream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scheme = if self.tls { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority, self.base)
    }
}

impl Upstream {
    pub fn has_origin_of(&self, other: &Self) -> bool {
        (self.tls, &self.host, self.port) == (other.tls, &other.host, other.port)
    }

    /// Its authority, with the port even if that is the scheme's.
    pub fn host_and_port(&self) -> String {
        match self.host.parse::<IpAddr>() {
            Ok(address) => SocketAddr::new(address, self.port).to_string(),
            Err(_) => format!("{}:{}", self.host, self.port),
        }
    }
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

#[cfg(test)]
mod tests {
    use crate::config::Config;

    #[test]
    fn a_credential_that_could_match_nothing_or_leak_is_refused_at_its_key() {
        for (keys, expected) in [
            (
                "",
                "paths: needs one or more prefixes, unless `exact_paths`",
            ),
            ("exact_paths = ['v1']", "exact_paths: each must start with"),
            ("exact_paths = ['/v1/*']", "exact_paths: each must"),
            ("exact_paths = ['/a%2Fb']", "exact_paths: each must"),
            ("paths = ['/']\nmethods = []", "methods: is empty"),
            (
                "paths = ['/']\nmethods = ['trace']",
                "methods: TRACE is never",
            ),
            ("paths = ['/']\nmethods = ['*']", "methods: \"*\" is not a"),
            ("paths = ['/']\nmethods = ['GET,PUT']", "is not a method"),
        ] {
            let error = Config::from_text(&format!(
                "[profiles.a]\nimage = 'i'\n[profiles.a.credentials.api]\n\
                 upstream = 'https://example.com'\nheader = 'x-key'\n{keys}"
            ));
            let error = error.unwrap_err();
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }
}
