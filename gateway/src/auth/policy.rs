//! The one function that decides who may do what.
//!
//! A right that is lacking is `Denied` or `NotFound`, and is checked first. `Invalid` means only
//! that the profile is of the wrong kind, which ends no work that has begun.

use std::sync::Arc;

use arq_wire::Address;

use super::action::{Action, Resource};
use super::principal::Principal;
use super::restrictions::Restrictions;
use super::route::{Target, profile_of, user_of};
use crate::config::{Config, Profile, Transport};
use crate::model::error::Error;
use crate::model::names::{HostAlias, SandboxName, UserName};

/// A yes from [`authorize`], which alone can make one.
#[derive(Debug, Clone)]
pub struct Decision {
    config: Arc<Config>,
    target: Option<Target>,
    forced_command: Option<String>,
}

impl Decision {
    /// The config that it was made under.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// Where the action leads, if it enters or makes a sandbox.
    pub fn target(&self) -> Option<&Target> {
        self.target.as_ref()
    }

    /// What the key must run in the place of what its client asks for.
    pub fn forced_command(&self) -> Option<&str> {
        self.forced_command.as_deref()
    }
}

/// Decides whether `principal` may do `action` to `resource`. An action on a resource that it is
/// not meant for is refused.
pub fn authorize(
    config: &Arc<Config>,
    principal: &Principal,
    action: &Action,
    resource: &Resource,
) -> Result<Decision, Error> {
    let requester = Requester {
        config,
        name: &principal.user,
        is_admin: user_of(config, &principal.user)?.admin,
        key: &principal.restrictions,
    };
    let target = match action {
        Action::AllocatePty => requester.needs_pty().map(|()| None)?,
        Action::Session { .. }
        | Action::Sftp
        | Action::Signal
        | Action::ForwardAgent
        | Action::ForwardLocal(_)
        | Action::ForwardRemote(_) => Some(requester.open_channel(action, resource)?),
        Action::Control
        | Action::ReachPreviews(_)
        | Action::List
        | Action::ListProfiles
        | Action::ManageSecrets
        | Action::ManageKeys
        | Action::ListKeys
        | Action::Administer
        | Action::Share
        | Action::Inspect
        | Action::ReadLog
        | Action::ReadRecordings
        | Action::Create
        | Action::Fork
        | Action::ReadFiles
        | Action::Checkpoint
        | Action::Rewind
        | Action::SetUp
        | Action::Propose
        | Action::Stop
        | Action::Remove
        | Action::StartTerminal
        | Action::Watch
        | Action::Peek
        | Action::Send
        | Action::ReadEgress
        | Action::Allow
        | Action::Revoke
        | Action::Preview { .. }
        | Action::ClosePreview => requester.give_command(action, resource)?,
    };
    Ok(Decision {
        config: config.clone(),
        target,
        forced_command: principal.restrictions.command.clone(),
    })
}

/// The error for a sandbox that does not exist, and so also for one that is someone else's.
pub fn no_such_sandbox(word: &str, host: &HostAlias) -> Error {
    let hint = if word.contains('/') {
        format!("`ssh arq@{host} ls` lists yours, and an admin's `ls --all` everyone's")
    } else {
        format!("`ssh arq@{host} ls` lists yours")
    };
    Error::not_found(format!("there is no sandbox {word:.140}")).with_hint(hint)
}

struct Requester<'a> {
    config: &'a Config,
    name: &'a UserName,
    is_admin: bool,
    key: &'a Restrictions,
}

