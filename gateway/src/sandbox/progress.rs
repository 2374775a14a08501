//! Carries lines about a sandbox that is on its way up to those who wait for it on a terminal.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::broadcast::{self, error::RecvError};

use super::key::Key;
use crate::engine::SandboxMeta;

/// A watcher that falls further behind than this misses lines.
const BACKLOG: usize = 256;

/// A channel for each sandbox that is being watched.
#[derive(Clone, Default)]
pub struct ProgressBoard(Arc<Mutex<HashMap<Key, broadcast::Sender<String>>>>);

impl ProgressBoard {
    pub fn watch(&self, key: Key) -> Progress {
        let mut channels = self.0.lock();
        let channel = channels.entry(key.clone());
        let lines = channel.or_insert_with(|| broadcast::Sender::new(BACKLOG));
        Progress {
            lines: Some(lines.subscribe()),
            board: self.clone(),
            key,
        }
    }

    /// `line` must be inert. Nothing waits for a watcher.
    pub fn tell(&self, sandbox: &SandboxMeta, line: &str) {
        if let Some(channel) = self.0.lock().get(&Key::of(sandbox)) {
            let _ = channel.send(line.into());
        }
    }
}

/// The progress of one sandbox: the fetching of its images, its services and its set-up.
pub struct Progress {
    /// `None` only while this is dropped.
    lines: Option<broadcast::Receiver<String>>,
    board: ProgressBoard,
    key: Key,
}

impl Progress {
    /// Waits for the next line, for ever if nothing goes on.
    pub async fn next(&mut self) -> String {
        if let Some(lines) = &mut self.lines {
            match lines.recv().await {
                Ok(line) => return line,
                Err(RecvError::Lagged(count)) => return format!("({count} lines left out)"),
                Err(RecvError::Closed) => {}
            }
        }
        std::future::pending().await
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        let mut channels = self.board.0.lock();
        self.lines = None;
        if channels
            .get(&self.key)
            .is_some_and(|it| it.receiver_count() == 0)
        {
            channels.remove(&self.key);
        }
    }
}
