//! One connection from or to a sandbox.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::flows::Flow;
use super::http::Scope;
use super::policy::Basis;
use super::policy_source::PolicySource;
use super::traffic::Traffic;
use crate::audit::SandboxRef;
use crate::sandbox::SandboxHandle;

/// Whose traffic a connection is, and the tasks that end with it.
pub struct Connection {
    pub handle: SandboxHandle,
    pub traffic: Arc<Traffic>,
    pub policies: Arc<PolicySource>,
    pub scope: Scope,
}

impl Connection {
    /// `None` for a spare.
    pub fn sandbox(&self) -> Option<SandboxRef> {
        Some(SandboxRef::new(&self.handle.sandbox, self.handle.owner()?))
    }

    /// Opens a flow for a request that the policy has allowed.
    pub fn open_flow(&self, basis: Basis) -> Flow {
        self.open_flow_under(&CancellationToken::new(), basis)
    }

    /// Opens a flow that is also cut when `parent` is cancelled.
    pub fn open_flow_under(&self, parent: &CancellationToken, basis: Basis) -> Flow {
        let cut = parent.child_token();
        let flow = self
            .traffic
            .flows
            .open(basis.clone(), cut.clone(), self.handle.busy());
        // A revocation since the decision did not find this flow, and any later one will.
        if !self.policies.current(&self.handle).upholds(&basis) {
            cut.cancel();
        }
        flow
    }
}
