//! Bounds the lines that one kind of refusal puts into the gateway's log.

use std::time::Duration;

use parking_lot::Mutex;

use crate::runtime::TokenBucket;

const LINES_A_MINUTE: u32 = 300;

pub struct LogLimit(Mutex<State>);

struct State {
    lines: TokenBucket,
    skipped: u64,
}

impl Default for LogLimit {
    fn default() -> Self {
        Self(Mutex::new(State {
            lines: TokenBucket::new(LINES_A_MINUTE, Duration::from_secs(60)),
            skipped: 0,
        }))
    }
}

impl LogLimit {
    /// Calls `write` if there is room, with the number of lines skipped since its last call, if any.
    pub fn log(&self, write: impl FnOnce(Option<u64>)) {
        let mut state = self.0.lock();
        if state.lines.try_take() {
            write(Some(std::mem::take(&mut state.skipped)).filter(|count| *count > 0));
        } else {
            state.skipped += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_cut_off_and_counted_in_the_next_line() {
        let limit = LogLimit::default();
        let mut lines = Vec::new();
        for _ in 0..LINES_A_MINUTE + 7 {
            limit.log(|skipped| lines.push(skipped));
        }
        assert_eq!(lines, [None; LINES_A_MINUTE as usize]);
        tokio::time::advance(Duration::from_secs(1)).await;
        limit.log(|skipped| lines.push(skipped));
        assert_eq!(lines.last(), Some(&Some(7)));
    }
}
