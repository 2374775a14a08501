//! Puts each step of a sandbox's life into the audit log.

use async_trait::async_trait;
use serde_json::json;

use super::hooks::{LifecycleHook, Transition};
use crate::audit::{Audit, SandboxRef};
use crate::engine::SandboxMeta;
use crate::model::names::UserName;

#[async_trait]
impl LifecycleHook for Audit {
    async fn on_transition(&self, sandbox: &SandboxMeta, owner: &UserName, step: &Transition) {
        let (event, reason) = match step {
            Transition::Created => ("created", None),
            Transition::Started => ("started", None),
            Transition::Stopped(reason) => ("stopped", Some(reason)),
            Transition::Removed(reason) => ("removed", reason.as_ref()),
        };
        let sandbox = SandboxRef::new(sandbox, owner);
        self.record_json(event, Some(&sandbox), json!({ "reason": reason }));
    }
}
