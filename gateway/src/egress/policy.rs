//! Decides what a sandbox may reach, and names the rule that decided. Nothing here does I/O.

#[cfg(test)]
mod tests;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::Method;
use ipnet::IpNet;
use jiff::Timestamp;

use super::addresses;
use super::allow_file::AllowFile;
use super::grants::Record;
use crate::config::{Config, Credential, Forge, Profile, PushRules};
use crate::model::hosts::{HostName, Pattern, Target};
use crate::model::names::{CredentialName, SandboxName, UserName};
use crate::model::url_path;

#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub enum Decision {
    Allow(Rule),
    Deny(Denial),
}

/// A rule that allows a request. It displays as the record's `rule`.
#[derive(Debug, Clone, PartialEq)]
pub enum Rule {
    Allow(Pattern),
    AllowFile(Pattern),
    SandboxGrant(Pattern),
    ProfileGrant(Pattern),
    UserGrant(Pattern),
    Setup(Pattern),
    Paths(String),
    ExactPaths(String),
    /// The sandbox was made with it.
    Repository(String),
}

/// A rule that refuses a request. It displays as the record's `rule`.
#[derive(Debug, Clone, PartialEq)]
pub enum Denial {
    /// The sandbox has no owner who may use its profile.
    NoAccess,
    /// No rule allows the host.
    NotListed,
    /// The address is in none of the Internet's public ranges.
    Private,
    /// The address is in this range of `[egress] deny`.
    Range(IpNet),
    /// The name has no address on the gateway, and the operator did not list it.
    Unresolved,
    /// The request names no valid host, or its `Host` names another.
    Malformed,
    /// The TLS server name is not the host that was allowed.
    ServerName,
    NoCredential,
    Method,
    Path,
    /// The provider would fetch or run something.
    ServerTools,
    /// The request had to be read, and could not be.
    Unreadable,
    /// There is a budget, and what the request uses could not be counted.
    Unmetered,
    Budget,
    /// The sandbox was not made with this repository.
    Repository,
}

/// What an open stream rests on. It may stay open while the policy [upholds](Policy::upholds) this.
#[derive(Clone)]
pub enum Basis {
    /// `address` is `None` for a name that only the company's proxy could resolve.
    Host {
        target: Target,
        address: Option<IpAddr>,
    },
    Credential(Arc<CredentialUse>),
    /// With the forge as it was then. `rules` is `None` for a repository that is only read.
    Forge {
        name: CredentialName,
        settings: Arc<Forge>,
        rules: Option<PushRules>,
    },
    Door {
        path: String,
        to: String,
    },
    Preview {
        port: u16,
        token: String,
    },
}

/// A request that was sent with a secret.
pub struct CredentialUse {
    pub name: CredentialName,
    /// The credential as it was then.
    pub settings: Credential,
    pub method: Method,
    pub path: String,
    pub is_operators_secret: bool,
}

/// All the rules of one sandbox, at one moment.
pub struct Policy {
    pub config: Arc<Config>,
    /// `None` for a spare.
    pub owner: Option<UserName>,
    pub sandbox: SandboxName,
    pub allow_file: Option<Arc<AllowFile>>,
    pub sandbox_grants: Arc<Record>,
    pub profile_grants: Arc<Record>,
    pub user_grants: Arc<Record>,
    /// Whether the profile's `setup_allow` is open.
    pub is_in_setup: bool,
    pub now: Timestamp,
}

impl Policy {
    /// The sandbox's owner and profile, for as long as that user exists and may use it.
    pub fn access(&self) -> Option<(&UserName, &Profile)> {
        let owner = self.owner.as_ref()?;
        let profile = self.config.profiles.get(&self.sandbox.profile)?;
        let user = self.config.users.get(owner)?;
        user.may_use(&self.sandbox.profile)
            .then_some((owner, profile))
    }

