//! Keeps blocking file I/O off the runtime's threads.

use std::io;
use std::sync::Arc;

use tokio::sync::Semaphore;

/// Runs one owner's blocking jobs, a few at a time and in the order in which they were asked for.
///
/// Each store has a queue of its own, so a slow one holds up no other. The queue consists of the
/// waiting callers themselves: one that leaves before its turn costs nothing.
#[derive(Debug, Clone)]
pub struct DiskQueue(Arc<Semaphore>);

impl DiskQueue {
    /// With one thread, no two jobs overlap.
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Semaphore::new(threads)))
    }

    /// Runs `job` on a blocking thread. Once it has begun, it ends even if its caller has left.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let permit = self.0.clone().acquire_owned().await;
        let span = tracing::Span::current();
        tokio::task::spawn_blocking(move || {
            let _permit = permit;
            span.in_scope(job)
        })
        .await?
    }
}
