//! Hands each new line to those who follow its sandbox, or that one's owner.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::line::Header;
use crate::audit::subject::Subject;
use crate::model::names::SandboxId;

/// The bytes that a follower may leave unread. Only its own subject's lines count.
const MAX_BACKLOG: usize = 2 << 20;

/// A line, with the part of the backlog that it takes until it is read.
type Unread = (Bytes, OwnedSemaphorePermit);

#[derive(Default)]
pub struct Followers(HashMap<Subject, Vec<Feed>>);

struct Feed {
    lines: mpsc::UnboundedSender<Unread>,
    backlog: Arc<Semaphore>,
}

pub struct Follower(mpsc::UnboundedReceiver<Unread>);

impl Followers {
    pub fn add(&mut self, subject: Subject) -> Follower {
        self.0.retain(|_, feeds| {
            feeds.retain(|feed| !feed.lines.is_closed());
            !feeds.is_empty()
        });
        let (lines, receiver) = mpsc::unbounded_channel();
        let backlog = Arc::new(Semaphore::new(MAX_BACKLOG));
        self.0
            .entry(subject)
            .or_default()
            .push(Feed { lines, backlog });
        Follower(receiver)
    }

    /// Never waits: a follower that is too far behind is cut off.
    pub fn publish(&mut self, sandbox: &SandboxId, line: &[u8]) {
        if self.0.is_empty() {
            return;
        }
        let owner = Header::parse(line).and_then(|it| it.sandbox());
        let owner = owner.map(|sandbox| Subject::Owner(sandbox.owner));
        for subject in owner.into_iter().chain([Subject::Sandbox(sandbox.clone())]) {
            if let Some(feeds) = self.0.get_mut(&subject) {
                let line = Bytes::copy_from_slice(line);
                feeds.retain(|feed| feed.send(&line).is_some());
            }
        }
    }
}

impl Feed {
    fn send(&self, line: &Bytes) -> Option<()> {
        let size = line.len().try_into().ok()?;
        let room = self.backlog.clone().try_acquire_many_owned(size).ok()?;
        self.lines.send((line.clone(), room)).ok()
    }
}

impl Follower {
    /// `None` if it was cut off.
    pub async fn next(&mut self) -> Option<Bytes> {
        self.0.recv().await.map(|(line, _room)| line)
    }
}
