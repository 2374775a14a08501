//! What `egress`, `allow` and `revoke` act on: one sandbox, or all of a profile.

use crate::auth::{Action, Resource};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::Caller;
use crate::control::words::Words;
use crate::egress::GrantScope;
use crate::model::error::Error;
use crate::model::names::ProfileName;
use crate::sandbox::Sandbox;

pub enum ScopeArg {
    Sandbox(NameArg),
    Profile(ProfileName),
}

pub enum Scope {
    Sandbox(Sandbox),
    Profile(ProfileName),
}

impl ScopeArg {
    /// `None` unless exactly one is given.
    pub fn new(sandbox: Option<NameArg>, profile: Option<ProfileName>) -> Option<Self> {
        sandbox.map(Self::Sandbox).xor(profile.map(Self::Profile))
    }

    pub fn audit_words(&self, words: &mut Words) {
        match self {
            Self::Sandbox(name) => words.name(name),
            Self::Profile(name) => words.profile(name),
        };
    }

    pub async fn authorize(
        &self,
        action: Action,
        gate: &mut Gate<'_>,
    ) -> Result<Authorized<Scope>, Error> {
        let name = match self {
            Self::Sandbox(name) => {
                return Ok(gate.sandbox(action, name).await?.map(Scope::Sandbox));
            }
            Self::Profile(name) => name,
        };
        let authorized = gate.resource(action, Resource::Profile(name.clone()))?;
        let profile = gate.config().profiles.get(name);
        if profile.is_none_or(|profile| profile.container.is_some()) {
            return Err(Error::not_found(format!(
                "there is no profile {name} that makes sandboxes"
            )));
        }
        Ok(authorized.map(|()| Scope::Profile(name.clone())))
    }
}

impl Scope {
    pub fn grants(&self) -> GrantScope {
        match self {
            Self::Sandbox(sandbox) => GrantScope::Sandbox(sandbox.meta.id.clone()),
            Self::Profile(name) => GrantScope::Profile(name.clone()),
        }
    }

    /// How `caller` would name it in a command.
    pub fn words(&self, caller: &Caller) -> String {
        match self {
            Self::Sandbox(sandbox) => caller.name(&sandbox.owner, &sandbox.meta.name),
            Self::Profile(name) => format!("--profile {name}"),
        }
    }

    pub fn profile(&self) -> &ProfileName {
        match self {
            Self::Sandbox(sandbox) => &sandbox.meta.name.profile,
            Self::Profile(name) => name,
        }
    }
}
