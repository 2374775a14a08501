//! Limits the lines that someone without a key can cause.

use std::time::Duration;

use crate::audit::event::Event;
use crate::runtime::TokenBucket;

const REFUSALS_A_MINUTE: u32 = 300;
const MINUTE: Duration = Duration::from_secs(60);

pub struct RefusalLimit {
    lines: TokenBucket,
    marks: TokenBucket,
    /// The refusals that were left out since the last mark.
    left_out: u64,
}

impl RefusalLimit {
    pub fn new() -> Self {
        Self {
            lines: TokenBucket::new(REFUSALS_A_MINUTE, MINUTE),
            marks: TokenBucket::new(1, MINUTE),
            left_out: 0,
        }
    }

    /// Whether one more refused login may have a line.
    pub fn admit(&mut self) -> bool {
        let is_admitted = self.lines.try_take();
        self.left_out += u64::from(!is_admitted);
        is_admitted
    }

    /// The event that tells of those left out, at most once a minute.
    pub fn take_mark(&mut self) -> Option<Event> {
        (self.left_out > 0 && self.marks.try_take()).then(|| Event::Skipped {
            reason: "too many refused logins this minute".into(),
            count: Some(std::mem::take(&mut self.left_out)),
        })
    }
}
