//! The rules for adding and removing users.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::keys;
use super::store::Team;
use crate::auth::{Identity, Keyring, PastedKey};
use crate::config::{AddedUser, Config, Roster};
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};

impl Team {
    /// Fails if `name` cannot be given to a new user.
    pub fn check_free(config: &Config, name: &UserName) -> Result<(), Error> {
        let host = &config.host_alias;
        if config.users.contains_key(name) {
            let error = Error::conflict(format!("there is a user {name} already"));
            return Err(error.with_hint(format!(
                "give them a key with `ssh arq@{host} key add --user {name}`"
            )));
        }
        if config.roster.is_leaving(name) {
            let error = Error::conflict(format!("an earlier {name} is still being removed"));
            return Err(error.with_hint(format!(
                "finish that with `ssh arq@{host} user rm {name} --force`"
            )));
        }
        Ok(())
    }

    /// Returns the keys' fingerprints. `metered` are the sandboxes whose tokens are under `name` so far.
    pub(super) async fn add_user(
        &self,
        by: &Identity,
        name: &UserName,
        user: AddedUser,
        keys: Vec<PastedKey>,
        metered: BTreeSet<SandboxId>,
    ) -> Result<Vec<String>, Error> {
        let (identity, name) = (by.clone(), name.clone());
        let edit = move |config: &Config, roster: &mut Roster| {
            Self::check_free(config, &name)?;
            // A user whom the operator took out of the file may have left these, and a history.
            roster.keys.remove(&name);
            roster.shares.retain(|it| it.with != name);
            roster.note_cleared(name.clone(), metered);
            let keyring = Keyring::read(config);
            // Or an admin could shed the limits of their own key by adding themselves again.
            let limits = match user.admin {
                true => identity.limits(&keyring)?,
                false => String::new(),
            };
            roster.users.insert(name.clone(), user);
            let added = keys::add(roster, &keyring, &name, &keys, &limits)?;
            let after = config.clone().with_roster(roster.clone().into());
            after
                .check_user_names()
                .map_err(|why| Error::invalid(why).with_hint("choose another name"))?;
            Ok(added)
        };
        self.change(Some(by.user()), edit).await
    }

    /// A name that the operator writes into the file is the file's from then on, so taking it out
    /// again removes that user. Never returns.
    pub async fn follow_config(self: Arc<Self>) {
        let mut configs = self.config.subscribe();
        loop {
            let edit = |config: &Config, roster: &mut Roster| {
                for (name, _) in config.users.iter().filter(|it| !it.1.is_added) {
                    roster.users.remove(name);
                    if roster.is_leaving(name) {
                        roster.note_cleared(name.clone(), BTreeSet::new());
                    }
                }
                Ok(())
            };
            if let Err(error) = self.change(None, edit).await {
                tracing::warn!(
                    cause = error.to_string(),
                    "cannot hand added users over to the config file"
                );
            }
            // `self` holds the sender, so this cannot fail.
            let _ = configs.changed().await;
        }
    }

    /// Fails if `name` is a user who cannot be removed.
    pub fn check_removable(config: &Config, name: &UserName) -> Result<(), Error> {
        let Some(user) = config.users.get(name) else {
            return Ok(());
        };
        if user.admin && config.users.values().filter(|it| it.admin).count() == 1 {
            return Err(
                Error::conflict(format!("{name} is the last admin")).with_hint("add another first")
            );
        }
        if !user.is_added {
            let error = Error::conflict(format!(
                "{name} is in the config file, which the gateway never rewrites"
            ));
            return Err(
                error.with_hint("take them out there and reload; this then removes their things")
            );
        }
        Ok(())
    }

    /// The first step of a removal: it ends their rights, and so their connections.
    pub(super) async fn dismiss(&self, by: &UserName, name: &UserName) -> Result<(), Error> {
        let name = name.clone();
        let edit = move |config: &Config, roster: &mut Roster| {
            Self::check_removable(config, &name)?;
            let keyring = Keyring::read(config);
            let mut admins = config.users.iter().filter(|it| it.1.admin && *it.0 != name);
            if config.users.get(&name).is_some_and(|it| it.admin)
                && !keyring.trusts_certificates()
                && !admins.any(|it| keyring.usable_keys(it.0, Timestamp::now()) > 0)
            {
                let error =
                    Error::conflict(format!("{name} is the last admin who has a usable key"));
                return Err(error.with_hint("give another one a key first"));
            }
            roster.users.remove(&name);
            roster.keys.remove(&name);
            roster
                .shares
                .retain(|it| it.owner != name && it.with != name);
            let departure = roster.departures.entry(name).or_default();
            departure.cleared_ms = None;
            departure.removed_s = Some(Timestamp::now().as_second().unsigned_abs());
            Ok(())
        };
        self.change(Some(by), edit).await
    }
}
