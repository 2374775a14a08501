//! The SSH server. All use of russh's protocol side is in here.

mod admission;
mod backpressure;
mod channel;
mod connection;
mod eviction;
mod forwards;
mod handler;
mod input;
mod leaked;
mod listener;
mod login;
mod protocol;
mod setup;
mod socket;
mod spool;

use std::sync::Arc;

use crate::runtime::Tasks;
use russh::keys::PrivateKey;
use tokio_util::sync::CancellationToken;

pub use listener::bind;

use crate::audit::Audit;
use crate::auth::{KeyFiles, Keyring};
use crate::config::{Limits, LiveConfig};
use crate::control::Control;
use crate::session::Sessions;
use crate::store::state_dir::StateDir;
use tokio::sync::watch;

/// What every connection shares.
pub struct Server {
    config: LiveConfig,
    limits: Limits,
    protocol: Arc<russh::server::Config>,
    keys: KeyFiles,
    settled_keys: watch::Sender<Option<Arc<Keyring>>>,
    admission: Arc<admission::Admission>,
    spool: Arc<spool::DiskBudget>,
    sessions: Arc<Sessions>,
    audit: Arc<Audit>,
    control: Control,
    tasks: Tasks,
    stopping: CancellationToken,
}

impl Server {
    /// Open connections, and how many of them have not logged in yet.
    pub fn load(&self) -> (usize, usize) {
        self.admission.load()
    }

    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        host_key: PrivateKey,
        control: Control,
        tasks: Tasks,
    ) -> Arc<Self> {
        let limits = config.get().limits.clone();
        let keys = KeyFiles::default();
        // Warns of bad key files now, not at the first login.
        keys.read(&config.get());
        Arc::new(Self {
            protocol: Arc::new(protocol::settings(host_key, &limits)),
            admission: Arc::new(admission::Admission::new(limits.clone())),
            spool: Arc::new(spool::DiskBudget::new(
                state.path(),
                limits.max_spooled_input.0,
            )),
            config,
            limits,
            keys,
            settled_keys: watch::Sender::new(None),
            sessions: control.sessions.clone(),
            audit: control.audit.clone(),
            control,
            stopping: tasks.stopping().clone(),
            tasks,
        })
    }
}
