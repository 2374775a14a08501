//! Removes all that a user had. A removal that was cut short is finished at the next start.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::store::Team;
use crate::auth::{Identity, PastedKey};
use crate::config::{AddedUser, Config, Roster};
use crate::egress::{Egress, GrantScope};
use crate::engine::Filter;
use crate::model::error::{Error, ErrorKind};
use crate::model::names::{ProfileName, SandboxId, UserName};
use crate::notify::Notifier;
use crate::runtime::{Share, Tasks};
use crate::sandbox::{Force, Sandboxes};
use crate::store::secrets::Secrets;
use crate::usage::Ledger;

const RETRY: Duration = Duration::from_secs(30);

pub struct Departures {
    pub team: Arc<Team>,
    pub sandboxes: Arc<Sandboxes>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub notifier: Arc<Notifier>,
    pub ledger: Arc<Ledger>,
    pub tasks: Tasks,
    /// Lets one clearing of a name go on at a time. Its size must be one.
    pub turns: Share<UserName>,
}

impl Departures {
    /// What is kept under `name`, whether or not that is a user.
    pub async fn belongings(&self, by: &UserName, name: &UserName) -> Result<Belongings, Error> {
        let sandboxes = self.sandboxes.list(by, Filter::Owner(name)).await?;
        let lasting = sandboxes.iter().filter(|it| !it.meta.ephemeral);
        let mut files = Vec::from_iter(lasting.map(|it| it.meta.name.to_string()));
        let homes = self.shared_homes(name).await?;
        files.extend(homes.iter().map(|it| format!("the shared home of {it}")));
        let has_settings = !self.secrets.names(name).await?.is_empty()
            || !self
                .sandboxes
                .homes()
                .list(name)
                .await
                .is_ok_and(|it| it.is_empty())
            || self.notifier.has_webhook(name).await
            || !self
                .egress
                .granted(&GrantScope::User(name.clone()))
                .is_empty();
        Ok(Belongings {
            files,
            has_settings,
        })
    }

    async fn shared_homes(&self, name: &UserName) -> Result<Vec<ProfileName>, Error> {
        let (config, mut homes) = (self.team.config.get(), Vec::new());
        for (profile, _) in config.profiles.iter().filter(|it| it.1.container.is_none()) {
            if self.sandboxes.has_shared_home(name, profile).await? {
                homes.push(profile.clone());
            }
        }
        Ok(homes)
    }

    /// The sandboxes whose tokens count as `name`'s.
    pub fn metered(&self, name: &UserName) -> BTreeSet<SandboxId> {
        let rows = self.ledger.rows(Some(name), None).into_iter();
        rows.map(|it| it.sandbox.id).collect()
    }

    /// Adds a user who gets nothing of an earlier one of that name. Returns their keys' fingerprints.
    pub async fn add_afresh(
        &self,
        by: &Identity,
        name: &UserName,
        user: AddedUser,
        keys: Vec<PastedKey>,
    ) -> Result<Vec<String>, Error> {
        let left = self.belongings(by.user(), name).await?;
        if left.has_settings || !left.files.is_empty() {
            let remove = format!("ssh arq@{} user rm {name} --force", by.config().host_alias);
            let error = Error::conflict(format!(
                "an earlier user {name} has left sandboxes or secrets, which this one would get"
            ));
            return Err(error.with_hint(format!(
                "choose another name, or remove them with `{remove}`"
            )));
        }
        let metered = self.metered(name);
        let added = self
            .team
            .add_user(by, name, user, keys, metered.clone())
            .await?;
        self.ledger.disown(name, &metered);
        Ok(added)
    }

    /// Once begun it goes on to its end, also if `by` leaves or has removed themselves.
    pub async fn remove(self: &Arc<Self>, by: &UserName, name: &UserName) -> Result<(), Error> {
        let (this, by, name) = (self.clone(), by.clone(), name.clone());
        let removing = self.tasks.spawn(async move {
            this.team.dismiss(&by, &name).await?;
            this.clear(&by, &name).await.map_err(|error| {
                let message = format!(
                    "{name} is shut out, but not all their things are gone ({})",
                    error.message()
                );
                Error::new(error.kind(), message).with_hint("give the command again")
            })
        });
        let removed = removing.await.ok().flatten();
        removed.unwrap_or_else(|| Err(Error::unavailable("the gateway is shutting down")))
    }

    /// For the gateway's start, before anyone logs in.
    pub fn disown_tokens(&self) {
        for (name, departure) in &self.team.config.get().roster.departures {
            self.ledger.disown(name, &departure.metered);
        }
    }

    /// For the gateway's start. Returns once no removal is unfinished.
    pub async fn resume(self: Arc<Self>) {
        let roster = self.team.config.get().roster.clone();
        for name in roster.departures.keys() {
            while let Err(error) = self.clear(name, name).await {
                tracing::warn!(user = %name, cause = error.to_string(), "cannot finish removing a user");
                sleep(RETRY).await;
            }
        }
    }

    async fn clear(&self, by: &UserName, name: &UserName) -> Result<(), Error> {
        let _turn = self.turns.acquire(name).await;
        let config = self.team.config.get();
        // The operator may have written the name into the file since.
        if !config.roster.is_leaving(name) || config.users.contains_key(name) {
            return Ok(());
        }
        for secret in self.secrets.names(name).await? {
            self.secrets.remove(name, &secret).await?;
        }
        self.notifier.remove(name).await?;
        self.sandboxes.homes().remove(name).await?;
        self.egress
            .revoke_all(by, &GrantScope::User(name.clone()))
            .await?;
        // Their grants, previews, checkpoints and inbox go with them.
        for sandbox in self.sandboxes.list(by, Filter::Owner(name)).await? {
            match self.sandboxes.remove(by, &sandbox, Force::Yes).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
        }
        for profile in self.shared_homes(name).await? {
            self.sandboxes
                .remove_shared_home(by, name, &profile)
                .await?;
        }
        let (metered, name) = (self.metered(name), name.clone());
        self.ledger.disown(&name, &metered);
        let finish = move |_: &Config, roster: &mut Roster| {
            roster.note_cleared(name, metered);
            Ok(())
        };
        self.team.change(None, finish).await
    }
}

pub struct Belongings {
    /// Their persistent sandboxes and shared homes.
    pub files: Vec<String>,
    /// Whether they have a secret, a webhook, files for homes or a grant.
    pub has_settings: bool,
}
