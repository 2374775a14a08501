//! What model APIs may be spent: a user's or a profile's `budget`, and the `[prices]` that it rests on.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::{Span, Timestamp, tz::TimeZone};
use serde::Deserialize;

use super::error::ValidationError;
use crate::model::pattern;

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub usd: Option<Dollars>,
    /// A user's has one. A sandbox's is for its whole life.
    pub per: Option<Per>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Day,
    Week,
    Month,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        let is_amount = amount.is_finite() && amount >= 0.0;
        is_amount.then_some(Self(amount)).ok_or("must be 0 or more")
    }
}

impl Budget {
    pub(super) fn validate(&self, is_a_users: bool) -> Result<(), ValidationError> {
        let problem = match self.per {
            _ if self.tokens.is_none() && self.usd.is_none() => "needs `tokens` or `usd`",
            None if is_a_users => "needs `per`: \"day\", \"week\" or \"month\"",
            Some(_) if !is_a_users => "is for a sandbox's whole life, so it takes no `per`",
            _ => return Ok(()),
        };
        Err(ValidationError::at(&["budget"], problem))
    }
}

impl Per {
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// The start of the period that holds `now`, and of the next. They are in UTC, and a week
    /// begins on Monday.
    pub fn around(self, now: Timestamp) -> (Timestamp, Timestamp) {
        let today = TimeZone::UTC.to_datetime(now).date();
        let (first, length) = match self {
            Self::Day => (today, Span::new().days(1)),
            Self::Week => {
                let gone = Span::new().days(today.weekday().to_monday_zero_offset());
                (today.saturating_sub(gone), Span::new().weeks(1))
            }
            Self::Month => (today.first_of_month(), Span::new().months(1)),
        };
        let midnight = |day: Date| TimeZone::UTC.to_timestamp(day.into()).unwrap_or(now);
        (midnight(first), midnight(first.saturating_add(length)))
    }
}

/// For a million tokens. A cached token with no price of its own costs as `input`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Dollars,
    pub output: Dollars,
    pub cache_read: Option<Dollars>,
    pub cache_write: Option<Dollars>,
}

/// By patterns of models' names.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Prices(BTreeMap<String, Price>);

impl Prices {
    /// The longest pattern that fits, and its price. The model's own name comes before any.
    pub fn of(&self, model: &str) -> Option<(&String, &Price)> {
        let fitting = self.0.iter().filter(|(it, _)| pattern::matches(it, model));
        fitting.max_by_key(|(it, _)| (*it == model, it.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_period_runs_from_midnight_in_utc() {
        let now = "2027-01-01T05:00:00Z".parse().unwrap();
        for (per, expected) in [
            (Per::Day, ["2027-01-01", "2027-01-02"]),
            (Per::Week, ["2026-12-28", "2027-01-04"]),
            (Per::Month, ["2027-01-01", "2027-02-01"]),
        ] {
            let found = <[_; 2]>::from(per.around(now)).map(|it| it.to_string());
            assert_eq!(found, expected.map(|day| format!("{day}T00:00:00Z")));
        }
    }

    #[test]
    fn a_budget_or_filter_that_could_not_hold_is_refused() {
        let start = "users.a.authorized_keys = 'k'\nprofiles.p.image = 'i'\n";
        let credential = "profiles.p.credentials.c = { upstream = 'https://example.com', header = 'k', paths = ['/']";
        for (line, expected) in [
            (
                "users.a.budget = { tokens = 1 }",
                "users.a.budget: needs `per`",
            ),
            (
                "users.a.budget = { per = 'day' }",
                "needs `tokens` or `usd`",
            ),
            (
                "users.a.budget = { usd = -1, per = 'day' }",
                "must be 0 or more",
            ),
            (
                "profiles.p.budget = { tokens = 1, per = 'day' }",
                "takes no `per`",
            ),
            (
                &format!("{credential}, server_tools = false }}"),
                "server_tools: needs `api`",
            ),
        ] {
            let error = Config::from_text(&format!("{start}{line}")).unwrap_err();
            assert!(error.contains(expected), "{line}: {error}");
        }
    }
}
