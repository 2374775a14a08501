//! The one task that writes the log, and the handle that feeds it.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::files::LogFiles;
use super::line::Draft;
use super::queue::{Item, Queue, Receipt};
use crate::audit::counts::Counter;
use crate::audit::event::Event;
use crate::config::LiveConfig;
use crate::runtime::{DiskQueue, Tasks, TokenBucket};

/// How long one round may take before the disk counts as stalled.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Log {
    queue: Arc<Queue>,
    is_stalled: watch::Receiver<bool>,
}

impl Log {
    /// Starts the writer. When `tasks` shut down, it writes what is queued and ends.
    pub fn start(
        files: Arc<LogFiles>,
        config: LiveConfig,
        counter: Counter,
        tasks: &Tasks,
    ) -> Self {
        let queue = Arc::new(Queue::new(counter.clone()));
        let writer = Writer {
            files,
            config,
            counter,
            lost: 0,
            complaints: TokenBucket::new(1, COMPLAINT_INTERVAL),
        };
        let (stall, is_stalled) = watch::channel(false);
        tasks.spawn(writer.run(queue.clone(), stall, tasks.stopping().clone()));
        Self { queue, is_stalled }
    }

    /// Queues a line without waiting.
    pub fn push(&self, draft: Draft) {
        drop(self.queue.push(draft));
    }

    /// Returns once the line is in the file. An account that floods the log waits here.
    ///
    /// While the disk is stalled it fails at once, and the line stays in the queue. The deadline is
    /// the disk's and not the caller's, so a flood cannot time out and go ahead unrecorded.
    pub async fn write(&self, draft: Draft) -> io::Result<()> {
        let account = draft.account();
        let mut waiting = PushOnDrop {
            queue: &self.queue,
            draft: Some(draft),
        };
        let written = async {
            self.queue.wait_for_room(&account).await;
            waiting.push()?.await.ok()
        };
        let mut is_stalled = self.is_stalled.clone();
        tokio::select! {
            biased;
            result = written => result.unwrap_or_else(|| Err(io::Error::other("its queue is full"))),
            // This also ends if the writer has.
            _ = is_stalled.wait_for(|is_stalled| *is_stalled) => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

/// Awaits `writing`, with `stall` set for as long as it is overdue.
async fn announcing_stall<T>(writing: impl Future<Output = T>, stall: &watch::Sender<bool>) -> T {
    let mut writing = pin!(writing);
    if let Ok(result) = timeout(WRITE_TIMEOUT, &mut writing).await {
        return result;
    }
    tracing::error!("cannot write the audit log: the disk does not answer");
    stall.send_replace(true);
    let result = writing.await;
    stall.send_replace(false);
    tracing::warn!("the audit log's disk answers again");
    result
}

/// A line that waits for room. It is queued even if its caller is cancelled, so that a client
/// cannot take an event back by leaving.
struct PushOnDrop<'a> {
    queue: &'a Queue,
    draft: Option<Draft>,
}

impl PushOnDrop<'_> {
    fn push(&mut self) -> Option<Receipt> {
        self.draft.take().map(|draft| self.queue.push(draft))
    }
}

impl Drop for PushOnDrop<'_> {
    fn drop(&mut self) {
        self.push();
    }
}

struct Writer {
    files: Arc<LogFiles>,
    config: LiveConfig,
    counter: Counter,
    /// The events that could not be written, and that no line tells of yet.
    lost: u64,
    complaints: TokenBucket,
}

impl Writer {
    async fn run(
        mut self,
        queue: Arc<Queue>,
        stall: watch::Sender<bool>,
        stopping: CancellationToken,
    ) {
        let disk = DiskQueue::new(1);
        loop {
            let round = match stopping.run_until_cancelled(queue.next_round()).await {
                Some(round) => round,
                None => queue.round_now(),
            };
            if round.is_empty() {
                return;
            }
            let writing = disk.run(move || {
                for item in round {
                    self.write(item);
                }
                Ok(self)
            });
            self = match announcing_stall(writing, &stall).await {
                Ok(writer) => writer,
                Err(error) => return tracing::error!(%error, "the audit log's writer has failed"),
            };
        }
    }

    /// Blocks on the disk.
    fn write(&mut self, item: Item) {
        let result = self.append(&item.draft);
        match &result {
            Ok(()) if self.lost > 0 => self.mark_lost_events(),
            Ok(()) => {}
            Err(error) => {
                self.lost += 1;
                self.counter.failure();
                if self.complaints.try_take() {
                    let dir = self.files.dir().display();
                    tracing::error!(%error, lost = self.lost, %dir, "cannot write the audit log");
                }
            }
        }
        // Most callers do not wait for the answer.
        let _ = item.written.send(result);
    }

    fn mark_lost_events(&mut self) {
        let mark = Event::Skipped {
            reason: "the log could not be written".into(),
            count: Some(self.lost),
        };
        if self.append(&Draft::new(None, &mark)).is_ok() {
            tracing::warn!(lost = self.lost, "the audit log is being written again");
            self.lost = 0;
        }
    }

    fn append(&self, draft: &Draft) -> io::Result<()> {
        let file_size = self.config.get().audit.rotation_size();
        self.files
            .append(&draft.line_now()?, draft.sandbox_id(), file_size)
    }
}
