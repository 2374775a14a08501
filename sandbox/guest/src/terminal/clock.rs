//! The time that counts against the program on the main terminal.
//!
//! A busy disk can stall an agent for a minute, in which it looks like one that has gone quiet or
//! has ignored its input. So its deadlines are on a clock that stands still while it waits for the disk.

use std::convert::Infallible;
use std::time::Duration;

use arq_wire::agent::MAX_STALL;
use tokio::time::{Instant, sleep};

use super::MainTerminal;
use crate::pty::Pty;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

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
            Some(_) => Instant::now() + SAMPLE_EVERY,
            None => due + self.behind,
        }
    }
}

impl MainTerminal {
    /// The time on the program's clock.
    pub(super) fn now(&self) -> Instant {
        let run = self.run.borrow();
        run.as_ref()
            .map_or_else(Instant::now, |run| run.status.clock.now())
    }

    /// Pauses the program's clock while it waits for the disk, as long as a deadline depends on that.
    pub(super) async fn discount_stalls(&self, pty: &Pty) -> Infallible {
        let set_paused = |is_paused| {
            if let Some(run) = &mut *self.run.borrow_mut() {
                run.status.clock.set_paused(is_paused);
            }
        };
        loop {
            let began = Instant::now();
            while self.has_deadline() {
                sleep(SAMPLE_EVERY).await;
                set_paused(began.elapsed() < MAX_STALL && pty.waits_for_disk());
            }
            set_paused(false);
            self.changed.notified().await;
        }
    }

    fn has_deadline(&self) -> bool {
        let is_typing = self.keyboard.try_lock().is_err();
        let run = self.run.borrow();
        run.as_ref()
            .is_some_and(|run| is_typing || run.may_yet_report() || run.status.is_stale())
    }
}
