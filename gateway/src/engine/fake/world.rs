//! What the fake engine holds: volumes of named texts, and containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::{ObservedSandbox, SandboxMeta, State};
use crate::model::names::{ProfileName, SandboxId, UserName};

/// Files by name.
pub type Volume = Arc<Mutex<BTreeMap<String, String>>>;

#[derive(Default)]
pub struct World {
    pub sandboxes: BTreeMap<SandboxId, FakeSandbox>,
    pub shared_homes: BTreeMap<(UserName, ProfileName), Volume>,
}

pub struct FakeSandbox {
    pub meta: SandboxMeta,
    pub workspace: Volume,
    pub home: Volume,
    /// `None` until it has a container.
    pub spec_hash: Option<String>,
    pub run: Option<Run>,
    /// A state that the engine reports whatever the rest says.
    pub forced_state: Option<State>,
}

/// One run of a container. Dropping it ends its guest.
pub struct Run {
    pub since: Instant,
    pub ended: CancellationToken,
    pub behaviour: Arc<Mutex<Behaviour>>,
    _ends_on_drop: DropGuard,
}

/// What a test has the guest do.
#[derive(Default)]
pub struct Behaviour {
    /// It answers no request.
    pub is_stalled: bool,
    pub runs_a_program: bool,
    pub cpu_ms: u64,
}

impl World {
    /// The sandbox, which gets empty volumes if it has none.
    pub fn with_volumes(&mut self, meta: &SandboxMeta) -> &mut FakeSandbox {
        self.sandboxes
            .entry(meta.id.clone())
            .or_insert_with(|| FakeSandbox {
                meta: meta.clone(),
                workspace: Volume::default(),
                home: Volume::default(),
                spec_hash: None,
                run: None,
                forced_state: None,
            })
    }
}

impl FakeSandbox {
    pub fn observe(&self) -> ObservedSandbox {
        let state = match (&self.run, &self.spec_hash) {
            (Some(_), _) => State::Running,
            (None, Some(_)) => State::Stopped,
            (None, None) => State::Broken,
        };
        ObservedSandbox {
            sandbox: self.meta.clone(),
            state: self.forced_state.clone().unwrap_or(state),
            spec_hash: self.spec_hash.clone(),
            services: Default::default(),
        }
    }
}

impl Run {
    pub fn begin() -> Self {
        let ended = CancellationToken::new();
        Self {
            since: Instant::now(),
            _ends_on_drop: ended.clone().drop_guard(),
            ended,
            behaviour: Arc::default(),
        }
    }
}
