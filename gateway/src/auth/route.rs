//! Where a login name leads.

use super::action::Resource;
use crate::config::{Config, Profile, User};
use crate::model::error::Error;
use crate::model::names::{CONTROL_LOGIN, SandboxName, UserName};

/// A login name, parsed once for its connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    /// `arq`, for control commands.
    Control,
    /// `PROFILE` or `PROFILE.NAME`.
    Sandbox(SandboxName),
    /// Neither. SSH cannot say why a login is refused, so it is let in and each channel is told.
    Invalid(String),
}

impl Route {
    pub fn parse(login: &str) -> Self {
        if login.eq_ignore_ascii_case(CONTROL_LOGIN) {
            return Self::Control;
        }
        login
            .parse()
            .map_or_else(|_| Self::Invalid(login.to_owned()), Self::Sandbox)
    }

    /// The sandbox that the sessions and forwards of `user` on this route act on.
    pub fn sandbox(&self, config: &Config, user: &UserName) -> Result<Resource, Error> {
        let name = match self {
            Self::Sandbox(name) => name.clone(),
            Self::Control => sandbox_name(config, user, CONTROL_LOGIN)?,
            Self::Invalid(login) => sandbox_name(config, user, login)?,
        };
        Ok(Resource::sandbox(user, &name))
    }
}

/// A sandbox or shared container that may be entered, with its profile as it stood then.
#[derive(Debug, Clone)]
pub struct Target {
    pub owner: UserName,
    pub name: SandboxName,
    pub profile: Profile,
}

/// Parses `word` as the name of a sandbox that `owner` could have. An error lists their profiles.
pub fn sandbox_name(config: &Config, owner: &UserName, word: &str) -> Result<SandboxName, Error> {
    profile_of(config, owner, word)?;
    word.parse().map_err(Error::invalid)
}

pub(super) fn user_of<'a>(config: &'a Config, name: &UserName) -> Result<&'a User, Error> {
    config.users.get(name).ok_or_else(|| {
        Error::denied(format!(
            "{name} is not, or no longer, a user of this gateway"
        ))
        .with_hint("ask its operator")
    })
}

/// The profile that `word` starts with. One that `owner` lacks reads as one that does not exist.
pub(super) fn profile_of<'a>(
    config: &'a Config,
    owner: &UserName,
    word: &str,
) -> Result<&'a Profile, Error> {
    let user = user_of(config, owner)?;
    let wanted = word.split('.').next().unwrap_or_default();
    let own = || {
        config
            .profiles
            .iter()
            .filter(|(name, _)| user.may_use(name))
    };
    if let Some((_, profile)) = own().find(|(name, _)| name.eq_ignore_ascii_case(wanted)) {
        return Ok(profile);
    }
    let names: Vec<&str> = own().map(|(name, _)| &**name).collect();
    Err(match names.first() {
        Some(first) => Error::not_found(format!(
            "the name {word:.64} does not start with one of your profiles ({})",
            names.join(", ")
        ))
        .with_hint(format!(
            "a name is PROFILE or PROFILE.NAME, as in `ssh {first}@{}`",
            config.host_alias
        )),
        None => Error::denied(format!("the user {owner} has no profiles"))
            .with_hint("ask the gateway's operator for one"),
    })
}
