//! The variables that the gateway gives every process of a sandbox.

use std::collections::BTreeMap;

use arq_wire::machine::{GIT_SSH_COMMAND, NO_PROXY, PROXY_URL};

use crate::config::Profile;
use crate::model::names::{HostAlias, SandboxName};

/// What makes the usual tools go through the sandbox's proxy port. The guest adds to these.
const PROXY: [(&str, &str); 8] = [
    ("HTTP_PROXY", PROXY_URL),
    ("http_proxy", PROXY_URL),
    ("HTTPS_PROXY", PROXY_URL),
    ("https_proxy", PROXY_URL),
    ("NO_PROXY", NO_PROXY),
    ("no_proxy", NO_PROXY),
    ("NODE_USE_ENV_PROXY", "1"),
    ("GIT_SSH_COMMAND", GIT_SSH_COMMAND),
];

/// The gateway's own, and over those the profile's `env`.
pub fn variables(
    profile: &Profile,
    name: &SandboxName,
    host: &HostAlias,
) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    if profile.is_offline() {
        variables.extend(PROXY.map(|(name, value)| (name.into(), value.into())));
    }
    if profile.container.is_none() {
        // With these an agent can give its user a command to paste.
        variables.insert("ARQ_HOST".into(), host.to_string());
        variables.insert("ARQ_SANDBOX".into(), name.to_string());
    }
    let own = profile.env.iter();
    variables.extend(own.map(|(name, value)| (name.to_string(), value.clone())));
    variables
}
