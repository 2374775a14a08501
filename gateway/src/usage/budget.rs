//! Holds a sandbox to its own budget and its owner's.

use jiff::Timestamp;

use super::ledger::{ByModel, Ledger};
use crate::audit::SandboxRef;
use crate::config::{Budget, Config, Prices};

/// The budgets that one sandbox is under.
pub struct Limits<'a> {
    sandbox: &'a SandboxRef,
    prices: &'a Prices,
    own: Option<&'a Budget>,
    owners: Option<&'a Budget>,
}

/// A budget that is used up. It holds no text that a sandbox chose.
pub struct Spent {
    pub message: String,
    pub resets_at: Option<Timestamp>,
}

impl<'a> Limits<'a> {
    pub fn of(config: &'a Config, sandbox: &'a SandboxRef) -> Self {
        let profile = config.profiles.get(&sandbox.name.profile);
        Self {
            sandbox,
            prices: &config.prices,
            own: profile.and_then(|it| it.budget.as_ref()),
            owners: (config.users.get(&sandbox.owner)).and_then(|it| it.budget.as_ref()),
        }
    }

    pub fn has_any(&self) -> bool {
        self.own.or(self.owners).is_some()
    }

    /// Whether a budget is in dollars, so that a model without a price cannot be counted.
    pub fn needs_prices(&self) -> bool {
        self.own
            .iter()
            .chain(&self.owners)
            .any(|it| it.usd.is_some())
    }

    pub fn spent(&self, ledger: &Ledger) -> Option<Spent> {
        let SandboxRef { id, owner, name } = self.sandbox;
        let own = self
            .own
            .and_then(|it| self.reached(it, &ledger.of_sandbox(id)));
        if let Some(amount) = own {
            return Some(Spent {
                message: format!("the sandbox {name} has spent its budget of {amount}"),
                resets_at: None,
            });
        }
        let budget = self.owners?;
        let per = budget.per?;
        let (first, next) = per.around(Timestamp::now());
        let amount = self.reached(budget, &ledger.of_user(owner, first))?;
        let (per, day) = (per.name(), next.strftime("%F"));
        Some(Spent {
            message: format!("{owner} has spent the budget of {amount} a {per}, until {day} (UTC)"),
            resets_at: Some(next),
        })
    }

    /// The amount that `used` has reached, in words.
    fn reached(&self, budget: &Budget, used: &ByModel) -> Option<String> {
        let tokens = used
            .values()
            .fold(0, |sum, it| it.total().saturating_add(sum));
        if let Some(limit) = budget.tokens.filter(|limit| tokens >= *limit) {
            return Some(format!("{limit} tokens"));
        }
        let costs = used
            .iter()
            .filter_map(|(model, it)| Some(it.usd(self.prices.of(model)?.1)));
        let limit = budget.usd?.0;
        (costs.sum::<f64>() >= limit).then(|| format!("${limit:.2}"))
    }
}
