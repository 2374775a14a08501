//! All that a channel acts through, put together on the fake engine.

use std::sync::Arc;

use tempfile::TempDir;

use crate::audit::Audit;
use crate::config::{Config, LiveConfig};
use crate::egress::Egress;
use crate::engine::fake::FakeEngine;
use crate::runtime::Tasks;
use crate::sandbox::{LifecycleHook, Sandboxes};
use crate::session::sessions::{SessionServices, Sessions};
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;

pub struct Parts {
    pub engine: FakeEngine,
    pub config: LiveConfig,
    pub sandboxes: Arc<Sandboxes>,
    pub sessions: Arc<Sessions>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub audit: Arc<Audit>,
    config_text: &'static str,
    state_dir: TempDir,
}

impl Parts {
    pub fn start(config_text: &'static str) -> Self {
        let engine = FakeEngine::default();
        let config = LiveConfig::new(Config::from_text(config_text).unwrap());
        let state_dir = tempfile::tempdir().unwrap();
        let state = StateDir::open(state_dir.path()).unwrap();
        let tasks = Tasks::default();
        let audit = Audit::new(config.clone(), &state, tasks.clone()).unwrap();
        let secrets = Secrets::new(&state);
        let egress = Egress::new(
            config.clone(),
            &state,
            secrets.clone(),
            audit.clone(),
            tasks.clone(),
        );
        let hooks: Vec<Arc<dyn LifecycleHook>> = vec![audit.clone()];
        let sandboxes = Sandboxes::new(
            &engine.backend(),
            hooks,
            config.clone(),
            &state,
            tasks.clone(),
        );
        let sandboxes = sandboxes.unwrap();
        tasks.spawn(sandboxes.clone().run());
        let egress = egress.unwrap();
        let services = SessionServices {
            installer: None,
            sandboxes: sandboxes.clone(),
            egress: egress.clone(),
            secrets: secrets.clone(),
            audit: audit.clone(),
        };
        let sessions = Sessions::new(services, &config.get().limits, tasks);
        Self {
            engine,
            config,
            sandboxes,
            sessions: Arc::new(sessions),
            egress,
            secrets,
            audit,
            config_text,
            state_dir,
        }
    }

    /// Reloads the first config with `from` replaced by `to`.
    pub fn reload(&self, from: &str, to: &str) {
        assert!(self.config_text.contains(from));
        let text = self.config_text.replace(from, to);
        self.config.replace(Config::from_text(&text).unwrap());
    }

    pub fn audit_text(&self) -> String {
        std::fs::read_to_string(self.state_dir.path().join("audit/audit.jsonl")).unwrap()
    }
}
