//! The set-ups that are under way, so that a sandbox has one at a time and `--force` can end it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::engine::SandboxMeta;
use crate::model::error::Error;
use crate::model::names::SandboxId;

#[derive(Clone, Default)]
pub struct SetupRuns(Arc<Mutex<HashMap<SandboxId, CancellationToken>>>);

/// Counts as its sandbox's set-up until it is dropped.
pub struct SetupRun {
    runs: SetupRuns,
    sandbox: SandboxId,
    pub command: String,
    pub interrupted: CancellationToken,
}

impl SetupRuns {
    pub fn begin(&self, sandbox: &SandboxMeta, command: &str) -> Result<SetupRun, Error> {
        let mut runs = self.0.lock();
        let Entry::Vacant(entry) = runs.entry(sandbox.id.clone()) else {
            let message = format!("the set-up of {} is running already", sandbox.name);
            return Err(Error::conflict(message).with_hint("wait for it"));
        };
        Ok(SetupRun {
            runs: self.clone(),
            sandbox: sandbox.id.clone(),
            command: command.into(),
            interrupted: entry.insert(CancellationToken::new()).clone(),
        })
    }

    pub fn has(&self, sandbox: &SandboxId) -> bool {
        self.0.lock().contains_key(sandbox)
    }

    pub fn interrupt(&self, sandbox: &SandboxId) {
        if let Some(interrupted) = self.0.lock().get(sandbox) {
            interrupted.cancel();
        }
    }
}

impl Drop for SetupRun {
    fn drop(&mut self) {
        self.runs.0.lock().remove(&self.sandbox);
    }
}
