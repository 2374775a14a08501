//! The rules for adding and removing keys.

use jiff::Timestamp;

use super::store::Team;
use crate::auth::{Identity, Keyring, PastedKey, fingerprint};
use crate::config::{Config, Roster};
use crate::model::error::Error;
use crate::model::names::UserName;

const MAX_KEYS: usize = 32;

/// Adds those of `keys` that `user` does not have yet, under `limits`. Returns their fingerprints.
pub(super) fn add(
    roster: &mut Roster,
    keyring: &Keyring,
    user: &UserName,
    keys: &[PastedKey],
    limits: &str,
) -> Result<Vec<String>, Error> {
    let mut added = Vec::new();
    for pasted in keys {
        let print = fingerprint(&pasted.key);
        // Keys that do not count now are still their user's, as `manage_keys` may come back.
        let mut holders =
            (roster.keys.iter()).filter(|(_, lines)| lines.iter().any(|it| has(it, &print)));
        let holder = keyring
            .holder_of(&pasted.key)
            .or(holders.next().map(|it| it.0));
        match holder {
            _ if keyring.is_revoked(&pasted.key) => {
                return Err(Error::denied(format!("the key {print} is revoked"))
                    .with_hint("make a new one"));
            }
            Some(holder) if holder == user => continue,
            Some(_) => {
                let error = Error::conflict(format!("the key {print} is another user's"));
                return Err(error.with_hint("a key says who its user is, so each needs their own"));
            }
            None => {}
        }
        let lines = roster.keys.entry(user.clone()).or_default();
        if lines.len() >= MAX_KEYS {
            let error = Error::limit(format!("a user can have {MAX_KEYS} added keys"));
            return Err(error.with_hint("remove some with `key rm`"));
        }
        lines.push(pasted.line(limits)?);
        added.push(print);
    }
    Ok(added)
}

fn has(line: &str, print: &str) -> bool {
    PastedKey::parse(line).is_ok_and(|it| fingerprint(&it.key) == print)
}

impl Team {
    /// Returns the fingerprints of those that are new, and the limits that they have inherited.
    pub async fn add_keys(
        &self,
        by: &Identity,
        user: &UserName,
        keys: Vec<PastedKey>,
    ) -> Result<(Vec<String>, String), Error> {
        let (identity, user) = (by.clone(), user.clone());
        let edit = move |config: &Config, roster: &mut Roster| {
            // Its removal may have come first, and a later user must not find this key.
            if !config.users.contains_key(&user) {
                return Err(Error::not_found(format!("there is no user {user}")));
            }
            let keyring = Keyring::read(config);
            let limits = identity.limits(&keyring)?;
            Ok((add(roster, &keyring, &user, &keys, &limits)?, limits))
        };
        self.change(Some(by.user()), edit).await
    }

    pub async fn remove_key(
        &self,
        by: &UserName,
        user: &UserName,
        print: String,
    ) -> Result<(), Error> {
        let (is_own, user) = (by == user, user.clone());
        let edit = move |config: &Config, roster: &mut Roster| {
            let listed = Vec::from_iter(Keyring::read(config).keys_of(&user, Timestamp::now()));
            let (this, others): (Vec<_>, Vec<_>) = listed
                .into_iter()
                .partition(|it| fingerprint(&it.key) == print);
            let is_in_file = this.iter().any(|it| !it.is_added);
            // An added copy goes even then, or it would come back when the file's line is taken out.
            let lines = roster.keys.entry(user.clone()).or_default();
            let Some(index) = lines.iter().position(|it| has(it, &print)) else {
                return Err(match is_in_file {
                    true => in_key_file(&print),
                    false => Error::not_found(format!("{user} has no key with that fingerprint"))
                        .with_hint("`key ls` lists them"),
                });
            };
            let is_last = this.iter().any(|it| it.is_added && it.is_usable)
                && !others.iter().any(|it| it.is_usable);
            if is_own && is_last {
                return Err(Error::conflict("that is your last key")
                    .with_hint("add its successor first, with `key add`"));
            }
            lines.remove(index);
            Ok(is_in_file.then(|| in_key_file(&print)))
        };
        self.change(Some(by), edit).await?.map_or(Ok(()), Err)
    }
}

fn in_key_file(print: &str) -> Error {
    Error::denied(format!("the key {print} is in the operator's key file"))
        .with_hint("ask them to take it out")
}
