//! Noticing when the program on the main terminal waits for the disk, so as to pause its clock.

use std::convert::Infallible;
use std::time::Duration;

use arq_wire::agent::MAX_STALL;
use tokio::time::{Instant, sleep};

use super::MainTerminal;
use crate::pty::Pty;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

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
