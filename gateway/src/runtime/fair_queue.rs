//! Blocking work that users can ask for at will, shared out so that none of them delays another.

use std::hash::Hash;
use std::io;

use super::disk::DiskQueue;
use super::share::Share;

/// A [`DiskQueue`] in which each key, usually a user, has only a few jobs. Its further jobs wait
/// outside, so a newcomer is never behind more than those few.
#[derive(Debug)]
pub struct FairQueue<K> {
    queue: DiskQueue,
    share: Share<K>,
}

impl<K: Clone + Eq + Hash> FairQueue<K> {
    pub fn new(threads: usize, jobs_per_key: usize) -> Self {
        Self {
            queue: DiskQueue::new(threads),
            share: Share::new(jobs_per_key),
        }
    }

    /// Runs `job` on a blocking thread. It counts against `key` until it ends, even if its caller
    /// has left.
    pub async fn run<T: Send + 'static>(
        &self,
        key: &K,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let permit = self.share.acquire(key).await;
        let counted = move || {
            let _permit = permit;
            job()
        };
        self.queue.run(counted).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn jobs_that_a_user_starts_and_abandons_take_no_thread_from_another() {
        let queue = FairQueue::new(2, 1);
        let mut stalled = Vec::new();
        for _ in 0..10 {
            let (release, released) = mpsc::channel::<()>();
            stalled.push(release);
            let job = move || Ok(released.recv());
            assert!(queue.run(&"alice", job).now_or_never().is_none());
        }
        assert_eq!(queue.run(&"bob", || Ok(7)).await.unwrap(), 7);
        let begun = stalled.iter().filter(|job| job.send(()).is_ok());
        assert_eq!(begun.count(), 1);
    }
}
