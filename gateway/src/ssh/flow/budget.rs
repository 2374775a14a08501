//! Counts bytes against nested limits, such as a channel's, its connection's and its user's.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A limit on bytes. What is charged to it is also charged to the budget that it is a part of.
pub struct Budget {
    limit: u64,
    used: AtomicU64,
    whole: Option<Arc<Budget>>,
}

/// Bytes that are taken from a [`Budget`], and given back on drop.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicU64::new(0),
            whole: None,
        })
    }

    /// A smaller budget within this one.
    pub fn part(self: &Arc<Self>, limit: u64) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicU64::new(0),
            whole: Some(self.clone()),
        })
    }

    /// Takes `bytes`, even past a limit.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        for level in self.levels() {
            level.used.fetch_add(bytes, Relaxed);
        }
        Charge {
            budget: self.clone(),
            bytes,
        }
    }

    /// Takes `bytes`, if every level has room for them.
    pub fn try_charge(self: &Arc<Self>, bytes: u64) -> Option<Charge> {
        let charge = self.charge(bytes);
        let fits = self.levels().all(|level| level.used() <= level.limit);
        fits.then_some(charge)
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |budget| budget.whole.as_deref())
    }
}

impl Charge {
    /// Takes over another charge to the same budget.
    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        for level in self.budget.levels() {
            level.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_must_fit_every_level_and_a_refused_one_costs_nothing() {
        let whole = Budget::new(5);
        let [first, second] = [3, 3].map(|limit| whole.part(limit));
        let held = first.try_charge(3).unwrap();
        assert!(first.try_charge(1).is_none());
        assert!(second.try_charge(3).is_none());
        assert!(second.try_charge(2).is_some());
        drop(held);
        assert_eq!(whole.used(), 0);
    }
}