impl Requester<'_> {
    /// Channels lead only into one's own sandboxes, even for an admin.
    fn open_channel(&self, action: &Action, resource: &Resource) -> Result<Target, Error> {
        let Resource::Sandbox { owner, name } = resource else {
            return Err(mismatch());
        };
        if owner != self.name {
            return Err(self.hidden(owner, name));
        }
        let profile = profile_of(self.config, owner, &name.to_string())?;
        match action {
            Action::Session { terminal: true } => self.needs_pty()?,
            // As with sshd, a forced command takes no signals, and runs in the place of SFTP.
            Action::Signal => require(
                self.key.command.is_none(),
                "a forced command takes no signals",
            )?,
            Action::Sftp if self.key.command.is_none() => needs_guest(name, profile, "SFTP")?,
            Action::ForwardAgent => {
                require(self.key.agent_forwarding, KEY_BARS_FORWARD)?;
                let barred = format!(
                    "the profile {} does not allow agent forwarding",
                    name.profile
                );
                require(profile.agent_forwarding, &barred)?;
                needs_guest(name, profile, "agent forwarding")?;
            }
            Action::ForwardLocal(address) | Action::ForwardRemote(address) => {
                let key_allows = match action {
                    Action::ForwardLocal(_) => self.key.may_open(address),
                    _ => self.key.may_listen(address),
                };
                require(key_allows, KEY_BARS_FORWARD)?;
                needs_forwarding(name, Some(profile))?;
                needs_guest(name, profile, "forwarding")?;
            }
            Action::Session { terminal: false } | Action::Sftp => {}
            _ => return Err(mismatch()),
        }
        target(owner, name, profile)
    }

    fn give_command(&self, action: &Action, resource: &Resource) -> Result<Option<Target>, Error> {
        if self.key.restricted || self.key.command.is_some() {
            return Err(Error::denied(
                "a key with `restrict` or a forced command gets no control commands",
            )
            .with_hint("use another key"));
        }
        match (action, resource) {
            (Action::Control, Resource::Gateway) => {}
            (Action::ReachPreviews(address), Resource::Gateway) => {
                require(self.key.may_open(address), KEY_BARS_FORWARD)?;
            }
            (Action::Administer, Resource::Gateway) => {
                require(self.is_admin, "only an admin may do that")?
            }
            (Action::ListKeys | Action::ManageKeys, Resource::User(user)) => {
                self.act_on_keys(action, user)?
            }
            (Action::List, Resource::Everyone) => {
                require(self.is_admin, "only an admin may use --all")?
            }
            (Action::List, Resource::User(owner))
            | (Action::Remove, Resource::SharedHome { owner, .. }) => {
                self.needs_to_act_for(owner)?
            }
            (Action::ListProfiles | Action::ManageSecrets, Resource::User(user)) => {
                require(
                    user == self.name,
                    "profiles and secrets are their own user's alone",
                )?;
            }
            (Action::ReadEgress | Action::Allow | Action::Revoke, Resource::User(user)) => {
                require(user == self.name, "--mine is for one's own sandboxes")?;
                if *action == Action::Allow {
                    self.needs_any_approvals()?;
                }
            }
            (Action::ReadEgress | Action::Allow | Action::Revoke, Resource::Profile(_)) => {
                require(self.is_admin, "only an admin may use --profile")?;
            }
            (Action::Create | Action::StartTerminal, Resource::Sandbox { owner, name }) => {
                self.needs_to_act_for(owner)?;
                if *action == Action::StartTerminal {
                    self.needs_pty()?;
                }
                return self.persistent_target(owner, name).map(Some);
            }
            (_, Resource::Sandbox { owner, name }) => self.act_on_sandbox(action, owner, name)?,
            _ => return Err(mismatch()),
        }
        Ok(None)
    }

    /// Whoever has lost a profile can still look at its sandboxes and clear them away, but can no
    /// longer work in them or open a way out of them.
    fn act_on_sandbox(
        &self,
        action: &Action,
        owner: &UserName,
        name: &SandboxName,
    ) -> Result<(), Error> {
        if !self.acts_for(owner) {
            return self.act_on_shared(action, owner, name);
        }
        let profile = self.config.profiles.get(&name.profile);
        match action {
            Action::Inspect
            | Action::ReadLog
            | Action::ReadRecordings
            | Action::ReadEgress
            | Action::Fork
            | Action::ReadFiles
            | Action::Checkpoint
            | Action::Stop
            | Action::Remove
            | Action::Revoke
            | Action::Share
            | Action::ClosePreview => Ok(()),
            Action::Watch | Action::Peek | Action::Send => {
                self.needs_pty()?;
                self.needs_profile(name)
            }
            Action::SetUp | Action::Propose | Action::Rewind => self.needs_profile(name),
            Action::Allow => {
                self.needs_profile(name)?;
                if self.is_admin || profile.is_some_and(|profile| profile.egress.approvals) {
                    return Ok(());
                }
                Err(Error::denied(format!(
                    "the profile {} has `approvals` off, so only an admin may allow a host",
                    name.profile
                ))
                .with_hint("ask one"))
            }
            Action::Preview { port } => {
                self.needs_profile(name)?;
                let may_open = |host: &str| {
                    let host = host.to_owned();
                    self.key.may_open(&Address::Tcp { host, port: *port })
                };
                let key_allows = ["localhost", "127.0.0.1", "::1"].into_iter().any(may_open);
                require(
                    key_allows,
                    "your key or certificate does not allow forwarding this port",
                )?;
                needs_forwarding(name, profile)
            }
            // Spelled out, so that a new action does not compile until it is given a rule.
            Action::AllocatePty
            | Action::Session { .. }
            | Action::Sftp
            | Action::Signal
            | Action::ForwardAgent
            | Action::ForwardLocal(_)
            | Action::ForwardRemote(_)
            | Action::Control
            | Action::ReachPreviews(_)
            | Action::List
            | Action::ListProfiles
            | Action::ManageSecrets
            | Action::ManageKeys
            | Action::ListKeys
            | Action::Administer
            | Action::Create
            | Action::StartTerminal => Err(mismatch()),
        }
    }

    /// A share gives nothing that its owner has lost.
    fn act_on_shared(
        &self,
        action: &Action,
        owner: &UserName,
        name: &SandboxName,
    ) -> Result<(), Error> {
        let share = self.config.roster.share(owner, name, self.name);
        let share = share.filter(|_| profile_of(self.config, owner, &name.profile).is_ok());
        let may_type = share.ok_or_else(|| self.hidden(owner, name))?.may_type;
        let (is_shared, commands) = match action {
            Action::Watch | Action::Peek => (true, ""),
            _ if may_type => (*action == Action::Send, "`watch`, `peek` and `send`"),
            _ => (false, "`watch` and `peek`"),
        };
        require(
            is_shared,
            &format!("{owner} has shared {name} only for {commands}"),
        )?;
        self.needs_pty()
    }

    fn act_on_keys(&self, action: &Action, name: &UserName) -> Result<(), Error> {
        require(self.acts_for(name), "only an admin may use --user")?;
        let user = (self.config.users.get(name))
            .ok_or_else(|| Error::not_found(format!("there is no user {name}")))?;
        if user.manage_keys || *action == Action::ListKeys {
            return Ok(());
        }
        Err(
            Error::denied(format!("the keys of {name} are the operator's to change")).with_hint(
                format!("ask them to, or to set `manage_keys = true` under [users.{name}]"),
            ),
        )
    }

    fn persistent_target(&self, owner: &UserName, name: &SandboxName) -> Result<Target, Error> {
        let profile = profile_of(self.config, owner, &name.to_string())?;
        let target = target(owner, name, profile)?;
        if !profile.is_persistent() {
            let kind = describe_unnamed(profile);
            return Err(Error::invalid(format!(
                "the profile {name} is {kind} and has no named sandboxes"
            ))
            .with_hint(format!("just log in as {name}")));
        }
        Ok(target)
    }

    fn acts_for(&self, owner: &UserName) -> bool {
        self.is_admin || owner == self.name
    }

    fn needs_to_act_for(&self, owner: &UserName) -> Result<(), Error> {
        require(
            self.acts_for(owner),
            "only an admin may name another user's sandbox",
        )
    }

    fn needs_pty(&self) -> Result<(), Error> {
        require(
            self.key.pty,
            "your key or certificate does not allow a terminal",
        )
    }

    fn needs_profile(&self, name: &SandboxName) -> Result<(), Error> {
        if self.is_admin || profile_of(self.config, self.name, &name.profile).is_ok() {
            return Ok(());
        }
        Err(Error::denied(format!(
            "the profile {} is no longer one of yours",
            name.profile
        ))
        .with_hint("ask the gateway's operator"))
    }

    fn needs_any_approvals(&self) -> Result<(), Error> {
        let user = user_of(self.config, self.name)?;
        let mut profiles = self.config.profiles.iter();
        if profiles.any(|(name, profile)| profile.egress.approvals && user.may_use(name)) {
            return Ok(());
        }
        Err(
            Error::denied("--mine holds only in profiles with `approvals`, and you have none")
                .with_hint("ask the gateway's operator"),
        )
    }

    fn hidden(&self, owner: &UserName, name: &SandboxName) -> Error {
        no_such_sandbox(&format!("{owner}/{name}"), &self.config.host_alias)
    }
}

