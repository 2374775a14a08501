//! The time that counts against the program on the main terminal.
//!
//! A busy disk can stall an agent for a minute, in which it looks like one that has gone quiet or
//! has ignored its input. So its deadlines are on a clock that stands still while it waits for the disk.

use std::time::Duration;

use tokio::time::Instant;

/// How often to look whether a pause has ended.
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Clock {
    /// The length of all the pauses that have ended.
    behind: Duration,
    paused_at: Option<Instant>,
}

impl Clock {
    pub fn now(&self) -> Instant {
        self.paused_at.unwrap_or_else(Instant::now) - self.behind
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        if is_paused {
            self.paused_at.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.paused_at.take() {
            self.behind += since.elapsed();
        }
    }

    /// The real time at which to look again whether this clock has reached `due`.
    pub fn wake_time(&self, due: Instant) -> Instant {
        match self.paused_at {
            Some(_) => Instant::now() + LOOK_EVERY,
            None => due + self.behind,
        }
    }
}
