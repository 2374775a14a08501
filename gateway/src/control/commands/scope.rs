//! What `egress`, `allow` and `revoke` act on: one sandbox, or all of a profile's or the caller's.

use crate::auth::{Action, Resource};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::Caller;
use crate::control::words::Words;
use crate::egress::GrantScope;
use crate::model::error::Error;
use crate::model::names::{ProfileName, UserName};
use crate::sandbox::Sandbox;

pub enum ScopeArg {
    Sandbox(NameArg),
    Profile(ProfileName),
    Mine,
}

pub enum Scope {
    Sandbox(Box<Sandbox>),
    Profile(ProfileName),
    User(UserName),
}

impl ScopeArg {
    /// `None` unless exactly one is given.
    pub fn new(sandbox: Option<NameArg>, profile: Option<ProfileName>, mine: bool) -> Option<Self> {
        match (sandbox, profile, mine) {
            (Some(name), None, false) => Some(Self::Sandbox(name)),
            (None, Some(name), false) => Some(Self::Profile(name)),
            (None, None, true) => Some(Self::Mine),
            _ => None,
        }
    }

    pub fn audit_words(&self, words: &mut Words) {
        match self {
            Self::Sandbox(name) => words.name(name),
            Self::Profile(name) => words.profile(name),
            Self::Mine => words,
        };
    }

    pub async fn authorize(
        &self,
        action: Action,
        gate: &mut Gate<'_>,
    ) -> Result<Authorized<Scope>, Error> {
        let name = match self {
            Self::Sandbox(name) => {
                return Ok(gate
                    .sandbox(action, name)
                    .await?
                    .map(|sandbox| Scope::Sandbox(sandbox.into())));
            }
            Self::Mine => return Ok(gate.own(action)?.map(|()| Scope::User(gate.user().clone()))),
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
            Self::User(name) => GrantScope::User(name.clone()),
        }
    }

    /// The command with which `caller` can list its grants.
    pub fn listing(&self, caller: &Caller) -> String {
        caller.command(match self {
            Self::Sandbox(it) => format!("egress {}", caller.name(&it.owner, &it.meta.name)),
            Self::Profile(name) => format!("egress --profile {name}"),
            Self::User(_) => "egress --mine".to_owned(),
        })
    }

    pub fn profile(&self) -> Option<&ProfileName> {
        match self {
            Self::Sandbox(sandbox) => Some(&sandbox.meta.name.profile),
            Self::Profile(name) => Some(name),
            Self::User(_) => None,
        }
    }

    pub fn owner(&self) -> Option<&UserName> {
        match self {
            Self::Sandbox(sandbox) => Some(&sandbox.owner),
            Self::Profile(_) => None,
            Self::User(name) => Some(name),
        }
    }
}
