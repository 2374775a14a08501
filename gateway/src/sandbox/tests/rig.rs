//! A gateway's sandboxes on the fake engine, which a test can crash and start again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::config::{Config, LiveConfig};
use crate::engine::fake::FakeEngine;
use crate::engine::{Filter, SandboxMeta, State, run_on};
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::Tasks;
use crate::sandbox::hooks::Transition;
use crate::sandbox::{
    CreateSource, EphemeralLease, LifecycleHook, Sandbox, Sandboxes, SessionGuard,
};
use crate::store::state_dir::StateDir;

const CONFIG: &str = "
users.alice = { authorized_keys = 'a', max_sandboxes = 60 }
users.bob = { authorized_keys = 'b', max_sandboxes = 3 }
[profiles.tmp]
image = 'image'
lifetime = 'ephemeral'
TMP
[profiles.dev]
image = 'image'
";

pub const FROM_IMAGE: CreateSource = CreateSource::Image {
    cpus: None,
    memory: None,
    recipe: crate::engine::Recipe {
        checkout: None,
        image: None,
        setup: None,
        with: Vec::new(),
        run_as: None,
    },
};

pub fn user(name: &str) -> UserName {
    name.parse().unwrap()
}

pub async fn wait(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// What the audit log would be told, oldest first.
#[derive(Default)]
pub struct Record(pub Mutex<Vec<(SandboxId, Transition)>>);

#[async_trait]
impl LifecycleHook for Record {
    async fn on_transition(&self, sandbox: &SandboxMeta, _: &UserName, step: &Transition) {
        self.0.lock().push((sandbox.id.clone(), step.clone()));
    }
}

/// All that outlasts a gateway.
pub struct Host {
    pub engine: FakeEngine,
    pub record: Arc<Record>,
    pub config: LiveConfig,
    state_dir: TempDir,
}

/// One life of a gateway.
#[derive(Clone)]
pub struct Gateway {
    pub sandboxes: Arc<Sandboxes>,
    pub tasks: Tasks,
    config: LiveConfig,
}

pub struct Session {
    pub link: Arc<Link>,
    _guard: SessionGuard,
}

impl Host {
    /// With these further settings for the persistent profile `dev` and the ephemeral `tmp`.
    pub fn with(dev: &str, tmp: &str) -> Self {
        let config = Config::from_text(&(CONFIG.replace("TMP", tmp) + dev)).unwrap();
        Self {
            engine: FakeEngine::default(),
            record: Arc::default(),
            config: LiveConfig::new(config),
            state_dir: tempfile::tempdir().unwrap(),
        }
    }

    pub fn new() -> Self {
        Self::with("", "")
    }

    pub fn start(&self) -> Gateway {
        let tasks = Tasks::default();
        let state = StateDir::open(self.state_dir.path()).unwrap();
        let hooks: Vec<Arc<dyn LifecycleHook>> = vec![self.record.clone()];
        let config = self.config.clone();
        let backend = self.engine.backend();
        let sandboxes = Sandboxes::new(&backend, hooks, config.clone(), &state, tasks.clone());
        let sandboxes = sandboxes.unwrap();
        tasks.spawn(sandboxes.clone().run());
        Gateway {
            sandboxes,
            tasks,
            config,
        }
    }

    /// Kills `gateway` where it stands, and starts another.
    pub async fn restart(&self, gateway: Gateway) -> Gateway {
        gateway.tasks.abort();
        // A paused clock moves only once every write that the old one began has ended.
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.start()
    }

    /// The states of all that the engine has.
    pub fn states(&self) -> Vec<State> {
        self.engine.all().into_iter().map(|it| it.state).collect()
    }

    pub fn steps(&self) -> Vec<Transition> {
        self.record
            .0
            .lock()
            .iter()
            .map(|(_, step)| step.clone())
            .collect()
    }

    /// The names of the marker files.
    pub fn markers(&self) -> Vec<String> {
        let files = std::fs::read_dir(self.state_dir.path().join("sandboxes")).unwrap();
        files
            .map(|it| it.unwrap().file_name().into_string().unwrap())
            .collect()
    }
}

impl Gateway {
    pub async fn log_in(&self, owner: &str, name: &str) -> Result<Session, Error> {
        self.log_in_with(&EphemeralLease::default(), owner, name)
            .await
    }

    pub async fn log_in_with(
        &self,
        lease: &EphemeralLease,
        owner: &str,
        name: &str,
    ) -> Result<Session, Error> {
        let name: crate::model::names::SandboxName = name.parse().unwrap();
        let config = self.config.get();
        let profile = &config.profiles[&name.profile];
        let (link, _guard) = self
            .sandboxes
            .acquire(lease, &user(owner), &name, profile)
            .await?;
        Ok(Session { link, _guard })
    }

    pub async fn create(
        &self,
        owner: &str,
        name: &str,
        from: CreateSource,
    ) -> Result<Sandbox, Error> {
        self.sandboxes
            .create(&user(owner), &name.parse().unwrap(), from)
            .await
    }

    /// A running sandbox of alice's whose workspace has the file `work`.
    pub async fn with_work(&self, name: &str) -> Sandbox {
        let session = self.log_in("alice", name).await.unwrap();
        session
            .run("echo precious > /workspace/work")
            .await
            .unwrap();
        self.find("alice", name).await.unwrap().unwrap()
    }

    pub async fn find(&self, owner: &str, name: &str) -> Result<Option<Sandbox>, Error> {
        let owner = user(owner);
        let name = name.parse().unwrap();
        Ok(self
            .sandboxes
            .list(&owner, Filter::Named(&owner, &name))
            .await?
            .pop())
    }

    pub async fn list(&self, owner: &str) -> Vec<Sandbox> {
        let owner = user(owner);
        self.sandboxes
            .list(&owner, Filter::Owner(&owner))
            .await
            .unwrap()
    }
}

impl Session {
    pub async fn run(&self, command: &str) -> Option<String> {
        run_on(&self.link, command).await
    }
}
