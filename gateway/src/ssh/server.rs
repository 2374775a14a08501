//! What every connection shares.

use std::sync::Arc;

use russh::keys::PrivateKey;

use super::admission::Admission;
use super::flow::{InputBudgets, RequestBudgets, Typists};
use super::log_limit::LogLimit;
use super::protocol;
use crate::audit::Audit;
use crate::auth::KeyStore;
use crate::config::{Limits, LiveConfig};
use crate::control::Control;
use crate::runtime::Tasks;
use crate::session::Sessions;
use crate::store::state_dir::StateDir;

/// The parts of the gateway that logins and channels are handed to.
pub struct ServerServices {
    pub keys: Arc<KeyStore>,
    pub sessions: Arc<Sessions>,
    pub control: Control,
    pub audit: Arc<Audit>,
}

pub struct Server {
    pub(super) config: LiveConfig,
    /// As they were at the start. A reload does not change them.
    pub(super) limits: Limits,
    pub(super) protocol: Arc<russh::server::Config>,
    pub(super) admission: Arc<Admission>,
    pub(super) input_budgets: InputBudgets,
    pub(super) typists: Typists,
    pub(super) request_budgets: RequestBudgets,
    pub(super) refused_keys: LogLimit,
    pub(super) refused_channels: LogLimit,
    pub(super) services: ServerServices,
    pub(super) tasks: Tasks,
}

impl Server {
    pub fn new(
        config: LiveConfig,
        state: &StateDir,
        host_key: PrivateKey,
        services: ServerServices,
        tasks: Tasks,
    ) -> Arc<Self> {
        let limits = config.get().limits.clone();
        Arc::new(Self {
            protocol: Arc::new(protocol::settings(host_key, &limits)),
            admission: Arc::new(Admission::new(limits.clone())),
            input_budgets: InputBudgets::new(state.path(), limits.max_spooled_input.0),
            typists: Typists::default(),
            request_budgets: RequestBudgets::default(),
            refused_keys: LogLimit::default(),
            refused_channels: LogLimit::default(),
            config,
            limits,
            services,
            tasks,
        })
    }

    pub fn alive_tasks(&self) -> usize {
        self.tasks.alive()
    }

    /// Open connections, and how many of them have not logged in yet.
    pub fn load(&self) -> (usize, usize) {
        self.admission.load()
    }
}
