//! Builds the parts that reach into containers, for `serve` and for `check`.

use std::sync::Arc;

use super::backend;
use crate::audit::Audit;
use crate::checkpoint::{self, CheckpointServices, Checkpoints};
use crate::config::LiveConfig;
use crate::egress::Egress;
use crate::engine::Engine;
use crate::guest::{Installer, LinkTimeouts};
use crate::inbox::{Inbox, Tracker};
use crate::notify::Notifier;
use crate::runtime::{Share, Tasks};
use crate::sandbox::{LifecycleHook, Sandboxes};
use crate::session::{self, Recorder, Sessions};
use crate::store::secrets::Secrets;
use crate::store::state_dir::StateDir;
use crate::team::{Departures, Team};
use crate::usage::Ledger;

pub struct Parts {
    pub engine: Arc<dyn Engine>,
    pub sandboxes: Arc<Sandboxes>,
    pub sessions: Arc<Sessions>,
    pub egress: Arc<Egress>,
    pub secrets: Secrets,
    pub audit: Arc<Audit>,
    pub inbox: Arc<Inbox>,
    pub ledger: Arc<Ledger>,
    pub notifier: Arc<Notifier>,
    pub checkpoints: Arc<Checkpoints>,
    pub departures: Arc<Departures>,
}

impl Parts {
    /// Blocks on the disk.
    pub fn new(live: &LiveConfig, state: &StateDir, tasks: &Tasks) -> anyhow::Result<Self> {
        let config = live.get();
        let instance = match &config.instance {
            Some(instance) => instance.clone(),
            None => state.instance()?,
        };
        let backend = backend::choose(&config, instance.clone(), Some(&state.link_secret()?));

        let audit = Audit::new(live.clone(), state, Tasks::default())?;

        let secrets = Secrets::new(state);
        let (inbox, ledger) = (Inbox::open(state)?, Ledger::open(state)?);
        let egress = Egress::new(
            live.clone(),
            state,
            secrets.clone(),
            audit.clone(),
            inbox.clone(),
            ledger.clone(),
            tasks.clone(),
        )?;
        let notifier = Notifier::new(
            live.clone(),
            state,
            inbox.clone(),
            audit.clone(),
            egress.poster(),
        );

        let recorder = Recorder::new(live.clone(), audit.clone(), tasks.clone());
        let tracker = Arc::new(Tracker {
            inbox: inbox.clone(),
            audit: audit.clone(),
            config: live.clone(),
            tasks: tasks.clone(),
        });
        let services = CheckpointServices {
            config: live.clone(),
            engine: backend.engine.clone(),
            audit: audit.clone(),
            inbox: inbox.clone(),
            ledger: ledger.clone(),
            egress: egress.clone(),
            tasks: tasks.clone(),
        };
        let checkpoints = Checkpoints::open(state, services)?;
        // First, so that no other hook meets files that are half rewound.
        let rewinds = Arc::new(checkpoint::Hook(checkpoints.clone()));
        let team = Team::new(live.clone(), state);
        let hooks: Vec<Arc<dyn LifecycleHook>> = vec![
            rewinds,
            egress.clone(),
            recorder,
            audit.clone(),
            tracker,
            team.clone(),
        ];
        let sandboxes = Sandboxes::new(&backend, hooks, live.clone(), state, tasks.clone())?;

        let installer = backend.containers.map(|host| Installer {
            host,
            instance,
            timeouts: LinkTimeouts::from(&config.limits),
            tasks: tasks.clone(),
        });
        let services = session::SessionServices {
            installer,
            sandboxes: sandboxes.clone(),
            egress: egress.clone(),
            secrets: secrets.clone(),
            audit: audit.clone(),
            checkpoints: checkpoints.clone(),
        };
        let sessions = Sessions::new(services, &config.limits, tasks.clone());
        let departures = Departures {
            team,
            sandboxes: sandboxes.clone(),
            egress: egress.clone(),
            secrets: secrets.clone(),
            notifier: notifier.clone(),
            ledger: ledger.clone(),
            tasks: tasks.clone(),
            turns: Share::new(1),
        };
        Ok(Self {
            departures: departures.into(),
            engine: backend.engine,
            sandboxes,
            sessions: Arc::new(sessions),
            egress,
            secrets,
            audit,
            inbox,
            ledger,
            notifier,
            checkpoints,
        })
    }
}
