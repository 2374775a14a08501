//! The rules for adding and removing users.

use super::keys;
use super::store::Team;
use crate::auth::{Keyring, PastedKey};
use crate::config::{AddedUser, Config, Roster};
use crate::model::error::Error;
use crate::model::names::UserName;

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

    /// Returns the keys' fingerprints.
    pub async fn add_user(
        &self,
        by: &UserName,
        name: &UserName,
        user: AddedUser,
        keys: Vec<PastedKey>,
    ) -> Result<Vec<String>, Error> {
        let name = name.clone();
        let edit = move |config: &Config, roster: &mut Roster| {
            Self::check_free(config, &name)?;
            // A user whom the operator took out of the file may have left these.
            roster.keys.remove(&name);
            roster.shares.retain(|it| it.with != name);
            roster.users.insert(name.clone(), user);
            let added = keys::add(roster, &Keyring::read(config), &name, &keys, "")?;
            let after = config.clone().with_roster(roster.clone().into());
            after
                .check_user_names()
                .map_err(|why| Error::invalid(why).with_hint("choose another name"))?;
            Ok(added)
        };
        self.change(Some(by), edit).await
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
            roster.users.remove(&name);
            roster.keys.remove(&name);
            roster
                .shares
                .retain(|it| it.owner != name && it.with != name);
            roster.departures.entry(name).or_default().cleared_ms = None;
            Ok(())
        };
        self.change(Some(by), edit).await
    }
}
