//! The config file: its top level, and loading it.

mod audit;
mod budget;
mod checkpoints;
mod credential;
mod engine;
mod error;
mod extends;
mod forge;
mod git;
mod inherited;
mod limits;
mod mounts;
mod network;
mod profile;
mod roster;
mod service;
mod template;
mod units;
mod upstream_proxy;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

pub use audit::{AuditSettings, OnFailure};
pub use budget::{Budget, Price, Prices};
pub use checkpoints::CheckpointSettings;
pub use credential::{Api, Credential, Upstream};
pub use engine::{EngineKind, EngineSettings, LinkChoice};
pub use error::ConfigError;
use error::ValidationError;
pub use forge::{Forge, ForgeKind};
#[cfg(test)]
pub use git::GitSettings;
pub use git::PushRules;
pub use limits::Limits;
pub use mounts::Mode;
pub use profile::{Home, Profile, Transport};
pub use roster::{AddedUser, Roster, Share};
pub use service::Service;
pub use units::{Address, Cpus, MIN_MEMORY, Period, Size};

use crate::model::error::Error;
use crate::model::names::{CredentialName, HostAlias, Instance, ProfileName, UserName};
use crate::model::repository::{RepoUrl, Repository, Start};
use crate::model::text;

use tokio::sync::watch;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub listen: Address,
    pub state_dir: PathBuf,
    pub instance: Option<Instance>,
    /// What users type after `ssh`, for the commands that the gateway suggests.
    pub host_alias: HostAlias,
    pub trusted_user_cas: Option<PathBuf>,
    pub revoked_keys: Option<PathBuf>,
    pub metrics_listen: Option<Address>,
    pub preview_listen: Option<Address>,
    pub preview_url: Option<network::PreviewUrl>,
    pub engine: EngineSettings,
    pub egress: network::GatewayEgress,
    pub notify: network::NotifySettings,
    pub forges: BTreeMap<CredentialName, Forge>,
    pub prices: Prices,
    pub limits: Limits,
    pub audit: AuditSettings,
    /// The file's, and those of the roster.
    pub users: BTreeMap<UserName, User>,
    pub profiles: BTreeMap<ProfileName, Profile>,
    #[serde(skip)]
    pub roster: Arc<Roster>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: Address(SocketAddr::from(([127, 0, 0, 1], 2222))),
            state_dir: "state".into(),
            instance: None,
            host_alias: HostAlias::default(),
            trusted_user_cas: None,
            revoked_keys: None,
            preview_listen: None,
            metrics_listen: None,
            preview_url: None,
            engine: EngineSettings::default(),
            egress: network::GatewayEgress::default(),
            notify: network::NotifySettings::default(),
            forges: BTreeMap::new(),
            prices: Prices::default(),
            limits: Limits::default(),
            audit: AuditSettings::default(),
            users: BTreeMap::new(),
            profiles: BTreeMap::new(),
            roster: Arc::default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct User {
    pub authorized_keys: Option<PathBuf>,
    pub profiles: Option<Vec<ProfileName>>,
    pub admin: bool,
    pub max_sandboxes: usize,
    pub budget: Option<Budget>,
    /// Whether the keys of `key add` count.
    pub manage_keys: bool,
    /// Whether they are from the roster.
    #[serde(skip)]
    pub is_added: bool,
}

impl Default for User {
    fn default() -> Self {
        Self {
            authorized_keys: None,
            profiles: None,
            admin: false,
            max_sandboxes: 20,
            budget: None,
            manage_keys: false,
            is_added: false,
        }
    }
}

impl User {
    pub fn may_use(&self, profile: &ProfileName) -> bool {
        self.profiles
            .as_ref()
            .is_none_or(|own| own.contains(profile))
    }
}

