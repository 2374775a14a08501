//! A `[profiles.NAME]` table: where a login leads and what runs there.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::budget::Budget;
use super::checkpoints::CheckpointSettings;
use super::credential::Credential;
use super::error::ValidationError;
use super::git::GitSettings;
use super::mounts::{self, Mount};
use super::network::{Door, EgressSettings};
use super::service::Service;
use super::units::{Cpus, MIN_DISK, MIN_MEMORY, Period, Size};
use crate::model::images::ImagePattern;
use crate::model::names::{
    CredentialName, ImageName, ResourceName, RunAs, ServiceName, VariableName,
};

/// The keys that apply to every kind of profile. Any other is for sandboxes, or is `transport`.
const COMMON_KEYS: [&str; 10] = [
    "run_as",
    "workdir",
    "command",
    "bypass_args",
    "require_env",
    "env",
    "accept_env",
    "forwarding",
    "agent_forwarding",
    "record",
];
const MAX_SPARES: usize = 100;
/// Below this the engine's own helper, or the guest, cannot start.
const MIN_PIDS: u32 = 16;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Profile {
    pub container: Option<ResourceName>,
    pub image: Option<ImageName>,
    pub dockerfile: Option<PathBuf>,
    /// What `--image` may name.
    pub images: Vec<ImagePattern>,
    /// An image whose agents are added to whatever image a sandbox has.
    pub tools: Option<ImageName>,
    pub transport: Transport,

    pub run_as: Option<RunAs>,
    pub workdir: Option<String>,
    pub command: Option<Vec<String>>,
    pub bypass_args: Vec<String>,
    pub require_env: Vec<VariableName>,
    pub env: BTreeMap<VariableName, String>,
    pub accept_env: Vec<String>,
    pub forwarding: bool,
    pub agent_forwarding: bool,
    pub record: bool,

    pub lifetime: Lifetime,
    pub detachable: bool,
    pub resume_args: Vec<String>,
    pub spares: usize,
    pub cpus: Cpus,
    pub memory: Size,
    pub max_cpus: Option<Cpus>,
    pub max_memory: Option<Size>,
    /// `None` on an engine that has no such limit.
    pub pids: Option<NonZeroU32>,
    pub read_only: bool,
    pub network: ResourceName,
    pub home: Home,
    pub runtime: Option<ResourceName>,
    pub skeleton: Option<PathBuf>,
    /// A shell command that runs when a sandbox is made.
    pub setup: Option<String>,
    pub setup_timeout: Period,
    pub services: BTreeMap<ServiceName, Service>,
    pub idle_stop: Option<Period>,
    pub max_runtime: Option<Period>,
    /// For all of a sandbox's own files together.
    pub disk: Option<Size>,
    pub mounts: Vec<Mount>,
    pub egress: EgressSettings,
    pub credentials: BTreeMap<CredentialName, Credential>,
    pub git: GitSettings,
    /// For each sandbox.
    pub budget: Option<Budget>,
    pub checkpoints: CheckpointSettings,
    pub doors: Vec<Door>,
    /// The `rw` sources of all profiles, if one of its mounts has `guard_git`.
    #[serde(skip)]
    pub writable_sources: Vec<String>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            container: None,
            image: None,
            dockerfile: None,
            images: Vec::new(),
            tools: None,
            transport: Transport::Auto,
            run_as: None,
            workdir: None,
            command: None,
            bypass_args: Vec::new(),
            require_env: Vec::new(),
            env: BTreeMap::new(),
            accept_env: vec!["LANG".into(), "LC_*".into()],
            forwarding: true,
            agent_forwarding: false,
            lifetime: Lifetime::Persistent,
            spares: 0,
            record: false,
            detachable: false,
            resume_args: Vec::new(),
            cpus: Cpus::whole(2),
            memory: Size(2 << 30),
            max_cpus: None,
            max_memory: None,
            pids: NonZeroU32::new(1024),
            read_only: true,
            network: ResourceName::none(),
            home: Home::Own,
            runtime: None,
            skeleton: None,
            setup: None,
            setup_timeout: Period(Duration::from_secs(30 * 60)),
            services: BTreeMap::new(),
            idle_stop: None,
            max_runtime: None,
            disk: None,
            mounts: Vec::new(),
            egress: EgressSettings::default(),
            credentials: BTreeMap::new(),
            git: GitSettings::default(),
            budget: None,
            checkpoints: CheckpointSettings::default(),
            doors: Vec::new(),
            writable_sources: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Auto,
    Direct,
    Guest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lifetime {
    Persistent,
    Ephemeral,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Home {
    Own,
    Shared,
}

impl Profile {
    /// "container", "persistent" or "ephemeral".
    pub fn kind(&self) -> &'static str {
        match (&self.container, self.lifetime) {
            (Some(_), _) => "container",
            (None, Lifetime::Persistent) => "persistent",
            (None, Lifetime::Ephemeral) => "ephemeral",
        }
    }

    pub fn is_persistent(&self) -> bool {
        self.container.is_none() && self.lifetime == Lifetime::Persistent
    }

    /// Whether it makes sandboxes whose only way out is the link.
    pub fn is_offline(&self) -> bool {
        self.container.is_none() && self.network == ResourceName::none()
    }

    pub fn wants_resolver(&self) -> bool {
        self.is_offline() && self.egress.resolver
    }

    /// Whether `run_as` names root, in any image.
    pub fn runs_as_root(&self) -> bool {
        self.run_as.as_ref().is_some_and(RunAs::is_root)
    }

    /// The files that it names on the gateway's side.
    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut Option<PathBuf>> {
        let credentials = self
            .credentials
            .values_mut()
            .flat_map(|credential| [&mut credential.secret_file, &mut credential.ca_file]);
        credentials.chain([
            &mut self.dockerfile,
            &mut self.skeleton,
            &mut self.egress.allow_file,
        ])
    }

    /// Its `mounts`, with those that `guard_git` adds.
    pub fn all_mounts(&self) -> Vec<Mount> {
        mounts::with_git_guards(&self.mounts)
    }

    pub fn max_cpus(&self) -> Cpus {
        self.max_cpus.unwrap_or(self.cpus)
    }

    pub fn max_memory(&self) -> Size {
        self.max_memory.unwrap_or(self.memory)
    }

    pub fn accepts(&self, variable: &str) -> bool {
        self.accept_env
            .iter()
            .any(|wanted| crate::model::pattern::matches(wanted, variable))
    }

    /// `written` is the keys that the file gives, as opposed to those with their defaults.
    pub(super) fn validate<'a>(
        &self,
        mut written: impl Iterator<Item = &'a str>,
    ) -> Result<(), ValidationError> {
        match (&self.container, &self.image, &self.dockerfile) {
            (Some(_), None, None) => {
                if let Some(key) = written.find(|key| {
                    !COMMON_KEYS.contains(key) && !["container", "transport"].contains(key)
                }) {
                    return Err(ValidationError::at(
                        &[key],
                        "applies only to a profile with `image` or `dockerfile`",
                    ));
                }
            }
            (None, Some(_), None) | (None, None, Some(_)) => {
                if written.any(|key| key == "transport") {
                    return Err(ValidationError::at(
                        &["transport"],
                        "applies only to a profile with `container`",
                    ));
                }
            }
            _ => {
                return Err(ValidationError::at(
                    &[],
                    "needs exactly one of `container`, `image` and `dockerfile`",
                ));
            }
        }
        for (name, credential) in &self.credentials {
            credential
                .validate()
                .map_err(|invalid| invalid.under(&["credentials", name]))?;
        }
        self.validate_services()?;
        self.checkpoints
            .validate()
            .map_err(|it| it.under(&["checkpoints"]))?;
        self.budget.map_or(Ok(()), |it| it.validate(false))?;
        match self.rules().into_iter().find(|(_, wrong, _)| *wrong) {
            Some((key, _, message)) => Err(ValidationError::at(&[key], message)),
            None => Ok(()),
        }
    }

    fn validate_services(&self) -> Result<(), ValidationError> {
        let mut earlier: Vec<(&ServiceName, &Service)> = Vec::new();
        for (name, service) in &self.services {
            let place = ["services", name];
            service.validate().map_err(|it| it.under(&place))?;
            // Two that are only for --with may be alternatives, such as versions of one server.
            let clashes = |other: &Service| {
                other.port.is_some()
                    && other.port == service.port
                    && (other.default || service.default)
            };
            if let Some((other, _)) = earlier.iter().find(|(_, other)| clashes(other)) {
                let message = format!("the service {other} has that port, on the same loopback");
                return Err(ValidationError::at(&["port"], message).under(&place));
            }
            earlier.push((name, service));
        }
        Ok(())
    }

    /// Each rule as its key, whether it is broken, and what to say.
    fn rules(&self) -> Vec<(&'static str, bool, &'static str)> {
        const NUL: &str = "cannot hold a NUL character";
        const NO_COMMAND: &str = "needs `command`";
        fn has_nul<'a>(texts: impl IntoIterator<Item = &'a String>) -> bool {
            texts.into_iter().any(|text| text.contains('\0'))
        }
        let ephemeral = self.lifetime == Lifetime::Ephemeral;
        let relative =
            |dir: &String| !(dir.starts_with('/') || dir == "~" || dir.starts_with("~/"));
        vec![
            (
                "workdir",
                self.workdir.iter().any(relative),
                "must be an absolute path, `~` or `~/FOLDER`",
            ),
            ("workdir", has_nul(&self.workdir), NUL),
            (
                "command",
                self.command.iter().any(Vec::is_empty),
                "is empty; leave it out for the login shell",
            ),
            ("command", has_nul(self.command.iter().flatten()), NUL),
            (
                "bypass_args",
                self.command.is_none() && !self.bypass_args.is_empty(),
                NO_COMMAND,
            ),
            ("bypass_args", has_nul(&self.bypass_args), NUL),
            (
                "require_env",
                self.command.is_none() && !self.require_env.is_empty(),
                NO_COMMAND,
            ),
            ("env", has_nul(self.env.values()), NUL),
            (
                "spares",
                self.spares > 0 && !ephemeral,
                "needs lifetime = \"ephemeral\"",
            ),
            (
                "git",
                !self.git.begins_with_a_branch(),
                "of `push`, the first must be one branch, with no `*`, since `--repo` makes it",
            ),
            ("setup", has_nul(&self.setup), NUL),
            (
                "spares",
                self.spares > 0 && self.setup.is_some(),
                "a spare has no user yet, so it cannot run `setup`",
            ),
            (
                "egress",
                self.egress.keep_setup_hosts && !self.egress.approvals,
                "`keep_setup_hosts` makes grants of the owner's, so it needs `approvals = true`",
            ),
            ("spares", self.spares > MAX_SPARES, "must be at most 100"),
            (
                "spares",
                self.spares > 0 && self.mounts.iter().any(Mount::has_placeholder),
                "a spare has no user yet, so no mount can hold {user} or {sandbox}",
            ),
            (
                "home",
                ephemeral && self.home == Home::Shared,
                "an ephemeral sandbox cannot have a shared home",
            ),
            (
                "memory",
                self.memory < MIN_MEMORY,
                "must be at least 16MiB; write it with a unit, like \"2GiB\"",
            ),
            (
                "disk",
                self.disk.is_some_and(|disk| disk < MIN_DISK),
                "must be at least 16MiB; write it with a unit, like \"50GiB\"",
            ),
            (
                "max_memory",
                self.max_memory() < self.memory,
                "must be at least `memory`",
            ),
            (
                "max_cpus",
                self.max_cpus() < self.cpus,
                "must be at least `cpus`",
            ),
            (
                "egress",
                !self.is_offline()
                    && (!self.egress.allow.is_empty()
                        || !self.egress.setup_allow.is_empty()
                        || self.egress.allow_file.is_some()),
                "an allowlist holds only with network = \"none\"",
            ),
            (
                "doors",
                self.doors.iter().any(|door| {
                    !door.path.starts_with('/')
                        || door.path.len() > 107
                        || door.path.contains(['{', '\0'])
                }),
                "a door's `path` must be absolute, at most 107 bytes, and without placeholders",
            ),
            (
                "detachable",
                ephemeral && self.detachable,
                "an ephemeral sandbox ends with its connection, so it cannot be detachable",
            ),
            (
                "resume_args",
                !self.resume_args.is_empty() && (self.command.is_none() || !self.detachable),
                "needs `command` and `detachable = true`",
            ),
            ("resume_args", has_nul(&self.resume_args), NUL),
            (
                "pids",
                self.pids.is_some_and(|pids| pids.get() < MIN_PIDS),
                "must be at least 16",
            ),
            (
                "network",
                &*self.network == "host",
                "a sandbox cannot share the host's network; name a Docker network",
            ),
        ]
    }
}
