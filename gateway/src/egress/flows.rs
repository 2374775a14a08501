//! One sandbox's open streams, each with what it rests on, so that it can be cut when that goes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::policy::Basis;
use crate::sandbox::ActivityGuard;

#[derive(Clone, Default)]
pub struct Flows(Arc<Mutex<HashMap<u64, (Basis, CancellationToken)>>>);

/// An open tunnel, request or door connection. It keeps its sandbox from being idle.
pub struct Flow {
    flows: Flows,
    id: u64,
    cut: CancellationToken,
    _busy: ActivityGuard,
}

impl Flows {
    /// Adds a flow that is cut through `cut`.
    pub fn open(&self, basis: Basis, cut: CancellationToken, busy: ActivityGuard) -> Flow {
        let id = rand::random();
        self.0.lock().insert(id, (basis, cut.clone()));
        Flow {
            flows: self.clone(),
            id,
            cut,
            _busy: busy,
        }
    }

    /// Cuts the flows that `holds` says no to. It is called without a lock.
    pub fn cut_unless(&self, holds: impl Fn(&Basis) -> bool) {
        let open: Vec<_> = self.0.lock().values().cloned().collect();
        for (basis, cut) in open {
            if !holds(&basis) {
                cut.cancel();
            }
        }
    }
}

impl Flow {
    /// Ends when the flow is cut. The flow is open until then, or until this future is dropped.
    pub async fn revoked(self) {
        self.cut.cancelled().await;
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.flows.0.lock().remove(&self.id);
    }
}
