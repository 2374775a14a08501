//! Each agent's last answer, in `state_dir/inbox/ID.answer`, so that it can be read once its sandbox
//! has stopped.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::names::SandboxId;
use crate::runtime::FairQueue;
use crate::store::state_dir;

const FORMAT: u32 = 1;
const THREADS: usize = 4;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    answer: String,
}

pub struct Answers {
    dir: PathBuf,
    disk: FairQueue<SandboxId>,
}

impl Answers {
    pub(super) fn new(dir: PathBuf) -> Self {
        let disk = FairQueue::new(THREADS, 1);
        Self { dir, disk }
    }

    fn path(&self, sandbox: &SandboxId) -> PathBuf {
        self.dir.join(format!("{sandbox}.answer"))
    }

    pub async fn get(&self, sandbox: &SandboxId) -> Option<String> {
        let path = self.path(sandbox);
        let json = self
            .disk
            .run(sandbox, move || std::fs::read(path))
            .await
            .ok()?;
        let stored: Stored = serde_json::from_slice(&json).ok()?;
        (stored.format == FORMAT).then_some(stored.answer)
    }

    /// `None` removes it.
    pub(super) async fn set(&self, sandbox: &SandboxId, answer: Option<String>) {
        let (path, format) = (self.path(sandbox), FORMAT);
        let write = move || match answer {
            Some(answer) => {
                state_dir::replace(&path, &serde_json::to_vec(&Stored { format, answer })?)
            }
            None => state_dir::remove(&path).map(drop),
        };
        if let Err(error) = self.disk.run(sandbox, write).await {
            tracing::warn!(%sandbox, %error, "cannot keep an agent's answer");
        }
    }
}
