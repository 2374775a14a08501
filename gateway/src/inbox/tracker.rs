//! Follows each sandbox's agent into the inbox and the timeline, whether or not anyone is attached.

use std::sync::Arc;
use std::time::Duration;

use arq_wire::agent::AgentState;
use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::item::Matter;
use super::service::Inbox;
use crate::audit::{Audit, Event, SandboxRef};
use crate::config::LiveConfig;
use crate::engine::SandboxMeta;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::Tasks;
use crate::sandbox::{LifecycleHook, SandboxHandle, Shortage, Transition};

/// Bounds what forged reports can make the gateway write.
const BETWEEN_ANSWERS: Duration = Duration::from_secs(1);

pub struct Tracker {
    pub inbox: Arc<Inbox>,
    pub audit: Arc<Audit>,
    pub config: LiveConfig,
    pub tasks: Tasks,
}

impl Tracker {
    /// Goes on until the link ends. It fails at once for a guest that is too old to know of agents.
    async fn follow(
        &self,
        sandbox: &SandboxRef,
        handle: &SandboxHandle,
        link: &Link,
        finished: &Notify,
    ) -> Result<(), Error> {
        let _background = link.background_streams();
        let mut watch = link.watch_agent().await?;
        // Keeps `idle_stop` off an agent that waits in silence, as for its model.
        let mut _working = None;
        let mut done_ms = None;
        loop {
            let status = watch.next().await?;
            _working = status.is_busy.then(|| handle.busy());
            if let Some(report) = status
                .report
                .as_ref()
                .filter(|it| it.state == AgentState::Done)
                && done_ms.replace(report.since_ms) != Some(report.since_ms)
            {
                finished.notify_one();
            }
            if self.inbox.take_status(sandbox, &status)
                && let Some(report) = status.report
            {
                let event = Event::Agent {
                    state: report.state,
                    kind: report.kind,
                    message: report.message,
                };
                self.audit.record(Some(sandbox), event).await;
            }
        }
    }

    async fn keep_answers(&self, sandbox: &SandboxId, link: &Link, finished: &Notify) {
        loop {
            finished.notified().await;
            if let Ok(answer @ Some(_)) = link.answer(false).await {
                self.inbox.answers.set(sandbox, answer).await;
            }
            sleep(BETWEEN_ANSWERS).await;
        }
    }

    /// A reload can give a running sandbox a main terminal.
    async fn until_detachable(&self, sandbox: &SandboxRef) {
        let mut config = self.config.subscribe();
        let profile = &sandbox.name.profile;
        let _ = config
            .wait_for(|it| it.profiles.get(profile).is_some_and(|it| it.detachable))
            .await;
    }
}

#[async_trait]
impl LifecycleHook for Tracker {
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error> {
        let Some(owner) = handle.owner().filter(|_| !handle.sandbox.ephemeral) else {
            return Ok(());
        };
        let sandbox = SandboxRef::new(&handle.sandbox, owner);
        self.inbox.note_roster_change(owner);
        self.tasks.clone().spawn_until_stopping(async move {
            let finished = Notify::new();
            let following = async {
                self.until_detachable(&sandbox).await;
                let _ = self.follow(&sandbox, &handle, &link, &finished).await;
            };
            tokio::select! {
                biased;
                () = link.closed() => {}
                () = following => {}
                () = self.keep_answers(&sandbox.id, &link, &finished) => {}
            }
        });
        Ok(())
    }

    async fn on_transition(&self, sandbox: &SandboxMeta, owner: &UserName, step: &Transition) {
        if matches!(step, Transition::Stopped(_) | Transition::Started) {
            self.inbox.note_stopped(&SandboxRef::new(sandbox, owner));
        }
        self.inbox.note_roster_change(owner);
    }

    fn on_measured(&self, sandbox: &SandboxMeta, owner: &UserName, shortage: Option<Shortage>) {
        let sandbox = SandboxRef::new(sandbox, owner);
        match shortage {
            Some(shortage) => self.inbox.add(&sandbox, matter_of(shortage)),
            None => self
                .inbox
                .settle(&sandbox, |it| matches!(it.matter, Matter::Full { .. })),
        }
    }

    async fn on_remove(&self, sandbox: &SandboxId) {
        self.inbox.forget(sandbox);
        self.inbox.answers.set(sandbox, None).await;
    }
}

fn matter_of(shortage: Shortage) -> Matter {
    let Shortage::Over {
        limit,
        used,
        is_mostly_outside,
    } = shortage
    else {
        let message = "it has no room left, so writes fail; remove some files".into();
        return Matter::Full {
            message,
            used: None,
        };
    };
    let remedy = match is_mostly_outside {
        true => {
            "Most are in a writable root or a service's data; remove some there, a service's through its own client"
        }
        false => "`df` says where; remove some",
    };
    Matter::Full {
        message: format!(
            "its files take more than its disk of {limit}, and it is stopped if they grow. {remedy}"
        ),
        used: Some(used.0),
    }
}
