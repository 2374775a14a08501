//! Counts of tokens, and what they cost.

use serde::{Deserialize, Serialize};

use crate::config::Price;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    pub requests: u64,
    /// Without cached ones.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// How many of `input` and `output` no API reported.
    #[serde(skip_serializing_if = "is_zero")]
    pub estimated: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Tokens {
    /// What `ls` shows and a budget counts. Cache reads would dwarf the rest, and cost little.
    pub fn total(&self) -> u64 {
        (self.input.saturating_add(self.output)).saturating_add(self.cache_write)
    }

    pub fn usd(&self, price: &Price) -> f64 {
        let parts = [
            (self.input, price.input),
            (self.output, price.output),
            (self.cache_read, price.cache_read.unwrap_or(price.input)),
            (self.cache_write, price.cache_write.unwrap_or(price.input)),
        ];
        parts
            .iter()
            .map(|(count, each)| *count as f64 * each.0)
            .sum::<f64>()
            / 1e6
    }

    pub fn add(&mut self, more: &Self) {
        *self = self.combine(more, u64::saturating_add);
    }

    /// What this has beyond `earlier`.
    pub fn beyond(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, each: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: each(self.requests, other.requests),
            input: each(self.input, other.input),
            output: each(self.output, other.output),
            cache_read: each(self.cache_read, other.cache_read),
            cache_write: each(self.cache_write, other.cache_write),
            estimated: each(self.estimated, other.estimated),
        }
    }
}
