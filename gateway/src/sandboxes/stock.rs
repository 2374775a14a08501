//! Brings the gateway's idea of its sandboxes into line with the engine's.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Sandboxes, key_of};
use crate::engine::{Filter, Found, Sandbox, State};
use crate::failure::Failure;

/// How long after it was given up a call to the engine may still take effect.
const LATEST_EFFECT: Duration = Duration::from_secs(60);
/// The pauses between two takings of stock within that time.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Sandboxes {
    /// Before anything else: removes what the last gateway left unfinished, and adopts what runs.
    pub(super) async fn reconciled(self: &Arc<Self>) -> Result<(), Failure> {
        let reconciling = || async {
            self.engine.sweep().await?;
            self.records
                .unfinished()
                .iter()
                .for_each(|id| self.abandon(id));
            self.take_stock().await
        };
        self.reconciled.get_or_try_init(reconciling).await.copied()
    }

    /// The engine carries out a call even if its caller has died or given up. So stock is taken
    /// again for a while after the start, and after each failure.
    pub(super) async fn keep_stock(self: &Arc<Self>) {
        loop {
            let (began, mut pause) = (Instant::now(), SHORTEST_PAUSE);
            loop {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
                let is_last = began.elapsed() >= LATEST_EFFECT;
                if self.take_stock().await.is_ok() && is_last && self.abandoned.lock().is_empty() {
                    break;
                }
                // What still cannot be removed is tried seldom, unless something new is in doubt.
                if is_last && self.engine.describe().await.is_ok() {
                    let _ = tokio::time::timeout(LATEST_EFFECT, self.in_doubt.notified()).await;
                }
            }
            self.in_doubt.notified().await;
        }
    }

    /// Removes the sandboxes that nobody wants, and supervises those that run unwatched.
    async fn take_stock(self: &Arc<Self>) -> Result<(), Failure> {
        let mut unwanted = Vec::new();
        for Found { sandbox, state, .. } in self.engine.find(Filter::All).await? {
            if state.too_new().is_some() {
                self.abandoned.lock().remove(&sandbox.id);
            } else if sandbox.ephemeral {
                let slots = self.slots.lock();
                if slots
                    .get(&key_of(&sandbox))
                    .is_none_or(|slot| slot.strong_count() == 0)
                {
                    unwanted.push(sandbox.id);
                }
            } else if state == State::Running && !self.records.is_unfinished(&sandbox.id) {
                self.adopt(&sandbox).await?;
            }
        }
        unwanted.extend(self.abandoned.lock().keys().cloned());
        for id in &unwanted {
            let since = self.abandoned.lock().get(id).copied();
            let removed = match self.delete(id).await {
                Ok(()) if since.is_some_and(|since| since.elapsed() >= LATEST_EFFECT) => {
                    self.let_go(id)
                }
                other => other,
            };
            if let Err(failure) = removed {
                tracing::warn!(%id, cause = failure.to_string(), "cannot remove a leftover sandbox");
            }
        }
        Ok(())
    }

    async fn adopt(self: &Arc<Self>, sandbox: &Sandbox) -> Result<(), Failure> {
        let slot = self.slot_of(sandbox);
        let Ok(_turn) = slot.turn.try_lock() else {
            return Ok(());
        };
        if slot.run.lock().is_some() {
            return Ok(());
        }
        // Once commands are served, one may have stopped it since it was listed.
        if self.reconciled.initialized() {
            let found = self.engine.find(Filter::Id(&sandbox.id)).await?;
            if !found.iter().any(|found| found.state == State::Running) {
                return Ok(());
            }
        }
        self.begin_run(&slot, sandbox);
        Ok(())
    }
}
