//! Whose sandboxes a control command may name.

use std::sync::Arc;

use super::action::{Action, Resource};
use super::identity::Permit;
use super::route::sandbox_name;
use crate::config::{Config, Profile};
use crate::model::error::{Error, failure};
use crate::model::names::{ProfileName, SandboxName, UserName};

pub struct ControlPrincipal {
    permit: Permit,
    config: Arc<Config>,
    name: UserName,
    admin: bool,
}

#[allow(dead_code)]
impl ControlPrincipal {
    pub fn new(permit: Permit) -> Self {
        Self {
            config: permit.config().clone(),
            name: permit.user().clone(),
            admin: permit.is_admin(),
            permit,
        }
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
        let name = sandbox_name(&self.config, &owner, &name)?;
        let permit = self
            .permit
            .identity()
            .authorize(Action::Create, Resource::sandbox(&owner, &name))?;
        Ok((owner, name, permit.target()?.profile.clone()))
    }
}
