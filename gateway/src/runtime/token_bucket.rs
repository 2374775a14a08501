//! The one rate limiter.

use std::time::Duration;

use tokio::time::Instant;

/// Allows a burst of `capacity`, and then `capacity` more for each `period` that passes.
#[derive(Debug)]
pub struct TokenBucket {
    period: Duration,
    /// The time in which one token comes back.
    interval: Duration,
    /// When the bucket will be full again, if no more is taken.
    full_at: Instant,
}

impl TokenBucket {
    pub fn new(capacity: u32, period: Duration) -> Self {
        Self {
            period,
            interval: period / capacity.max(1),
            full_at: Instant::now(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.full_at <= Instant::now()
    }

    /// Takes a token, if there is one.
    pub fn try_take(&mut self) -> bool {
        let now = Instant::now();
        let full_at = self.full_at.max(now) + self.interval;
        let has_token = full_at <= now + self.period;
        if has_token {
            self.full_at = full_at;
        }
        has_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_the_steady_rate() {
        let mut bucket = TokenBucket::new(10, Duration::from_secs(10));
        let mut take_all = || (0..100).filter(|_| bucket.try_take()).count();
        assert_eq!(take_all(), 10);
        tokio::time::advance(Duration::from_secs(3)).await;
        assert_eq!(take_all(), 3);
        tokio::time::advance(Duration::from_secs(3600)).await;
        assert_eq!(take_all(), 10);
    }
}
