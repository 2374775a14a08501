//! Puts each step of a sandbox's life into the audit log.

use async_trait::async_trait;

use super::hooks::{LifecycleHook, Transition};
use crate::audit::{Audit, Event, SandboxRef};
use crate::engine::SandboxMeta;
use crate::model::names::UserName;

#[async_trait]
impl LifecycleHook for Audit {
    async fn on_transition(&self, sandbox: &SandboxMeta, owner: &UserName, step: &Transition) {
        let event = match step.clone() {
            Transition::Created => Event::Created,
            Transition::Started => Event::Started,
            Transition::Stopped(reason) => Event::Stopped { reason },
            Transition::Removed(reason) => Event::Removed { reason },
            Transition::SetupStarted { command, is_wide } => Event::SetupStarted {
                command,
                wide: is_wide,
            },
            Transition::SetupEnded(report) => Event::SetupEnded {
                outcome: report.outcome,
                hosts: (!report.kept_hosts.is_empty()).then_some(report.kept_hosts),
                omitted: Some(report.omitted).filter(|count| *count > 0),
                output: report.output,
            },
        };
        self.record(Some(&SandboxRef::new(sandbox, owner)), event)
            .await;
    }
}
