//! Bounds the memory that one user's commands and variables take, over all their channels.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::budget::{Budget, Charge};
use crate::auth::Route;
use crate::model::error::Error;
use crate::model::names::UserName;

/// A command is held about three times over while its audit line waits.
const USER_MIB: u64 = 32;
/// What it takes to keep a string, beside its bytes.
const OVERHEAD: usize = 64;

/// Each user has one budget for sessions and one for control commands. Both are apart from their
/// room for input, so that neither stalled uploads nor sessions keep them from `stop` and `rm`.
#[derive(Default)]
pub struct RequestBudgets(Mutex<HashMap<(UserName, Purpose), Arc<Budget>>>);

#[derive(PartialEq, Eq, Hash)]
enum Purpose {
    Sessions,
    Control,
}

/// What one channel has taken from its user's budget, given back on drop.
pub struct RequestCharge {
    budget: Arc<Budget>,
    taken: Charge,
    was_refused: bool,
}

impl RequestBudgets {
    pub fn channel(&self, user: &UserName, route: &Route) -> RequestCharge {
        let purpose = match route {
            Route::Control => Purpose::Control,
            Route::Sandbox(_) | Route::Invalid(_) => Purpose::Sessions,
        };
        let mut budgets = self.0.lock();
        let budget = budgets
            .entry((user.clone(), purpose))
            .or_insert_with(|| Budget::new(USER_MIB << 20));
        RequestCharge {
            taken: budget.charge(0),
            budget: budget.clone(),
            was_refused: false,
        }
    }
}

impl RequestCharge {
    /// Takes room for a command or a variable. After one refusal the channel gets no more, since
    /// its command must not run with a variable missing.
    pub fn add(&mut self, bytes: usize) -> Result<(), Error> {
        match self.budget.try_charge((bytes + OVERHEAD) as u64) {
            Some(charge) if !self.was_refused => {
                self.taken.absorb(charge);
                Ok(())
            }
            _ => {
                self.was_refused = true;
                Err(Error::limit(format!(
                    "your open channels hold {USER_MIB} MiB of commands and variables"
                ))
                .with_hint("close some, and send long text on stdin"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::error::ErrorKind;

    const COMMAND: usize = (128 << 10) - OVERHEAD;

    #[test]
    fn a_user_at_their_budget_is_refused_sessions_only_and_nobody_else_is() {
        let budgets = RequestBudgets::default();
        let channel =
            |user: &str, login| budgets.channel(&user.parse().unwrap(), &Route::parse(login));
        let mut held: Vec<_> = (0..USER_MIB * 8).map(|_| channel("alice", "dev")).collect();
        assert!(held.iter_mut().all(|it| it.add(COMMAND).is_ok()));

        let mut refused = channel("alice", "other");
        assert_eq!(refused.add(1).unwrap_err().kind(), ErrorKind::Limit);
        assert!(channel("alice", "arq").add(COMMAND).is_ok());
        assert!(channel("bob", "dev").add(COMMAND).is_ok());

        held.pop();
        assert!(refused.add(1).is_err());
        assert!(channel("alice", "dev").add(COMMAND).is_ok());
    }
}