    /// Whether `target` may be looked up. Its addresses must then pass [`Self::check_address`].
    pub fn decide_host(&self, target: &Target) -> Decision {
        let Some((_, profile)) = self.access() else {
            return Decision::Deny(Denial::NoAccess);
        };
        let in_file = self.allow_file.iter().flat_map(|file| &file.patterns);
        let approvals = profile.egress.approvals;
        let granted =
            |record: &Record| first_match(record.hosts_in_force(approvals, self.now), target);
        let rule = first_match(&profile.egress.allow, target)
            .map(Rule::Allow)
            .or_else(|| first_match(in_file, target).map(Rule::AllowFile))
            .or_else(|| granted(&self.sandbox_grants).map(Rule::SandboxGrant))
            .or_else(|| granted(&self.profile_grants).map(Rule::ProfileGrant))
            .or_else(|| granted(&self.user_grants).map(Rule::UserGrant))
            .or_else(|| first_match(self.setup_allow(profile), target).map(Rule::Setup));
        rule.map_or(Decision::Deny(Denial::NotListed), Decision::Allow)
    }

    pub fn is_quiet(&self, target: &Target) -> bool {
        self.access()
            .is_some_and(|(_, it)| first_match(&it.egress.quiet, target).is_some())
    }

    fn setup_allow<'a>(&self, profile: &'a Profile) -> &'a [Pattern] {
        match self.is_in_setup {
            true => &profile.egress.setup_allow,
            false => &[],
        }
    }

    /// The address that the operator gave for `host`, in the place of a look-up.
    pub fn pin(&self, host: &HostName) -> Option<IpAddr> {
        let (_, profile) = self.access()?;
        profile.egress.hosts.get(host).copied()
    }

    /// Whether an allowed host may be dialled at `address`. Only a pin leads to a private one.
    pub fn check_address(&self, host: &HostName, address: IpAddr) -> Result<(), Denial> {
        check_address(&self.config, self.pin(host), address)
    }

    /// Whether an allowed host may go to the company's proxy with no check of its address. It may
    /// be on the intranet, so the operator must have named it.
    pub fn check_unresolved(&self, target: &Target) -> Result<(), Denial> {
        let (_, profile) = self.access().ok_or(Denial::NoAccess)?;
        let in_file = self.allow_file.iter().flat_map(|file| &file.patterns);
        let listed = (profile.egress.allow.iter().chain(in_file))
            .chain(self.setup_allow(profile))
            .chain(self.sandbox_grants.hosts_in_force(false, self.now))
            .chain(self.profile_grants.hosts_in_force(false, self.now));
        let named = first_match(listed.filter(|it| !it.is_any_host()), target);
        named.map(drop).ok_or(Denial::Unresolved)
    }

    pub fn credential(&self, name: &str) -> Result<(&CredentialName, &Credential), Denial> {
        let (_, profile) = self.access().ok_or(Denial::NoAccess)?;
        profile
            .credentials
            .get_key_value(name)
            .ok_or(Denial::NoCredential)
    }

    /// The socket on the gateway's side that the door at `path` leads to.
    pub fn door(&self, path: &str) -> Option<String> {
        let (owner, profile) = self.access()?;
        let door = profile.doors.iter().find(|door| door.path == path)?;
        Some(door.to.expand(owner, &self.sandbox.to_string()))
    }

    /// The sandbox's owner, for as long as its previews may be served.
    pub fn preview_owner(&self) -> Option<&UserName> {
        let (owner, profile) = self.access()?;
        profile.forwarding.then_some(owner)
    }

    /// Whether a stream that was opened on `basis` may stay open.
    pub fn upholds(&self, basis: &Basis) -> bool {
        match basis {
            Basis::Host { target, address } => {
                let checked = match address {
                    Some(address) => self.check_address(&target.host, *address),
                    None => self.check_unresolved(target),
                };
                matches!(self.decide_host(target), Decision::Allow(_)) && checked.is_ok()
            }
            Basis::Credential(used) => self.upholds_credential(used),
            Basis::Forge {
                name,
                settings,
                rules,
            } => self.access().is_some_and(|(owner, profile)| {
                let forge = self.config.forge_for(&self.sandbox.profile, name);
                forge.is_ok_and(|it| it == &**settings)
                    && rules
                        .iter()
                        .all(|it| *it == profile.git.rules_for(owner, &self.sandbox))
            }),
            Basis::Door { path, to } => self.door(path).as_ref() == Some(to),
            Basis::Preview { port, token } => {
                self.preview_owner().is_some()
                    && self.sandbox_grants.previews.get(port) == Some(token)
            }
        }
    }

    fn upholds_credential(&self, used: &CredentialUse) -> bool {
        let Ok((_, now)) = self.credential(&used.name) else {
            return false;
        };
        let then = &used.settings;
        let has_same_source =
            now.secret_file == then.secret_file && now.secret_env == then.secret_env;
        now.upstream == then.upstream
            && (has_same_source || !used.is_operators_secret)
            && matches!(
                decide_credential(now, &used.method, &used.path),
                Decision::Allow(_)
            )
    }
}

