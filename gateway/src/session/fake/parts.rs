//! All that a channel acts through, put together on the fake engine.

use std::sync::Arc;

use tempfile::TempDir;
use tokio::task::JoinSet;

use super::container::FakeContainer;
use crate::audit::{Actor, Audit, Command, Event, SessionKind};
use crate::checkpoint::{CheckpointServices, Checkpoints};
use crate::config::{Config, LiveConfig};
use crate::egress::Egress;
use crate::engine::fake::FakeEngine;
use crate::guest::{Installer, LinkTimeouts};
use crate::inbox::Inbox;
use crate::notify::Notifier;
use crate::runtime::Tasks;
use crate::sandbox::{LifecycleHook, Sandboxes};
use crate::session::sessions::{SessionServices, Sessions};
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;
use crate::team::Team;
use crate::usage::Ledger;

pub struct Parts {
    pub engine: FakeEngine,
    pub container: Arc<FakeContainer>,
    pub config: LiveConfig,
    pub sandboxes: Arc<Sandboxes>,
    pub sessions: Arc<Sessions>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub audit: Arc<Audit>,
    pub inbox: Arc<Inbox>,
    pub ledger: Arc<Ledger>,
    pub notifier: Arc<Notifier>,
    pub checkpoints: Arc<Checkpoints>,
    pub state: StateDir,
    pub team: Arc<Team>,
    pub tasks: Tasks,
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
        let (inbox, ledger) = (Inbox::open(&state).unwrap(), Ledger::open(&state).unwrap());
        let egress = Egress::new(
            config.clone(),
            &state,
            secrets.clone(),
            audit.clone(),
            inbox.clone(),
            ledger.clone(),
            tasks.clone(),
        );
        let team = Team::new(config.clone(), &state);
        let hooks: Vec<Arc<dyn LifecycleHook>> = vec![audit.clone(), team.clone()];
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
        let notifier = Notifier::new(
            config.clone(),
            &state,
            inbox.clone(),
            audit.clone(),
            egress.poster(),
        );
        let services = CheckpointServices {
            config: config.clone(),
            engine: engine.backend().engine,
            audit: audit.clone(),
            inbox: inbox.clone(),
            ledger: ledger.clone(),
            egress: egress.clone(),
            tasks: tasks.clone(),
        };
        let checkpoints = Checkpoints::open(&state, services).unwrap();
        let container = Arc::new(FakeContainer::default());
        let installer = Installer {
            host: container.clone(),
            instance: state.instance().unwrap(),
            timeouts: LinkTimeouts::from(&config.get().limits),
            tasks: tasks.clone(),
        };
        let services = SessionServices {
            installer: Some(installer),
            sandboxes: sandboxes.clone(),
            egress: egress.clone(),
            secrets: secrets.clone(),
            audit: audit.clone(),
            checkpoints: checkpoints.clone(),
        };
        let sessions = Sessions::new(services, &config.get().limits, tasks.clone());
        Self {
            state,
            team,
            tasks,
            engine,
            container,
            config,
            sandboxes,
            sessions: Arc::new(sessions),
            egress,
            secrets,
            audit,
            inbox,
            ledger,
            notifier,
            checkpoints,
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

    /// Queues enough lines of `user` that their next one waits for about six seconds.
    pub fn flood_audit_log(&self, user: &str) -> JoinSet<()> {
        let event = Event::Session {
            actor: Actor {
                user: user.parse().unwrap(),
                key: String::new(),
                address: ([127, 0, 0, 1], 50000).into(),
            },
            session: String::new(),
            kind: SessionKind::Exec,
            command: Some(Command::line(&vec![b'x'; 128 << 10])),
        };
        let lines = std::iter::repeat_n((self.audit.clone(), event), 128);
        lines
            .map(|(audit, event)| async move { audit.record(None, event).await })
            .collect()
    }

    pub fn audit_text(&self) -> String {
        std::fs::read_to_string(self.state_dir.path().join("audit/audit.jsonl")).unwrap()
    }
}
