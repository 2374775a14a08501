//! Whom a part of the record is charged to, and how limited space is divided among them.

use std::collections::BTreeMap;

use crate::model::names::{SandboxId, UserName};

/// Whoever caused a line or a recording.
///
/// A user's sandboxes have an account apart from the user's own, so that an agent cannot push out
/// what its owner did.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Account {
    User(UserName),
    SandboxesOf(UserName),
    /// Anyone who can reach the port.
    Anonymous,
}

impl Account {
    /// The account of a line with these `user` and `owner` fields.
    pub fn of_line(user: Option<UserName>, owner: Option<UserName>) -> Self {
        match (user, owner) {
            (Some(user), _) => Self::User(user),
            (None, Some(owner)) => Self::SandboxesOf(owner),
            (None, None) => Self::Anonymous,
        }
    }
}

/// The part of an account that loses its oldest lines together.
///
/// Each of a user's sandboxes has its own, so that one cannot push out what another did.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subaccount {
    pub account: Account,
    sandbox: Option<SandboxId>,
}

impl Subaccount {
    pub fn new(account: Account, sandbox: Option<SandboxId>) -> Self {
        let sandbox = sandbox.filter(|_| matches!(account, Account::SandboxesOf(_)));
        Self { account, sandbox }
    }
}

/// A number of bytes for each account, or for each part of one.
pub type Usage<K> = BTreeMap<K, u64>;

/// What each part of one account must give up, for the account to give up `amount`.
pub fn divide<K: Ord + Clone>(parts: &Usage<K>, amount: u64) -> Usage<K> {
    excess(parts, parts.values().sum::<u64>().saturating_sub(amount))
}

/// What each account must give up for all to fit in `limit`, by max-min fairness: the largest are
/// cut to one level, and an account that holds no more than an equal share loses nothing.
pub fn excess<K: Ord + Clone>(usage: &Usage<K>, limit: u64) -> Usage<K> {
    let mut smallest_first: Vec<_> = usage.iter().collect();
    smallest_first.sort_by_key(|(_, used)| **used);
    let mut room = limit;
    let mut excess = Usage::new();
    for (served, (account, &used)) in smallest_first.into_iter().enumerate() {
        let share = room / (usage.len() - served) as u64;
        room -= used.min(share);
        if used > share {
            excess.insert(account.clone(), used - share);
        }
    }
    excess
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_rest_fits_exactly_and_an_equal_share_is_safe(
            sizes in prop::collection::vec(0u64..1000, 1..8),
            limit in 0u64..4000,
        ) {
            let account = |n: usize| Account::User(format!("user{n}").parse().unwrap());
            let usage: Usage<_> = (0..).map(account).zip(sizes.iter().copied()).collect();
            let excess = excess(&usage, limit);
            let total: u64 = sizes.iter().sum();
            prop_assert_eq!(total - excess.values().sum::<u64>(), total.min(limit));
            for (account, cut) in excess {
                prop_assert!(usage[&account] - cut >= limit / sizes.len() as u64);
            }
        }
    }
}
