//! The bounded queue of one channel's input, between russh's callback and the channel's task.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::budget::{Budget, Charge};
use super::spool::{Extent, Spool};
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::session::Input;

const CHANNEL_MEMORY: u64 = 8 << 20;
const CONNECTION_MEMORY: u64 = 24 << 20;
const USER_MEMORY: u64 = 128 << 20;
/// One user may fill this fraction of `max_spooled_input`.
const SPOOL_SHARES: u64 = 4;
/// Pieces that wait are joined up to this size, so that a trickle costs no more than its bytes, and
/// a flood few writes.
const MAX_PIECE: usize = 128 << 10;
/// The most data that OpenSSH puts in one packet.
const FULL_PACKET: usize = 32 << 10;
/// How often a full queue looks whether other channels have made room.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// The room that each user has for unread input.
pub struct InputBudgets {
    spool_dir: Arc<Path>,
    spool: Arc<Budget>,
    spool_share: u64,
    users: Mutex<HashMap<UserName, (Arc<Budget>, Spool)>>,
}

/// The room that one connection has, within its user's.
pub struct ConnectionInput {
    memory: Arc<Budget>,
    spool: Spool,
}

impl InputBudgets {
    pub fn new(spool_dir: &Path, spool_size: u64) -> Self {
        Self {
            spool_dir: spool_dir.into(),
            spool: Budget::new(spool_size),
            spool_share: spool_size / SPOOL_SHARES,
            users: Mutex::default(),
        }
    }

    pub fn connection(&self, user: &UserName) -> ConnectionInput {
        let mut users = self.users.lock();
        let (memory, spool) = users.entry(user.clone()).or_insert_with(|| {
            let spool = Spool::new(self.spool_dir.clone(), self.spool.part(self.spool_share));
            (Budget::new(USER_MEMORY), spool)
        });
        ConnectionInput {
            memory: memory.part(CONNECTION_MEMORY),
            spool: spool.clone(),
        }
    }
}

impl ConnectionInput {
    /// Makes the queue of a new channel.
    pub fn channel(&self) -> (InputSender, InputReceiver) {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            memory: self.memory.part(CHANNEL_MEMORY),
            spool: self.spool.clone(),
            filled: Notify::new(),
            drained: Notify::new(),
        });
        (InputSender(shared.clone()), InputReceiver(shared))
    }
}

struct Shared {
    queue: Mutex<Queue>,
    memory: Arc<Budget>,
    spool: Spool,
    filled: Notify,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    /// Always older than what is spooled.
    in_memory: VecDeque<(BytesMut, Charge)>,
    spooled: VecDeque<Extent>,
    /// The bytes of both.
    backlog: u64,
    ended: bool,
    /// The reader or the writer is gone.
    abandoned: bool,
}

impl Queue {
    /// Says whether there was room.
    fn push_to_memory(&mut self, budget: &Arc<Budget>, data: &[u8]) -> bool {
        let length = data.len() as u64;
        // An empty queue always takes a packet, so that no channel waits for another's reader.
        let charge = if self.backlog == 0 {
            Some(budget.charge(length))
        } else if self.spooled.is_empty() {
            budget.try_charge(length)
        } else {
            None
        };
        let Some(charge) = charge else { return false };
        match self.in_memory.back_mut() {
            Some((last, charged)) if last.len() + data.len() <= MAX_PIECE => {
                last.extend_from_slice(data);
                charged.absorb(charge);
            }
            _ => {
                // More follows a full packet, and growing the piece would copy it.
                let is_bulk = data.len() >= FULL_PACKET;
                let mut piece =
                    BytesMut::with_capacity(if is_bulk { MAX_PIECE } else { data.len() });
                piece.extend_from_slice(data);
                self.in_memory.push_back((piece, charge));
            }
        }
        self.backlog += length;
        true
    }

    fn push_spooled(&mut self, extent: Extent) {
        if self.abandoned {
            return;
        }
        self.backlog += extent.len();
        if !self
            .spooled
            .back_mut()
            .is_some_and(|last| last.extend(&extent))
        {
            self.spooled.push_back(extent);
        }
    }

    fn pop_from_memory(&mut self) -> Option<Bytes> {
        let (data, _charge) = self.in_memory.pop_front()?;
        self.backlog -= data.len() as u64;
        Some(data.freeze())
    }

    /// Forgets the first `length` spooled bytes, which have been read.
    fn advance_spooled(&mut self, length: u64) {
        let Some(first) = self.spooled.front_mut() else {
            return;
        };
        first.advance(length);
        self.backlog -= length;
        if first.len() == 0 {
            self.spooled.pop_front();
        }
    }

    fn abandon(&mut self) {
        *self = Self {
            abandoned: true,
            ..Self::default()
        };
    }
}

/// The writing end. Input that was ended can still be read after this is dropped.
pub struct InputSender(Arc<Shared>);

impl InputSender {
    /// Waits when there is no room left anywhere. Nothing is ever dropped.
    pub async fn push(&self, data: &[u8]) {
        while !self.try_push(data).await {
            let _ = timeout(RETRY_INTERVAL, self.progress()).await;
        }
        self.0.filled.notify_one();
    }

    async fn try_push(&self, data: &[u8]) -> bool {
        let last = {
            let mut queue = self.0.queue.lock();
            let is_unwanted = queue.ended || queue.abandoned || data.is_empty();
            if is_unwanted || queue.push_to_memory(&self.0.memory, data) {
                return true;
            }
            queue.spooled.back().cloned()
        };
        let Some(extent) = self.0.spool.write(last, data).await else {
            return false;
        };
        self.0.queue.lock().push_spooled(extent);
        true
    }

    pub fn end(&self) {
        self.0.queue.lock().ended = true;
        self.0.filled.notify_one();
    }

    /// The bytes that wait to be read.
    pub fn backlog(&self) -> u64 {
        self.0.queue.lock().backlog
    }

    /// Returns when the reader has taken something.
    pub async fn progress(&self) {
        self.0.drained.notified().await;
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

/// The reading end. Once it is dropped, input is thrown away.
pub struct InputReceiver(Arc<Shared>);

impl InputReceiver {
    /// The bytes leave the queue only once they are read, so that cancelling this loses nothing.
    async fn read_spooled(&self, extent: Extent) -> Result<Bytes, Error> {
        let data = self.0.spool.read(extent).await.map_err(|error| {
            Error::unavailable(format!("the gateway lost spooled input ({error})"))
                .with_hint("have its disk checked")
        })?;
        self.0.queue.lock().advance_spooled(data.len() as u64);
        self.0.drained.notify_one();
        Ok(data)
    }
}

#[async_trait]
impl Input for InputReceiver {
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let spooled = {
                let mut queue = self.0.queue.lock();
                if queue.abandoned {
                    return Err(Error::unavailable(
                        "the client left without ending its input",
                    ));
                }
                if let Some(data) = queue.pop_from_memory() {
                    self.0.drained.notify_one();
                    return Ok(Some(data));
                }
                if queue.ended && queue.backlog == 0 {
                    return Ok(None);
                }
                queue.spooled.front().cloned()
            };
            match spooled {
                Some(extent) => return self.read_spooled(extent).await.map(Some),
                None => self.0.filled.notified().await,
            }
        }
    }
}

impl Drop for InputReceiver {
    fn drop(&mut self) {
        self.0.queue.lock().abandon();
        self.0.drained.notify_one();
    }
}

#[cfg(test)]
mod tests;