const KEY_BARS_FORWARD: &str = "your key or certificate does not allow this forward";

fn require(is_allowed: bool, otherwise: &str) -> Result<(), Error> {
    if is_allowed {
        Ok(())
    } else {
        Err(Error::denied(otherwise))
    }
}

fn mismatch() -> Error {
    Error::denied("that cannot be done to what was named")
}

fn needs_forwarding(name: &SandboxName, profile: Option<&Profile>) -> Result<(), Error> {
    require(
        profile.is_some_and(|profile| profile.forwarding),
        &format!("the profile {} does not allow forwarding", name.profile),
    )
}

fn needs_guest(name: &SandboxName, profile: &Profile, feature: &str) -> Result<(), Error> {
    if profile.transport != Transport::Direct {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the profile {} does not allow {feature}, since its transport is \"direct\"",
        name.profile
    )))
}

fn target(owner: &UserName, name: &SandboxName, profile: &Profile) -> Result<Target, Error> {
    if let Some(suffix) = &name.suffix
        && !profile.is_persistent()
    {
        let kind = describe_unnamed(profile);
        let wanted = &name.profile;
        return Err(Error::invalid(format!(
            "the profile {wanted} is {kind} and takes no `.{suffix}`"
        ))
        .with_hint(format!("log in as {wanted}")));
    }
    Ok(Target {
        owner: owner.clone(),
        name: name.clone(),
        profile: profile.clone(),
    })
}

/// What a profile is, if it has no named sandboxes.
fn describe_unnamed(profile: &Profile) -> &'static str {
    if profile.container.is_some() {
        "one shared container"
    } else {
        "ephemeral"
    }
}