impl Config {
    /// Blocks on the disk.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::from_file(path, &text::read(path))
    }

    /// Parses what came of reading the file at `path`.
    pub fn from_file(path: &Path, source: &std::io::Result<String>) -> Result<Self, ConfigError> {
        let source = source
            .as_ref()
            .map_err(|error| ConfigError::unreadable(path, error))?;
        let file =
            std::path::absolute(path).map_err(|error| ConfigError::unreadable(path, &error))?;
        Self::parse(source, file.parent().unwrap_or(&file))
            .map_err(|invalid| invalid.locate(path, source))
    }

    fn parse(source: &str, dir: &Path) -> Result<Self, ValidationError> {
        let mut document = DeTable::parse(source).map_err(ValidationError::syntax)?;
        extends::resolve(document.get_mut())?;
        let mut config: Self =
            serde_path_to_error::deserialize(Deserializer::from(document.clone()))
                .map_err(ValidationError::shape)?;
        let written = toml::Table::deserialize(Deserializer::from(document));
        config.validate(&written.map_err(ValidationError::syntax)?)?;
        let writable: Vec<String> = (config.profiles.values())
            .flat_map(|profile| &profile.mounts)
            .filter(|mount| mount.mode == Mode::Rw)
            .filter_map(|mount| Some(mount.source.as_ref()?.to_string()))
            .collect();
        for profile in config.profiles.values_mut() {
            config.engine.adapt(profile);
            // With no user named, a command in an existing container runs as that container's.
            if profile.container.is_some() {
                profile.run_as.take_if(|user| user.is_image());
            }
            if profile.mounts.iter().any(|mount| mount.guard_git) {
                profile.writable_sources = writable.clone();
            }
        }
        for path in config.paths() {
            *path = dir.join(&*path);
        }
        config.state_dir = dir.join(&config.state_dir);
        Ok(config)
    }

    /// The files and folders that it names, but for `state_dir`.
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let keys = self
            .users
            .values_mut()
            .map(|user| &mut user.authorized_keys);
        let inputs = self.profiles.values_mut().flat_map(Profile::paths);
        let forges = self.forges.values_mut();
        let forges = forges.flat_map(|it| [&mut it.ca_file, &mut it.secret_file]);
        let optional = keys.chain(inputs).chain(forges).chain([
            &mut self.trusted_user_cas,
            &mut self.revoked_keys,
            &mut self.engine.kubeconfig,
        ]);
        optional.flatten()
    }

    fn validate(&self, written: &toml::Table) -> Result<(), ValidationError> {
        self.engine
            .validate(&keys_in(written.get("engine")))
            .map_err(|invalid| invalid.under(&["engine"]))?;
        for (name, user) in &self.users {
            if user.authorized_keys.is_none()
                && !user.manage_keys
                && self.trusted_user_cas.is_none()
            {
                let message =
                    "needs `authorized_keys`, unless `trusted_user_cas` or `manage_keys` is set";
                return Err(ValidationError::at(&["users", name], message));
            }
            if let Some(budget) = &user.budget {
                budget
                    .validate(true)
                    .map_err(|it| it.under(&["users", name]))?;
            }
            for wanted in user.profiles.iter().flatten() {
                if !self.profiles.contains_key(wanted) {
                    let invalid = ValidationError::at(
                        &["users", name, "profiles"],
                        format!("there is no profile `{wanted}`"),
                    );
                    return Err(
                        invalid.suggesting(wanted, self.profiles.keys().map(|name| &**name))
                    );
                }
            }
        }
        for (name, profile) in &self.profiles {
            let keys = keys_in(written.get("profiles").and_then(|all| all.get(&**name)));
            self.engine
                .admit(profile, &keys)
                .and_then(|()| profile.validate(keys.into_iter()))
                .map_err(|invalid| invalid.under(&["profiles", name]))?;
        }
        self.validate_forges()?;
        self.validate_mounts()
    }

    /// With `roster` in the place of its own. A user of the file wins over an added one.
    pub fn with_roster(mut self, roster: Arc<Roster>) -> Self {
        self.users.retain(|_, user| !user.is_added);
        for (name, added) in &roster.users {
            self.users.entry(name.clone()).or_insert_with(|| User {
                profiles: added.profiles.clone(),
                admin: added.admin,
                manage_keys: true,
                is_added: true,
                ..User::default()
            });
        }
        Self { roster, ..self }
    }

    /// Fails if `{user}` in a mount would give some user more than was meant.
    pub fn check_user_names(&self) -> Result<(), String> {
        self.validate_mounts().map_err(|it| it.into_message())
    }

    fn validate_mounts(&self) -> Result<(), ValidationError> {
        let profiles = self.profiles.iter();
        let mounts: Vec<_> = profiles.map(|(name, it)| (name, it.all_mounts())).collect();
        mounts::validate(&mounts, &self.users.keys().collect::<Vec<_>>())
    }

    fn validate_forges(&self) -> Result<(), ValidationError> {
        for (name, forge) in &self.forges {
            forge.validate().map_err(|it| it.under(&["forges", name]))?;
        }
        for (name, profile) in &self.profiles {
            if let Some(unknown) = profile
                .git
                .forges
                .iter()
                .find(|it| !self.forges.contains_key(*it))
            {
                let key = ["profiles", name, "git", "forges"];
                let invalid = ValidationError::at(&key, format!("there is no forge `{unknown}`"));
                return Err(invalid.suggesting(unknown, self.forges.keys().map(|it| &**it)));
            }
            if let Some(both) = profile
                .credentials
                .keys()
                .find(|it| self.forges.contains_key(*it))
            {
                let message =
                    "a forge has this name, and this would get the token for that; rename one";
                return Err(ValidationError::at(
                    &["profiles", name, "credentials", both],
                    message,
                ));
            }
        }
        Ok(())
    }

    /// The forge `name`, for as long as `profile` has it.
    pub fn forge_for(&self, profile: &ProfileName, name: &CredentialName) -> Result<&Forge, Error> {
        let has_it = self
            .profiles
            .get(profile)
            .is_some_and(|it| it.git.forges.contains(name));
        self.forges.get(name).filter(|_| has_it).ok_or_else(|| {
            Error::denied(format!(
                "the profile {profile} no longer has the forge {name}"
            ))
            .with_hint("ask the gateway's operator")
        })
    }

    /// The repository that `url` names, on one of `profile`'s forges.
    pub fn locate(&self, profile: &ProfileName, url: &str) -> Result<(Repository, Start), Error> {
        let url = RepoUrl::parse(url).map_err(|why| Error::invalid(format!("that {why}")))?;
        let names = self
            .profiles
            .get(profile)
            .into_iter()
            .flat_map(|it| &it.git.forges);
        let forges = Vec::from_iter(names.filter_map(|name| self.forges.get_key_value(name)));
        if let Some(located) = forges.iter().find_map(|(name, it)| it.locate(name, &url)) {
            return located.map_err(|why| Error::invalid(format!("that URL {why}")));
        }
        let hint = match Vec::from_iter(forges.iter().map(|it| it.1.url.to_string()))
            .join(", ")
            .as_str()
        {
            "" => {
                "ask the gateway's operator to add one to `[forges]` and to its `git.forges`".into()
            }
            urls => format!("it has {urls}"),
        };
        let message = format!(
            "that URL, at {:.100}, is on no forge of the profile {profile}",
            url.host
        );
        Err(Error::not_found(message).with_hint(hint))
    }
}

