//! Finds what a command names, and asks `authorize` whether its caller may act on it.

use std::sync::Arc;

use futures_util::future::select_all;

use super::entry::AuditEntry;
use super::name_arg::NameArg;
use crate::audit::{Audit, IdScope, SandboxRef};
use crate::auth::{self, Action, Identity, Permit, Resource, Target};
use crate::config::Config;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::model::names::{ProfileName, SandboxName, UserName};
use crate::sandbox::{Sandbox, Sandboxes};

/// A command's subject, with the permits to act on it.
pub struct Authorized<T> {
    subject: T,
    permits: Permits,
}

/// All the permits that a command rests on.
pub struct Permits {
    first: Permit,
    further: Vec<Permit>,
}

impl<T> Authorized<T> {
    fn new(subject: T, permit: Permit) -> Self {
        let permits = Permits {
            first: permit,
            further: Vec::new(),
        };
        Self { subject, permits }
    }

    pub fn subject(&self) -> &T {
        &self.subject
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Authorized<U> {
        Authorized {
            subject: change(self.subject),
            permits: self.permits,
        }
    }

    /// For a command that acts on two things.
    pub fn and<U>(mut self, other: Authorized<U>) -> Authorized<(T, U)> {
        self.permits.further.push(other.permits.first);
        self.permits.further.extend(other.permits.further);
        self.map(|subject| (subject, other.subject))
    }

    pub fn into_parts(self) -> (T, Permits) {
        (self.subject, self.permits)
    }
}

impl Permits {
    pub fn first(&self) -> &Permit {
        &self.first
    }

    /// Returns, with the reason, once any of them is revoked.
    pub async fn revoked(&self) -> Error {
        let all = std::iter::once(&self.first).chain(&self.further);
        let (reason, ..) = select_all(all.map(|permit| Box::pin(permit.revoked()))).await;
        reason
    }
}

/// The only source of [`Authorized`]. It changes nothing and asks no guest.
pub struct Gate<'a> {
    identity: &'a Identity,
    config: Arc<Config>,
    sandboxes: &'a Sandboxes,
    audit: &'a Arc<Audit>,
    entry: &'a mut AuditEntry,
}

