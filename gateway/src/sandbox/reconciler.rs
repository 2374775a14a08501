//! Brings the gateway into line with the engine, after a start and after each failed call.
//!
//! An engine carries out a call even if its caller has died or given up. So one look is not
//! enough: the reconciler keeps looking until no such call can still take effect.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::hooks::Transition;
use super::key::Key;
use super::mailbox::Message;
use super::operations::Operations;
use super::registry::Registry;
use crate::engine::{Filter, SandboxMeta, State};
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::store::markers::Marker;

/// How long after it was given up a call to the engine may still take effect.
pub const SETTLE_WINDOW: Duration = Duration::from_secs(60);
/// The pause between two looks starts at this, and doubles up to [`MAX_PAUSE`].
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// The pause between attempts at the first look, while the engine does not answer.
const FIRST_LOOK_RETRY: Duration = Duration::from_secs(2);

pub struct Reconciler {
    operations: Arc<Operations>,
    registry: Registry,
    synced: OnceCell<()>,
}

impl Reconciler {
    pub fn new(operations: Arc<Operations>, registry: Registry) -> Self {
        Self {
            operations,
            registry,
            synced: OnceCell::new(),
        }
    }

    /// Takes the first look, unless that is done. No request may reach an actor before it.
    ///
    /// It deletes no files and waits for no link, so it is quick however much was left behind.
    pub async fn ensure_synced(&self) -> Result<(), Error> {
        let first_look = || async {
            let operations = &self.operations;
            let cleanup = operations.engine.gc_orphans().await?;
            for id in operations.markers.all_with(Marker::Tombstone) {
                operations.gc_queue.add(&id);
            }
            for sandbox in self.adopt().await? {
                let step = Transition::Removed(Some("its gateway stopped".into()));
                operations
                    .record(&sandbox, sandbox.owner.as_ref(), step)
                    .await;
            }
            operations.tasks.spawn_until_stopping(cleanup);
            Ok(())
        };
        self.synced.get_or_try_init(first_look).await.copied()
    }

    /// Takes the first look as soon as the engine answers.
    pub async fn sync_when_possible(&self) {
        while self.ensure_synced().await.is_err() {
            sleep(FIRST_LOOK_RETRY).await;
        }
    }

    /// Takes every look after the first. Never returns.
    pub async fn reconcile_loop(&self) {
        loop {
            self.settle().await;
            self.operations.gc_queue.resync_requested().await;
        }
    }

    /// Reconciles at growing intervals, until no call has failed for [`SETTLE_WINDOW`] and the
    /// queue of sandboxes to delete is empty.
    async fn settle(&self) {
        let gc_queue = &self.operations.gc_queue;
        let mut deadline = Instant::now() + SETTLE_WINDOW;
        let mut pause = MIN_PAUSE;
        loop {
            if gc_queue.resync_requested().now_or_never().is_some() {
                deadline = Instant::now() + SETTLE_WINDOW;
            }
            let is_last = Instant::now() >= deadline;
            let has_looked = self.reconcile().await.is_ok();
            if is_last && has_looked {
                // What the engine keeps refusing to remove is tried only seldom.
                if gc_queue.all().is_empty() {
                    return;
                } else if timeout(SETTLE_WINDOW, gc_queue.resync_requested())
                    .await
                    .is_ok()
                {
                    deadline = Instant::now() + SETTLE_WINDOW;
                    pause = MIN_PAUSE;
                }
            }
            sleep(pause).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    /// One look: supervises the sandboxes that run, and deletes those that nobody wants.
    async fn reconcile(&self) -> Result<(), Error> {
        let operations = &self.operations;
        for sandbox in self.adopt().await? {
            warn_if_failed(&sandbox.id, operations.delete(None, &sandbox.id).await);
        }
        for (id, given_up) in operations.gc_queue.all() {
            let is_settled = given_up.elapsed() >= SETTLE_WINDOW;
            let collecting = async {
                operations.delete(None, &id).await?;
                if is_settled {
                    operations.markers.clear(&id, Marker::Tombstone).await?;
                    operations.gc_queue.remove(&id);
                }
                Ok(())
            };
            warn_if_failed(&id, collecting.await);
        }
        Ok(())
    }

    /// Gives each running sandbox an actor. Returns the ephemeral ones that have no connection.
    async fn adopt(&self) -> Result<Vec<SandboxMeta>, Error> {
        let operations = &self.operations;
        let mut orphans = Vec::new();
        for observed in operations.engine.list(Filter::All).await? {
            let runs = observed.state == State::Running || observed.has_stray_services();
            let sandbox = observed.sandbox;
            let key = Key::of(&sandbox);
            match (observed.state, &key) {
                (State::TooNew, _) => operations.gc_queue.remove(&sandbox.id),
                _ if operations.markers.has(&sandbox.id, Marker::Tombstone) => {}
                _ if sandbox.ephemeral && self.registry.get(&key).is_none() => {
                    orphans.push(sandbox)
                }
                (_, Key::Persistent(owner, name)) if runs => {
                    let mailbox = self.registry.persistent(owner, name);
                    mailbox.send(Message::SeenRunning(sandbox)).await;
                }
                _ => {}
            }
        }
        Ok(orphans)
    }
}

fn warn_if_failed(id: &SandboxId, outcome: Result<(), Error>) {
    if let Err(error) = outcome {
        tracing::warn!(%id, cause = error.to_string(), "cannot remove a leftover sandbox");
    }
}
