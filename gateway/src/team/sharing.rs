//! Who may see whose main terminal, and who does.

use async_trait::async_trait;

use super::store::Team;
use crate::config::{Config, Roster, Share};
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::sandbox::LifecycleHook;

/// Counts a user among a sandbox's watchers until it is dropped.
pub struct Watching<'a>(&'a Team, SandboxId, UserName);

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        let Self(team, sandbox, user) = self;
        let mut all = team.watchers.lock();
        if let Some(watchers) = all.get_mut(sandbox)
            && let Some(index) = watchers.iter().position(|it| it == user)
        {
            watchers.remove(index);
            if watchers.is_empty() {
                all.remove(sandbox);
            }
        }
    }
}

impl Team {
    /// Takes the place of any earlier share of that sandbox with that user.
    pub async fn share(&self, by: &UserName, share: Share) -> Result<(), Error> {
        let edit = move |config: &Config, roster: &mut Roster| {
            if !config.users.contains_key(&share.with) {
                return Err(Error::not_found(format!("there is no user {}", share.with)));
            }
            if share.with == share.owner {
                return Err(Error::invalid(format!("{} is its owner", share.with)));
            }
            let is_same = |it: &Share| {
                (&it.owner, &it.name, &it.with) == (&share.owner, &share.name, &share.with)
            };
            roster.shares.retain(|it| !is_same(it));
            roster.shares.push(share);
            Ok(())
        };
        self.change(Some(by), edit).await
    }

    pub async fn unshare(
        &self,
        by: &UserName,
        sandbox: &SandboxId,
        with: &UserName,
    ) -> Result<(), Error> {
        let (sandbox, with) = (sandbox.clone(), with.clone());
        let edit = move |_: &Config, roster: &mut Roster| {
            let mut shares = roster.shares.iter();
            let index = shares.position(|it| it.id == sandbox && it.with == with);
            let index =
                index.ok_or_else(|| Error::not_found(format!("it is not shared with {with}")))?;
            roster.shares.remove(index);
            Ok(())
        };
        self.change(Some(by), edit).await
    }

    /// By name.
    pub fn shared_with(&self, sandbox: &SandboxId) -> Vec<UserName> {
        let config = self.config.get();
        let shares = config.roster.shares.iter().filter(|it| it.id == *sandbox);
        let mut users = Vec::from_iter(shares.map(|it| it.with.clone()));
        users.sort();
        users
    }

    pub fn watch(&self, sandbox: &SandboxId, user: &UserName) -> Watching<'_> {
        let mut all = self.watchers.lock();
        all.entry(sandbox.clone()).or_default().push(user.clone());
        Watching(self, sandbox.clone(), user.clone())
    }

    /// By name, each once.
    pub fn watchers(&self, sandbox: &SandboxId) -> Vec<UserName> {
        let mut users = self
            .watchers
            .lock()
            .get(sandbox)
            .cloned()
            .unwrap_or_default();
        users.sort();
        users.dedup();
        users
    }
}

#[async_trait]
impl LifecycleHook for Team {
    async fn on_remove(&self, sandbox: &SandboxId) {
        if self.shared_with(sandbox).is_empty() {
            return;
        }
        let id = sandbox.clone();
        let edit = move |_: &Config, roster: &mut Roster| {
            roster.shares.retain(|it| it.id != id);
            Ok(())
        };
        if let Err(error) = self.change(None, edit).await {
            tracing::warn!(%sandbox, cause = error.to_string(), "cannot delete the shares of a removed sandbox");
        }
    }
}
