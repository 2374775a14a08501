//! The variables that the gateway gives every process of a sandbox.

use std::collections::BTreeMap;

use arq_wire::machine::{GIT_SSH_COMMAND, NO_PROXY, PROXY_URL};

use crate::config::{Config, Forge, ForgeKind, Profile};
use crate::engine::SandboxMeta;
use crate::model::names::{HostAlias, SandboxName};
use crate::store::checkouts::CheckoutRecord;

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

/// Where `gh` finds its settings, and the socket that those send it to. Both are made at each link.
pub const GH_FOLDER: &str = "/dev/shm/arq-gh";
pub const GH_SOCKET: &str = "/dev/shm/arq-gh/socket";

const GH: [(&str, &str); 5] = [
    ("GH_CONFIG_DIR", GH_FOLDER),
    ("GH_TOKEN", "placeholder"),
    ("GH_ENTERPRISE_TOKEN", "placeholder"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GH_TELEMETRY", "0"),
];

/// The forge of the sandbox's repository, if that is a GitHub.
pub fn github_of<'a>(config: &'a Config, sandbox: &SandboxMeta) -> Option<&'a Forge> {
    let name = &sandbox.recipe.checkout.as_ref()?.repository.forge;
    config
        .forges
        .get(name)
        .filter(|it| it.kind == ForgeKind::Github)
}

/// Those that come of a sandbox's repository. [`variables`] and a client's own win over them.
pub fn of_repository(
    config: &Config,
    sandbox: &SandboxMeta,
    record: &CheckoutRecord,
) -> BTreeMap<String, String> {
    let mut variables = record.devcontainer.clone().unwrap_or_default().env;
    if let Some((forge, checkout)) =
        github_of(config, sandbox).zip(sandbox.recipe.checkout.as_ref())
    {
        variables.extend(GH.map(|(name, value)| (name.into(), value.into())));
        variables.insert(
            "GH_HOST".into(),
            forge.inner_host(&checkout.repository.forge),
        );
    }
    variables
}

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
