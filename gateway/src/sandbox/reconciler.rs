//! Brings the gateway's idea of its sandboxes into line with the engine's.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Sandboxes, key_of};
use crate::engine::{Filter, ObservedSandbox, SandboxMeta, State};
use crate::model::error::Error;

/// How long after it was given up a call to the engine may still take effect.
const SETTLE_WINDOW: Duration = Duration::from_secs(60);
/// The pauses between two takings of stock within that time.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(5);

impl Sandboxes {
    /// Before anything else: removes what the last gateway left unfinished, and adopts what runs.
    pub(super) async fn ensure_synced(self: &Arc<Self>) -> Result<(), Error> {
        let reconciling = || async {
            self.engine.gc_orphans().await?;
            self.markers
                .unfinished()
                .iter()
                .for_each(|id| self.enqueue_gc(id));
            self.reconcile().await
        };
        self.ensure_synced
            .get_or_try_init(reconciling)
            .await
            .copied()
    }

    /// The engine carries out a call even if its caller has died or given up. So stock is taken
    /// again for a while after the start, and after each failure.
    pub(super) async fn reconcile_loop(self: &Arc<Self>) {
        loop {
            let (began, mut pause) = (Instant::now(), MIN_PAUSE);
            loop {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(MAX_PAUSE);
                let is_last = began.elapsed() >= SETTLE_WINDOW;
                if self.reconcile().await.is_ok() && is_last && self.gc_queue.lock().is_empty() {
                    break;
                }
                // What still cannot be removed is tried seldom, unless something new is in doubt.
                if is_last && self.engine.describe().await.is_ok() {
                    let _ = tokio::time::timeout(SETTLE_WINDOW, self.resync.notified()).await;
                }
            }
            self.resync.notified().await;
        }
    }

    /// Removes the sandboxes that nobody wants, and supervises those that run unwatched.
    async fn reconcile(self: &Arc<Self>) -> Result<(), Error> {
        let mut unwanted = Vec::new();
        for ObservedSandbox { sandbox, state, .. } in self.engine.find(Filter::All).await? {
            if state.too_new().is_some() {
                self.gc_queue.lock().remove(&sandbox.id);
            } else if sandbox.ephemeral {
                let slots = self.slots.lock();
                if slots
                    .get(&key_of(&sandbox))
                    .is_none_or(|slot| slot.strong_count() == 0)
                {
                    unwanted.push(sandbox.id);
                }
            } else if state == State::Running && !self.markers.has_tombstone(&sandbox.id) {
                self.adopt(&sandbox).await?;
            }
        }
        unwanted.extend(self.gc_queue.lock().keys().cloned());
        for id in &unwanted {
            let since = self.gc_queue.lock().get(id).copied();
            let removed = match self.delete(id).await {
                Ok(()) if since.is_some_and(|since| since.elapsed() >= SETTLE_WINDOW) => {
                    self.clear_tombstone(id)
                }
                other => other,
            };
            if let Err(failure) = removed {
                tracing::warn!(%id, cause = failure.to_string(), "cannot remove a leftover sandbox");
            }
        }
        Ok(())
    }

    async fn adopt(self: &Arc<Self>, sandbox: &SandboxMeta) -> Result<(), Error> {
        let slot = self.slot_of(sandbox);
        let Ok(_op_lock) = slot.op_lock.try_lock() else {
            return Ok(());
        };
        if slot.run.lock().is_some() {
            return Ok(());
        }
        // Once commands are served, one may have stopped it since it was listed.
        if self.ensure_synced.initialized() {
            let found = self.engine.find(Filter::Id(&sandbox.id)).await?;
            if !found.iter().any(|found| found.state == State::Running) {
                return Ok(());
            }
        }
        self.begin_run(&slot, sandbox);
        Ok(())
    }
}
