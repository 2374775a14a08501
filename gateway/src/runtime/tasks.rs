//! The owner of the gateway's background tasks.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::lanes::Lanes;
use crate::model::names::UserName;

/// Spawns tasks, and ends them all at shutdown: first by asking, and at a deadline by force.
#[derive(Debug, Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
    aborted: CancellationToken,
    lanes: Arc<Lanes>,
}

impl Tasks {
    pub fn with_lanes(lanes: Lanes) -> Self {
        Self {
            lanes: lanes.into(),
            ..Self::default()
        }
    }

    /// The tasks of this runtime and of all lanes.
    pub fn alive(&self) -> usize {
        Handle::current().metrics().num_alive_tasks() + self.lanes.alive_tasks()
    }

    /// As [`Self::spawn`], on the lane of `user`. What it spawns in turn stays there.
    pub fn spawn_for<T: Send + 'static>(
        &self,
        user: Option<&UserName>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let _lane = user.and_then(|it| self.lanes.of(it)).map(Handle::enter);
        self.spawn(work)
    }

    /// Runs work that shutdown waits for. The handle gives `None` if it was aborted.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        // Boxed first, or each wrapper would hold a copy of a large future.
        let work = Box::pin(work.in_current_span());
        let aborted = self.aborted.clone();
        self.tracker.spawn(async move {
            tokio::select! {
                biased;
                () = aborted.cancelled() => None,
                done = work => Some(done),
            }
        })
    }

    /// Runs work that serves other tasks, so it lasts through shutdown and is not waited for.
    pub fn spawn_background(&self, work: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(
            self.aborted
                .clone()
                .run_until_cancelled_owned(Box::pin(work)),
        );
    }

    /// Runs a loop or a wait that is simply dropped when shutdown begins.
    pub fn spawn_until_stopping(&self, work: impl Future<Output: Send> + Send + 'static) {
        let stopping = self.stopping.clone();
        let work = Box::pin(work);
        self.spawn(async move {
            stopping.run_until_cancelled(work).await;
        });
    }

    /// Cancelled when shutdown begins.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stopping
    }

    /// Asks every task to end, and aborts those that are left after `grace`. Returns their number.
    pub async fn shut_down(&self, grace: Duration) -> usize {
        self.stopping.cancel();
        self.tracker.close();
        let _ = tokio::time::timeout(grace, self.tracker.wait()).await;
        let left = self.tracker.len();
        self.abort();
        left
    }

    /// Drops every task where it stands, as a crash would.
    pub fn abort(&self) {
        self.aborted.cancel();
    }
}
