//! Gives each user a rate. A [`Share`] bounds how much runs at once, but not how often.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Share, TokenBucket};

/// A [`TokenBucket`] for each key, at which that key's callers wait in order.
#[derive(Debug)]
pub struct Pace<K> {
    burst: u32,
    period: Duration,
    turns: Share<K>,
    buckets: Mutex<HashMap<K, TokenBucket>>,
}

impl<K: Clone + Eq + Hash> Pace<K> {
    /// Each key may pass `burst` times without waiting, and then `burst` times in each `period`.
    pub fn new(burst: u32, period: Duration) -> Self {
        Self {
            burst,
            period,
            turns: Share::new(1),
            buckets: Mutex::default(),
        }
    }

    /// Waits until `key` may pass. A caller that leaves before then has used nothing.
    pub async fn wait(&self, key: &K) {
        let _turn = self.turns.acquire(key).await;
        while !self.try_pass(key) {
            sleep(self.period / self.burst).await;
        }
    }

    fn try_pass(&self, key: &K) -> bool {
        let mut buckets = self.buckets.lock();
        buckets.retain(|_, bucket| !bucket.is_full());
        let new_bucket = || TokenBucket::new(self.burst, self.period);
        let bucket = buckets.entry(key.clone()).or_insert_with(new_bucket);
        bucket.try_take()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn past_the_burst_a_user_waits_and_nobody_else_does() {
        let pace = Pace::new(3, Duration::from_secs(6));
        let began = Instant::now();
        let passed = join_all((0..5).map(|_| async {
            pace.wait(&"alice").await;
            began.elapsed().as_secs()
        }));
        assert_eq!(passed.await, [0, 0, 0, 2, 4]);
        assert!(pace.wait(&"bob").now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn callers_who_leave_use_nothing_and_a_rested_user_takes_no_memory() {
        let pace = Pace::new(1, Duration::from_secs(1));
        pace.wait(&"alice").await;
        for _ in 0..10 {
            assert!(pace.wait(&"alice").now_or_never().is_none());
        }
        sleep(Duration::from_secs(1)).await;
        assert!(pace.wait(&"bob").now_or_never().is_some());
        assert_eq!(pace.buckets.lock().len(), 1);
        assert!(pace.wait(&"alice").now_or_never().is_some());
    }
}
