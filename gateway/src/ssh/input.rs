//! The bounded queue of one channel's input, between russh's callback and the channel's task.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use tokio::sync::Notify;

use super::spool::{DiskBudget, Spool};
use crate::model::error::{Error, failure};
use crate::session::Input;
use parking_lot::Mutex;

const CHANNEL_MEMORY: usize = 8 << 20;
const CONNECTION_MEMORY: usize = 24 << 20;
/// Pieces that wait are joined up to this size, so that a trickle costs no more than its bytes, and
/// a flood few writes.
const JOINED: usize = 128 << 10;

/// The bytes that all the inboxes of one connection hold in memory.
pub type MemoryBudget = Arc<AtomicUsize>;

struct Queue {
    /// Always older than what is in the spool.
    memory: VecDeque<BytesMut>,
    in_memory: usize,
    held: MemoryBudget,
    spool: Spool,
    ended: bool,
    /// The reader or the writer is gone.
    abandoned: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    filled: Notify,
    drained: Notify,
}

/// The writing end. Input that was ended can still be read after this is dropped.
pub struct InputSender(Arc<Shared>);

/// The reading end. Once it is dropped, input is thrown away.
pub struct InputReceiver(Arc<Shared>);

pub fn input(held: MemoryBudget, space: Arc<DiskBudget>) -> (InputSender, InputReceiver) {
    let queue = Queue {
        memory: VecDeque::new(),
        in_memory: 0,
        held,
        spool: Spool::new(space),
        ended: false,
        abandoned: false,
    };
    let shared = Arc::new(Shared {
        queue: Mutex::new(queue),
        filled: Notify::new(),
        drained: Notify::new(),
    });
    (InputSender(shared.clone()), InputReceiver(shared))
}

impl Queue {
    fn push(&mut self, data: &[u8]) -> bool {
        if self.ended || self.abandoned || data.is_empty() {
            return true;
        }
        // An empty queue always takes a packet, so that no channel waits for another's reader.
        let has_room = self.in_memory == 0
            || (self.in_memory < CHANNEL_MEMORY && self.held.load(Relaxed) < CONNECTION_MEMORY);
        if self.spool.len() > 0 || !has_room {
            return self.spool.push(data);
        }
        match self.memory.back_mut() {
            Some(last) if last.len() + data.len() <= JOINED => last.extend_from_slice(data),
            _ => self.memory.push_back(data.into()),
        }
        self.in_memory += data.len();
        self.held.fetch_add(data.len(), Relaxed);
        true
    }

    fn abandon(&mut self) {
        self.held.fetch_sub(self.in_memory, Relaxed);
        (self.memory, self.in_memory, self.abandoned) = (VecDeque::new(), 0, true);
        self.spool.clear();
    }

    fn pop(&mut self) -> std::io::Result<Option<Bytes>> {
        let Some(data) = self.memory.pop_front() else {
            return self.spool.pop();
        };
        self.in_memory -= data.len();
        self.held.fetch_sub(data.len(), Relaxed);
        Ok(Some(data.freeze()))
    }
}

impl InputSender {
    /// Waits for the reader when there is no room left anywhere. Nothing is ever dropped.
    pub async fn push(&self, data: &[u8]) {
        while !self.0.queue.lock().push(data) {
            self.progress().await;
        }
        self.0.filled.notify_one();
    }

    pub fn end(&self) {
        self.0.queue.lock().ended = true;
        self.0.filled.notify_one();
    }

    pub fn backlog(&self) -> u64 {
        let queue = self.0.queue.lock();
        queue.in_memory as u64 + queue.spool.len()
    }

    /// Returns when the reader has taken something.
    pub async fn progress(&self) {
        self.0.drained.notified().await;
    }
}

#[async_trait]
impl Input for InputReceiver {
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let (data, ended) = {
                let mut queue = self.0.queue.lock();
                if queue.abandoned {
                    return Err(failure!("the client left without ending its input"));
                }
                (queue.pop(), queue.ended)
            };
            let data = data.map_err(|error| {
                failure!("the gateway lost spooled input ({error}); have its disk checked")
            })?;
            if data.is_some() || ended {
                self.0.drained.notify_one();
                return Ok(data);
            }
            self.0.filled.notified().await;
        }
    }
}

impl Drop for InputReceiver {
    fn drop(&mut self) {
        self.0.queue.lock().abandon();
        self.0.drained.notify_one();
    }
}

impl Drop for InputSender {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        if !queue.ended {
            queue.abandon();
        }
        self.0.filled.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_inbox_waits_and_keeps_the_order() {
        let (dir, held) = (tempfile::tempdir().unwrap(), MemoryBudget::default());
        let (feed, mut input) = input(held.clone(), Arc::new(DiskBudget::new(dir.path(), 2 << 20)));
        let piece = |n: u8| vec![n; 1 << 20];
        for n in 0..10 {
            feed.push(&piece(n)).await;
        }
        assert_eq!(held.load(Relaxed), CHANNEL_MEMORY);
        assert!(feed.push(&piece(10)).now_or_never().is_none());

        let writing = async {
            feed.push(&piece(10)).await;
            feed.end();
        };
        let reading = async {
            let mut all = Vec::new();
            while let Some(data) = input.read().await.unwrap() {
                all.extend_from_slice(&data);
            }
            all
        };
        assert!(
            tokio::join!(writing, reading).1 == (0..=10).map(piece).collect::<Vec<_>>().concat()
        );
        assert_eq!(held.load(Relaxed), 0);
    }
}
