//! What `ls` says of a sandbox, which the views of other commands repeat.

use arq_wire::agent::{AgentState, Block};
use jiff::Timestamp;
use serde::Serialize;

use super::main_terminal::TerminalView;
use crate::control::command::{Context, ControlServices};
use crate::control::output::{Caller, serialize_time};
use crate::engine::{ServiceState, State};
use crate::guest::time_of;
use crate::model::names::{ProfileName, SandboxId, SandboxName, ServiceName, UserName};
use crate::model::text;
use crate::sandbox::{Sandbox, SandboxStatus};
use crate::store::checkouts::CheckoutRecord;

#[derive(Serialize)]
pub struct Summary {
    pub id: SandboxId,
    pub name: SandboxName,
    pub profile: ProfileName,
    pub owner: UserName,
    pub state: &'static str,
    pub pending: bool,
    pub ephemeral: bool,
    pub channels: usize,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub setting_up: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub setup_failed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disk_full: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceSummary>,
    #[serde(flatten)]
    pub terminal: TerminalView,
    pub agent: Option<AgentView>,
    /// `None` until it has made a request that is metered.
    pub tokens: Option<u64>,
    #[serde(flatten)]
    pub checkout: Option<CheckoutView>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<UserName>,
    /// Those who have a `watch` open, but for its owner.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watchers: Vec<UserName>,
}

/// Only for a sandbox that was made with `--repo`.
#[derive(Serialize)]
pub struct CheckoutView {
    pub repo: String,
    pub branch: String,
    pub base: Option<String>,
    pub pull_request: Option<String>,
    #[serde(skip)]
    number: Option<u64>,
}

impl CheckoutView {
    fn of(record: &CheckoutRecord) -> Self {
        Self {
            repo: record.url.clone(),
            branch: text::sanitize(&record.branch),
            base: record.base.as_deref().map(text::sanitize),
            pull_request: record.pull_request.as_ref().map(|it| it.url.clone()),
            number: record.pull_request.as_ref().map(|it| it.number),
        }
    }
}

impl Summary {
    /// What its owner should know beside its state.
    pub fn notes(&self) -> String {
        let failed = self.services.iter().filter(|it| it.has_failed());
        let mut notes = Vec::from_iter(failed.map(|it| format!("{} failed", it.name)));
        notes.extend(self.setting_up.then(|| "setting up".into()));
        notes.extend(self.setup_failed.then(|| "set-up failed".into()));
        notes.extend(self.disk_full.then(|| "disk full".into()));
        notes.extend(self.pending.then(|| "changes pending".into()));
        notes.extend(
            self.checkout
                .as_ref()
                .and_then(|it| it.number)
                .map(|it| format!("PR #{it}")),
        );
        notes.extend(self.company());
        notes.join(", ")
    }

    /// Who else is there, and who else may be.
    pub fn company(&self) -> Vec<String> {
        let absent = self
            .shared_with
            .iter()
            .filter(|it| !self.watchers.contains(it));
        let present = self.watchers.iter().map(|it| format!("{it} is watching"));
        present
            .chain(absent.map(|it| format!("shared with {it}")))
            .collect()
    }
}

#[derive(Serialize)]
pub struct ServiceSummary {
    pub name: ServiceName,
    pub state: &'static str,
}

impl ServiceSummary {
    pub fn all_of(sandbox: &Sandbox) -> Vec<Self> {
        let summaries = sandbox.services.iter().map(|(name, state)| Self {
            name: name.clone(),
            state: match (&sandbox.state, state) {
                (State::Starting, _) => "starting",
                (_, Some(ServiceState::Running)) => "running",
                (State::Running, Some(ServiceState::Ended)) => "failed",
                _ => "stopped",
            },
        });
        summaries.collect()
    }

    pub fn has_failed(&self) -> bool {
        self.state == "failed"
    }
}

/// What an agent last said of itself.
#[derive(Serialize)]
pub struct AgentView {
    pub state: AgentState,
    kind: Option<Block>,
    pub message: Option<String>,
    #[serde(serialize_with = "serialize_time")]
    pub since: Timestamp,
}

impl AgentView {
    pub fn of(sandbox: &Sandbox, services: &ControlServices) -> Option<Self> {
        let report = services.inbox.report(&sandbox.meta.id)?;
        (sandbox.state == State::Running).then(|| Self {
            state: report.state,
            kind: report.kind,
            message: report.message,
            since: time_of(report.since_ms),
        })
    }
}

impl Summary {
    pub fn new(status: &SandboxStatus, context: &Context<'_>) -> Self {
        let (sandbox, services) = (&status.sandbox, context.services);
        let mut watchers = services.team.watchers(&sandbox.meta.id);
        watchers.retain(|it| *it != sandbox.owner);
        Self {
            watchers,
            shared_with: services.team.shared_with(&sandbox.meta.id),
            id: sandbox.meta.id.clone(),
            name: sandbox.meta.name.clone(),
            profile: sandbox.meta.name.profile.clone(),
            owner: sandbox.owner.clone(),
            state: state_name(&sandbox.state),
            pending: status.pending,
            ephemeral: sandbox.meta.ephemeral,
            channels: sandbox.channels,
            setting_up: sandbox.is_being_set_up,
            setup_failed: sandbox.has_failed_setup && !sandbox.is_being_set_up,
            disk_full: services
                .inbox
                .is_full(&sandbox.meta.id, context.permit.config()),
            services: ServiceSummary::all_of(sandbox),
            terminal: TerminalView::new(status.terminal.as_ref()),
            agent: AgentView::of(sandbox, services),
            checkout: sandbox.checkout.as_deref().map(CheckoutView::of),
            tokens: services
                .ledger
                .total_of(&sandbox.meta.id)
                .map(|it| it.total()),
        }
    }
}

/// The least that a view says of a sandbox.
#[derive(Serialize)]
pub struct Identified {
    id: SandboxId,
    name: SandboxName,
    #[serde(skip)]
    owner: UserName,
}

impl From<Sandbox> for Identified {
    fn from(sandbox: Sandbox) -> Self {
        Self {
            id: sandbox.meta.id,
            name: sandbox.meta.name,
            owner: sandbox.owner,
        }
    }
}

impl Identified {
    pub fn name_for(&self, caller: &Caller) -> String {
        caller.name(&self.owner, &self.name)
    }
}

pub fn state_name(state: &State) -> &'static str {
    match state {
        State::Starting => "starting",
        State::Running => "running",
        State::Stopped => "stopped",
        State::Broken | State::Unknown(_) | State::TooNew => "failed",
    }
}

#[cfg(test)]
impl Summary {
    /// A running sandbox with no main terminal.
    pub fn for_test(owner: &str, name: &str) -> Self {
        let name: SandboxName = name.parse().unwrap();
        Self {
            id: "0123456789ab".parse().unwrap(),
            profile: name.profile.clone(),
            name,
            owner: owner.parse().unwrap(),
            state: "running",
            pending: false,
            ephemeral: false,
            channels: 0,
            setting_up: false,
            setup_failed: false,
            disk_full: false,
            services: Vec::new(),
            terminal: TerminalView::new(None),
            agent: None,
            tokens: None,
            checkout: None,
            shared_with: Vec::new(),
            watchers: Vec::new(),
        }
    }
}