impl<'a> Gate<'a> {
    pub fn new(
        identity: &'a Identity,
        sandboxes: &'a Sandboxes,
        audit: &'a Arc<Audit>,
        entry: &'a mut AuditEntry,
    ) -> Self {
        Self {
            identity,
            config: identity.config(),
            sandboxes,
            audit,
            entry,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn user(&self) -> &UserName {
        self.identity.user()
    }

    pub fn resource(&self, action: Action, resource: Resource) -> Result<Authorized<()>, Error> {
        let permit = self.identity.authorize(action, resource)?;
        Ok(Authorized::new((), permit))
    }

    /// For an action on what the caller has: their sandboxes, secrets or profiles.
    pub fn own(&self, action: Action) -> Result<Authorized<()>, Error> {
        self.resource(action, Resource::User(self.identity.user().clone()))
    }

    /// For an action on a sandbox that exists. One that the caller may not see reads as missing.
    pub async fn sandbox(
        &mut self,
        action: Action,
        arg: &NameArg,
    ) -> Result<Authorized<Sandbox>, Error> {
        let sandbox = self.find(arg).await?.ok_or_else(|| self.missing(arg))?;
        let authorized = self.found_sandbox(action, sandbox.reference())?;
        Ok(authorized.map(|_| sandbox))
    }

    /// For several, each once. A name that is wrong fails them all. The command's line goes into no
    /// timeline unless there is only one, as it would tell each owner of the others' sandboxes.
    pub async fn sandboxes(
        &mut self,
        action: Action,
        args: &[NameArg],
    ) -> Result<Authorized<Vec<Sandbox>>, Error> {
        if let [only] = args {
            return Ok(self.sandbox(action, only).await?.map(|it| vec![it]));
        }
        let mut all = self
            .resource(Action::Control, Resource::Gateway)?
            .map(|()| Vec::<Sandbox>::new());
        for arg in args {
            let sandbox = self.find(arg).await?.ok_or_else(|| self.missing(arg))?;
            let permit = self.resource(
                action.clone(),
                Resource::sandbox(&sandbox.owner, &sandbox.meta.name),
            )?;
            if all.subject.iter().all(|it| it.meta.id != sandbox.meta.id) {
                all = all.and(permit).map(|(all, ())| all);
                all.subject.push(sandbox);
            }
        }
        Ok(all)
    }

    /// For listing one's own sandboxes, or with `all` everyone's.
    pub fn listing(&self, all: bool) -> Result<Authorized<()>, Error> {
        match all {
            true => self.resource(Action::List, Resource::Everyone),
            false => self.own(Action::List),
        }
    }

    /// For reading the record of a sandbox that exists, of a shared container, or else of the
    /// latest sandbox that had the name. The record can be read while the engine is down.
    pub async fn past_or_present_sandbox(
        &mut self,
        action: Action,
        arg: &NameArg,
    ) -> Result<Authorized<SandboxRef>, Error> {
        let failure = match self.find(arg).await {
            Ok(Some(sandbox)) => return self.found_sandbox(action, sandbox.reference()),
            Ok(None) => self.missing(arg),
            Err(outage) => outage,
        };
        let sandbox = self.find_in_history(arg).await?.ok_or(failure)?;
        self.found_sandbox(action, sandbox)
    }

    /// For an action that makes the sandbox.
    pub fn new_sandbox(&self, action: Action, arg: &NameArg) -> Result<Authorized<Target>, Error> {
        let owner = self.owner(arg)?;
        // Before the name, whose errors tell of the owner's profiles.
        self.resource(Action::List, Resource::User(owner.clone()))?;
        let name = auth::sandbox_name(&self.config, &owner, arg.name())?;
        self.target(action, &owner, &name)
    }

    /// For an action that makes the sandbox if it does not exist.
    pub async fn sandbox_or_new(
        &mut self,
        action: Action,
        arg: &NameArg,
    ) -> Result<Authorized<Target>, Error> {
        let Some(sandbox) = self.find(arg).await? else {
            return self.new_sandbox(action, arg);
        };
        self.entry.concerns(sandbox.reference());
        self.target(action, &sandbox.owner, &sandbox.meta.name)
    }

    pub fn shared_home(
        &self,
        action: Action,
        arg: &NameArg,
    ) -> Result<Authorized<(UserName, ProfileName)>, Error> {
        let owner = self.owner(arg)?;
        let profile: ProfileName = arg.name().parse().map_err(Error::invalid)?;
        let home = Resource::SharedHome {
            owner: owner.clone(),
            profile: profile.clone(),
        };
        Ok(self.resource(action, home)?.map(|()| (owner, profile)))
    }

    fn found_sandbox(
        &mut self,
        action: Action,
        sandbox: SandboxRef,
    ) -> Result<Authorized<SandboxRef>, Error> {
        self.entry.concerns(sandbox.clone());
        let resource = Resource::sandbox(&sandbox.owner, &sandbox.name);
        Ok(self.resource(action, resource)?.map(|()| sandbox))
    }

    fn target(
        &self,
        action: Action,
        owner: &UserName,
        name: &SandboxName,
    ) -> Result<Authorized<Target>, Error> {
        let permit = self
            .identity
            .authorize(action, Resource::sandbox(owner, name))?;
        Ok(Authorized::new(permit.target()?.clone(), permit))
    }

    /// Looks for one sandbox, by name and then by id. Fails only if the engine does.
    async fn find(&self, arg: &NameArg) -> Result<Option<Sandbox>, Error> {
        let Some(owner) = self.visible_owner(arg) else {
            return self.find_shared(arg).await;
        };
        let caller = self.identity.user();
        if let Ok(name) = arg.name().parse() {
            let mut named = self
                .sandboxes
                .list(caller, Filter::Named(&owner, &name))
                .await?;
            if let Some(sandbox) = named.pop() {
                return Ok(Some(sandbox));
            }
        }
        let Ok(id) = arg.name().parse() else {
            return Ok(None);
        };
        let found = self.sandboxes.list(caller, Filter::Id(&id)).await?.pop();
        Ok(found.filter(|it| it.owner == owner || self.id_may_be_anyones(arg)))
    }

    /// By its id, so that a share never passes to a later sandbox of the same name.
    async fn find_shared(&self, arg: &NameArg) -> Result<Option<Sandbox>, Error> {
        let (Ok(owner), Ok(name)) = (self.owner(arg), arg.name().parse()) else {
            return Ok(None);
        };
        let Some(share) = self.config.roster.share(&owner, &name, self.user()) else {
            return Ok(None);
        };
        Ok(self
            .sandboxes
            .list(self.user(), Filter::Id(&share.id))
            .await?
            .pop())
    }

    async fn find_in_history(&self, arg: &NameArg) -> Result<Option<SandboxRef>, Error> {
        let Some(owner) = self.visible_owner(arg) else {
            return Ok(None);
        };
        // An id has the form of a name too, so what is no name is on no record.
        let Ok(name) = arg.name().parse::<SandboxName>() else {
            return Ok(None);
        };
        let profile = self.config.profiles.get(&name.profile);
        if name.suffix.is_none() && profile.is_some_and(|it| it.container.is_some()) {
            return Ok(Some(SandboxRef::shared(&owner, &name)));
        }
        let scope = if self.id_may_be_anyones(arg) {
            IdScope::Anyone
        } else {
            IdScope::Owner
        };
        let history = self.audit.history(self.identity.user());
        history.find_sandbox(&owner, arg.name(), scope).await
    }

    fn owner(&self, arg: &NameArg) -> Result<UserName, Error> {
        match arg.owner() {
            Some(owner) => owner.parse().map_err(Error::invalid),
            None => Ok(self.identity.user().clone()),
        }
    }

    fn visible_owner(&self, arg: &NameArg) -> Option<UserName> {
        self.owner(arg).ok().filter(|owner| self.may_see(owner))
    }

    fn may_see(&self, owner: &UserName) -> bool {
        self.resource(Action::List, Resource::User(owner.clone()))
            .is_ok()
    }

    fn id_may_be_anyones(&self, arg: &NameArg) -> bool {
        arg.owner().is_none() && self.resource(Action::List, Resource::Everyone).is_ok()
    }

    fn missing(&self, arg: &NameArg) -> Error {
        auth::no_such_sandbox(arg.as_typed(), &self.config.host_alias)
    }
}