/// The keys that the file gives in a table, as opposed to those with their defaults.
fn keys_in(table: Option<&toml::Value>) -> Vec<&str> {
    let table = table.and_then(toml::Value::as_table).into_iter().flatten();
    table.map(|(key, _)| key.as_str()).collect()
}

/// The config in force, which a reload replaces whole.
#[derive(Debug, Clone)]
pub struct LiveConfig(watch::Sender<Arc<Config>>);

impl LiveConfig {
    pub fn new(config: Config) -> Self {
        Self(watch::Sender::new(Arc::new(config)))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }

    /// Tells of each later reload.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.0.subscribe()
    }

    /// Takes a new config from the file. The roster stays.
    pub fn replace(&self, config: Config) {
        (self.0).send_modify(|it| *it = config.with_roster(it.roster.clone()).into());
    }

    pub fn set_roster(&self, roster: Arc<Roster>) {
        (self.0).send_modify(|it| *it = Config::clone(it).with_roster(roster).into());
    }
}

#[cfg(test)]
impl Config {
    pub fn from_text(source: &str) -> Result<Self, String> {
        Self::parse(source, Path::new("/etc/arq"))
            .map_err(|invalid| invalid.locate(Path::new("g.toml"), source).to_string())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn errors_name_the_file_line_and_key() {
        for (source, expected) in [
            (
                "\nlisen = 1",
                "g.toml:2: lisen: unknown key; did you mean `listen`?",
            ),
            (
                "[profiles.a]\ncontainer = 'c'\nwork_dir = '/'",
                "g.toml:3: profiles.a.work_dir: unknown key; did you mean `workdir`?",
            ),
            (
                "[profiles.a]\ntransport = 'drect'",
                "g.toml:2: profiles.a.transport: unknown value `drect`; did you mean `direct`?",
            ),
            (
                "[limits]\nlogin_timeout = 'soon'",
                "g.toml:2: limits.login_timeout: \"soon\" is not a duration",
            ),
            (
                "[limits]\nmax_channels = 0",
                "g.toml:2: limits.max_channels: ",
            ),
            (
                "\n[users.a]\nadmin = true",
                "g.toml:2: users.a: needs `authorized_keys`",
            ),
            (
                "[users.a]\nauthorized_keys = 'k'\nprofiles = ['deb']\n[profiles.dev]\ncontainer = 'c'",
                "g.toml:3: users.a.profiles: there is no profile `deb`; did you mean `dev`?",
            ),
            (
                "[profiles.arq]\ncontainer = 'c'",
                "g.toml:1: profiles.arq: \"arq\" is not a profile name",
            ),
            (
                "[profiles.a]\ncontainer = 'c'\nworkdir = 'rel'",
                "g.toml:3: profiles.a.workdir: ",
            ),
            (
                "[egress]\ndeny = ['example.com']",
                "g.toml:2: egress.deny: \"example.com\" is not a range of addresses",
            ),
            (
                "[egress]\ndeny = ['::ffff:203.0.113.0/120']",
                "g.toml:2: egress.deny: \"::ffff:203.0.113.0/120\" holds IPv4 addresses",
            ),
            ("a = 1\nb = ", "g.toml:2: "),
        ] {
            let error = Config::from_text(source).unwrap_err();
            assert!(error.starts_with(expected), "{source:?} gave {error:?}");
        }
    }

    #[test]
    fn an_error_never_quotes_a_variables_value() {
        for env in [
            "env = { A = 73519 }",
            "env = 'A=73519'",
            "env = { A = \"73519\\u0000\" }",
            "env = ['A=73519']",
        ] {
            let error =
                Config::from_text(&format!("[profiles.a]\ncontainer = 'c'\n{env}")).unwrap_err();
            assert!(
                error.starts_with("g.toml:3: profiles.a.env") && !error.contains("73519"),
                "{error}"
            );
        }
    }

    #[test]
    fn relative_paths_start_at_the_files_folder() {
        let config =
            Config::from_text("revoked_keys = '/r'\n[users.a]\nauthorized_keys = 'keys/a'")
                .unwrap();
        assert_eq!(config.state_dir, Path::new("/etc/arq/state"));
        assert_eq!(config.revoked_keys.as_deref(), Some(Path::new("/r")));
        assert_eq!(
            config.users["a"].authorized_keys.as_deref(),
            Some(Path::new("/etc/arq/keys/a"))
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_loads_or_gets_a_located_error(source in r#"(\[(users|profiles|limits)(\.[aé])?\]\n|(listen|admin|container|env|é) ?= ?(1|'x'|\{\}|\[|é)\n|\PC){0,8}"#) {
            if let Err(error) = Config::from_text(&source) {
                prop_assert!(error.starts_with("g.toml:"), "{}", error);
            }
        }
    }
}
