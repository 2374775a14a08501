//! Does a piece of work once for all who ask for it at the same time.

use std::collections::HashMap;
use std::hash::Hash;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;

/// The work in flight, by key. No result is kept: whoever asks after it has ended starts it anew.
pub struct SingleFlight<K, T>(Mutex<HashMap<K, WeakShared<BoxFuture<'static, T>>>>);

impl<K, T> Default for SingleFlight<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T: Clone> SingleFlight<K, T> {
    /// Joins the work for `key`, or else begins `work`. It is dropped when its last caller leaves.
    pub fn run(
        &self,
        key: K,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Shared<BoxFuture<'static, T>> {
        let mut flights = self.0.lock();
        flights.retain(|_, flight| flight.upgrade().is_some_and(|it| it.peek().is_none()));
        if let Some(flight) = flights.get(&key).and_then(WeakShared::upgrade) {
            return flight;
        }
        let flight = work.boxed().shared();
        flights.extend(flight.downgrade().map(|weak| (key, weak)));
        flight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn callers_share_work_in_flight_and_no_older_result() {
        let flights = SingleFlight::default();
        let first = flights.run("key", async { 1 });
        let second = flights.run("key", async { 2 });
        assert_eq!(second.await, 1);
        assert_eq!(flights.run("key", async { 3 }).await, 3);
        assert_eq!(first.await, 1);
    }
}
