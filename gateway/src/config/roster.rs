//! What is changed over `ssh` and not in the config file: added users and keys, and shares.
//!
//! It is laid over the file's config, so that one [`Config`](super::Config) answers who may do what.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::names::{ProfileName, SandboxId, SandboxName, UserName};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    pub users: BTreeMap<UserName, AddedUser>,
    /// Lines as in `authorized_keys`.
    pub keys: BTreeMap<UserName, Vec<String>>,
    pub shares: Vec<Share>,
    /// The latest removal of each name.
    pub departures: BTreeMap<UserName, Departure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AddedUser {
    pub admin: bool,
    /// `None` is all.
    pub profiles: Option<Vec<ProfileName>>,
}

/// A teammate's right to a sandbox's main terminal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub id: SandboxId,
    pub owner: UserName,
    pub name: SandboxName,
    pub with: UserName,
    pub may_type: bool,
}

/// Keeps what is on record of a removed user from a later one of that name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Departure {
    /// When the last of their things was gone, in milliseconds since 1970. `None` until then.
    pub cleared_ms: Option<i64>,
    /// When `user rm` was given, in seconds since 1970. A certificate from before then is theirs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed_s: Option<u64>,
    /// Their sandboxes that have used tokens.
    pub metered: BTreeSet<SandboxId>,
}

impl Roster {
    pub fn share(&self, owner: &UserName, name: &SandboxName, with: &UserName) -> Option<&Share> {
        let mut shares = self.shares.iter();
        shares.find(|it| (&it.owner, &it.name, &it.with) == (owner, name, with))
    }

    /// What was recorded under this name up to then is an earlier user's.
    pub fn last_departure(&self, user: &UserName) -> Option<Timestamp> {
        let cleared_ms = self.departures.get(user)?.cleared_ms?;
        Timestamp::from_millisecond(cleared_ms).ok()
    }

    /// Notes that nothing is left of any earlier user of this name.
    pub fn note_cleared(&mut self, user: UserName, metered: BTreeSet<SandboxId>) {
        let departure = self.departures.entry(user).or_default();
        departure.cleared_ms = Some(Timestamp::now().as_millisecond());
        departure.metered.extend(metered);
    }

    /// Whether a removal of this name has begun and not ended.
    pub fn is_leaving(&self, user: &UserName) -> bool {
        (self.departures.get(user)).is_some_and(|it| it.cleared_ms.is_none())
    }
}
