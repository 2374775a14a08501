//! Where a login name leads a user, and whose sandboxes they may name.

use std::sync::Arc;

use super::Principal;
use crate::config::{Config, Profile, User};
use crate::model::error::{Error, failure};
use crate::model::names::{CONTROL_LOGIN, ProfileName, SandboxName, UserName};

#[derive(Debug, Clone)]
pub struct Target {
    pub name: SandboxName,
    pub profile: Profile,
}

pub fn is_control(login: &str) -> bool {
    login.eq_ignore_ascii_case(CONTROL_LOGIN)
}

fn user_of<'a>(config: &'a Config, name: &UserName) -> Result<&'a User, Error> {
    config.users.get(name).ok_or_else(|| {
        failure!("{name} is not, or no longer, a user of this gateway; ask its operator")
    })
}

pub fn destination(config: &Config, principal: &Principal, login: &str) -> Result<Target, Error> {
    destination_of(config, principal.user(), login)
}

fn destination_of(config: &Config, user_name: &UserName, login: &str) -> Result<Target, Error> {
    let user = user_of(config, user_name)?;
    let wanted = login
        .split('.')
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    // A profile that is someone else's reads the same as one that does not exist.
    let Some((_, profile)) = config
        .profiles
        .get_key_value(&*wanted)
        .filter(|(name, _)| user.may_use(name))
    else {
        let own: Vec<&str> = config
            .profiles
            .keys()
            .filter(|name| user.may_use(name))
            .map(|name| &**name)
            .collect();
        return Err(match own.first() {
            Some(first) => failure!(
                "the name {login:.64} does not start with one of your profiles ({}); try `ssh {first}@HOST`",
                own.join(", ")
            ),
            None => {
                failure!("the user {user_name} has no profiles; ask the gateway's operator for one")
            }
        });
    };
    let name: SandboxName = login.parse().map_err(Error::invalid)?;
    match &name.suffix {
        Some(suffix) if !profile.is_persistent() => Err(failure!(
            "the profile {wanted} is {} and takes no `.{suffix}`; log in as {wanted}",
            unnamed(profile)
        )),
        _ => Ok(Target {
            name,
            profile: profile.clone(),
        }),
    }
}

fn unnamed(profile: &Profile) -> &'static str {
    if profile.container.is_some() {
        "one shared container"
    } else {
        "ephemeral"
    }
}

/// Proof that a connection may give control commands.
pub struct ControlPrincipal {
    config: Arc<Config>,
    name: UserName,
    admin: bool,
}

impl ControlPrincipal {
    pub fn new(config: Arc<Config>, principal: &Principal) -> Result<Self, Error> {
        if principal.restrictions().restricted || principal.restrictions().command.is_some() {
            return Err(failure!(
                "a key with `restrict` or a forced command gets no control commands; use another key"
            ));
        }
        let admin = user_of(&config, principal.user())?.admin;
        Ok(Self {
            config,
            name: principal.user().clone(),
            admin,
        })
    }

    pub fn name(&self) -> &UserName {
        &self.name
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn profiles(&self) -> impl Iterator<Item = (&ProfileName, &Profile)> {
        let user = self.config.users.get(&self.name);
        self.config
            .profiles
            .iter()
            .filter(move |(name, _)| user.is_some_and(|user| user.may_use(name)))
    }

    /// Splits `[USER/]NAME` into an owner that the caller may act for, and the rest in lower case.
    pub fn split(&self, word: &str) -> Result<(UserName, String), Error> {
        let word = word.to_ascii_lowercase();
        match word.split_once('/') {
            None => Ok((self.name.clone(), word)),
            Some((owner, rest)) if self.admin || owner == &*self.name => {
                Ok((owner.parse().map_err(Error::invalid)?, rest.to_owned()))
            }
            Some(_) => Err(failure!("only an admin may name another user's sandbox")),
        }
    }

    /// The owner, name and profile of a sandbox that `word` asks to have made.
    pub fn new_sandbox(&self, word: &str) -> Result<(UserName, SandboxName, Profile), Error> {
        let (owner, name) = self.split(word)?;
        let Target { name, profile } = destination_of(&self.config, &owner, &name)?;
        if !profile.is_persistent() {
            return Err(failure!(
                "the profile {name} is {} and has no named sandboxes; just log in as {name}",
                unnamed(&profile)
            ));
        }
        Ok((owner, name, profile))
    }
}
