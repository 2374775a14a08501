//! A record in a temporary folder, for tests.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::sandbox_ref::SandboxRef;
use super::service::Audit;
use crate::config::{Config, LiveConfig};
use crate::runtime::Tasks;
use crate::store::state_dir::StateDir;

pub struct Rig {
    pub audit: Arc<Audit>,
    pub config: LiveConfig,
    dir: TempDir,
}

/// The sandbox `dev` of this user.
pub fn sandbox_of(user: &str) -> SandboxRef {
    SandboxRef::shared(&user.parse().unwrap(), &"dev".parse().unwrap())
}

impl Rig {
    /// With these keys in `[audit]`, and a profile `dev` that is recorded.
    pub fn with(settings: &str) -> Self {
        let text = format!("[profiles.dev]\nimage = 'image'\nrecord = true\n[audit]\n{settings}");
        let config = LiveConfig::new(Config::from_text(&text).unwrap());
        let dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(dir.path()).unwrap();
        let audit = Audit::new(config.clone(), &state, Tasks::default()).unwrap();
        Self { audit, config, dir }
    }

    /// A path in the state folder.
    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join(path)
    }

    /// The lines about the user's sandbox.
    pub async fn timeline(&self, user: &str) -> Vec<Value> {
        let sandbox = sandbox_of(user);
        let history = self.audit.history(&sandbox.owner);
        let mut timeline = history
            .timeline(&super::Subject::Sandbox(sandbox.id.clone()))
            .await
            .unwrap();
        let mut lines = Vec::new();
        while let Some(entry) = timeline.next().await.unwrap() {
            lines.push(serde_json::from_str(&entry.line).unwrap());
        }
        lines
    }

    pub async fn event_names(&self, user: &str) -> Vec<String> {
        let name = |line: &Value| line["event"].as_str().unwrap().to_owned();
        self.timeline(user).await.iter().map(name).collect()
    }

    /// The text of each recording of the user's sandbox, oldest first.
    pub async fn casts(&self, user: &str) -> Vec<String> {
        let sandbox = sandbox_of(user);
        let history = self.audit.history(&sandbox.owner);
        let mut casts = Vec::new();
        for recording in history.recordings(&sandbox).await.unwrap() {
            let mut reader = history.open_recording(&recording).await.unwrap();
            let mut bytes = Vec::new();
            while let Some(block) = reader.next().await.unwrap() {
                bytes.extend(block);
            }
            casts.push(String::from_utf8(bytes).unwrap());
        }
        casts
    }
}