/// Whether a host whose pin is `pinned` may be dialled at `address`.
pub fn check_address(
    config: &Config,
    pinned: Option<IpAddr>,
    address: IpAddr,
) -> Result<(), Denial> {
    if pinned == Some(address) {
        return Ok(());
    }
    let mut denied = config.egress.deny.iter().map(|range| range.0);
    match denied.find(|range| addresses::leads_into(address, range)) {
        Some(range) => Err(Denial::Range(range)),
        None if addresses::is_public(address) => Ok(()),
        None => Err(Denial::Private),
    }
}

/// Whether a request may be sent with the credential's secret. `path` has no query.
pub fn decide_credential(credential: &Credential, method: &Method, path: &str) -> Decision {
    if !credential.allows_method(method) {
        return Decision::Deny(Denial::Method);
    }
    if !url_path::is_plain(path) {
        return Decision::Deny(Denial::Path);
    }
    if credential.exact_paths.iter().any(|exact| exact == path) {
        return Decision::Allow(Rule::ExactPaths(path.to_owned()));
    }
    let mut prefixes = credential.paths.iter();
    match prefixes.find(|prefix| url_path::is_beneath(path, prefix)) {
        Some(prefix) => Decision::Allow(Rule::Paths(prefix.clone())),
        None => Decision::Deny(Denial::Path),
    }
}

fn first_match<'a>(
    patterns: impl IntoIterator<Item = &'a Pattern>,
    target: &Target,
) -> Option<Pattern> {
    patterns
        .into_iter()
        .find(|pattern| pattern.allows(target))
        .cloned()
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow(pattern) => write!(f, "allow {pattern}"),
            Self::AllowFile(pattern) => write!(f, "allow_file {pattern}"),
            Self::SandboxGrant(pattern) => write!(f, "grant {pattern}"),
            Self::ProfileGrant(pattern) => write!(f, "profile_grant {pattern}"),
            Self::UserGrant(pattern) => write!(f, "user_grant {pattern}"),
            Self::Setup(pattern) => write!(f, "setup_allow {pattern}"),
            Self::Paths(prefix) => write!(f, "paths {prefix}"),
            Self::ExactPaths(path) => write!(f, "exact_paths {path}"),
            Self::Repository(path) => write!(f, "repo {path}"),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoAccess => "no_access",
            Self::NotListed => "not_listed",
            Self::Private => "private",
            Self::Range(range) => return write!(f, "deny {range}"),
            Self::Unresolved => "unresolved",
            Self::Malformed => "malformed",
            Self::ServerName => "server_name",
            Self::NoCredential => "no_credential",
            Self::Method => "method",
            Self::Path => "path",
            Self::ServerTools => "server_tools",
            Self::Unreadable => "unreadable",
            Self::Unmetered => "unmetered",
            Self::Budget => "budget",
            Self::Repository => "repo",
        })
    }
}
