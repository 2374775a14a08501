//! Takes checkpoints by itself: before an agent's first prompt, and at the end of each turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::agent::AgentStatus;
use async_trait::async_trait;
use tokio::time::timeout;

use super::catalog::Reason;
use super::service::{Checkpoints, NOT_TAKEN, SandboxState};
use super::taking::{Taking, Turn};
use super::turns::{Ended, Turns};
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::engine::SandboxMeta;
use crate::files::Connection;
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::model::text;
use crate::sandbox::{LifecycleHook, SandboxHandle, Transition};

/// How long a prompt waits for the checkpoint that is to come before it.
const MAX_DELAY: Duration = Duration::from_secs(3);
const LABEL_CHARS: usize = 80;
const MAX_HOSTS: usize = 20;

/// What a user is about to give an agent.
pub enum Input<'a> {
    /// Its start, perhaps with a prompt among its arguments.
    Launch {
        prompt: Option<&'a str>,
        is_resumed: bool,
    },
    Line(&'a str),
}

enum Occasion {
    First { is_resumed: bool },
    Edit,
    Turn(Ended),
}

/// Counts an automatic checkpoint as due until it is dropped.
struct Due(Arc<SandboxState>);

impl Drop for Due {
    fn drop(&mut self) {
        self.0.due.send_modify(|count| *count -= 1);
    }
}

pub(super) fn is_on(config: &Config, sandbox: &SandboxRef) -> bool {
    let profile = config.profiles.get(&sandbox.name.profile);
    profile.is_some_and(|it| it.checkpoints.auto && it.is_persistent())
}

fn first_words(prompt: &str) -> Option<String> {
    let words = Vec::from_iter(prompt.split_whitespace().take(LABEL_CHARS)).join(" ");
    Some(text::sanitize(&format!("{words:.LABEL_CHARS$}"))).filter(|it| !it.is_empty())
}

impl Checkpoints {
    /// Lets the checkpoints that belong before this input finish, for a short while.
    pub async fn before_input(
        self: &Arc<Self>,
        sandbox: &SandboxRef,
        link: &Arc<Link>,
        input: Input<'_>,
    ) {
        if !is_on(&self.services.config.get(), sandbox) {
            return;
        }
        let (prompt, is_launch, is_resumed) = match input {
            Input::Launch { prompt, is_resumed } => (prompt, true, is_resumed),
            Input::Line(line) => (Some(line), false, true),
        };
        let state = self.state(&sandbox.id);
        let preparing = async {
            self.catch_up(sandbox, link).await;
            if self.catalog(sandbox).last_number == 0 {
                self.spawn(sandbox, link, Occasion::First { is_resumed });
            } else if prompt.is_some() && !state.turns.lock().is_open() {
                self.spawn(sandbox, link, Occasion::Edit);
            }
            let _ = state.due.subscribe().wait_for(|it| *it == 0).await;
        };
        let _ = timeout(MAX_DELAY, preparing).await;
        let mut turns = state.turns.lock();
        if is_launch {
            turns.note_launch();
        }
        if let Some(prompt) = prompt {
            turns.note_input(first_words(prompt));
        }
    }

    /// For keys, which are never held up.
    pub fn note_enter(&self, sandbox: &SandboxRef) {
        self.state(&sandbox.id).turns.lock().note_input(None);
    }

    /// Returns once every turn that has ended has its checkpoint.
    pub async fn catch_up(self: &Arc<Self>, sandbox: &SandboxRef, link: &Arc<Link>) {
        if is_on(&self.services.config.get(), sandbox)
            && let Ok(status) = link.agent_status().await
        {
            self.take_status(sandbox, link, &status);
        }
        let _ = self
            .state(&sandbox.id)
            .due
            .subscribe()
            .wait_for(|it| *it == 0)
            .await;
    }

    fn take_status(self: &Arc<Self>, sandbox: &SandboxRef, link: &Arc<Link>, status: &AgentStatus) {
        let state = self.state(&sandbox.id);
        // Held until it is due, so that nobody who sees the end dealt with misses its checkpoint.
        let mut turns = state.turns.lock();
        let was_open = turns.is_open();
        if let Some(ended) = turns.take_status(status) {
            self.spawn(sandbox, link, Occasion::Turn(ended));
        } else if !was_open && turns.is_open_by_input() {
            let (this, sandbox, state) = (self.clone(), sandbox.clone(), state.clone());
            self.services.tasks.spawn_until_stopping(async move {
                let _work = state.work.lock().await;
                if state.turns.lock().is_open() {
                    this.note_open_turn(&sandbox).await;
                }
            });
        }
    }

    /// So that a plain `rewind` undoes this turn alone, even if it never gets its checkpoint.
    async fn note_open_turn(&self, sandbox: &SandboxRef) {
        if !self.catalog(sandbox).has_open_turn {
            let noting = self.edit(sandbox, |catalog| {
                catalog.has_open_turn = true;
                Ok(())
            });
            // With no catalog there is nothing to rewind to, and a full disk is reported elsewhere.
            let _ = noting.await;
        }
    }

    fn spawn(self: &Arc<Self>, sandbox: &SandboxRef, link: &Arc<Link>, occasion: Occasion) {
        let due = Due(self.state(&sandbox.id));
        due.0.due.send_modify(|count| *count += 1);
        let (this, sandbox, link) = (self.clone(), sandbox.clone(), link.clone());
        self.services.tasks.spawn_until_stopping(async move {
            let _work = due.0.work.lock().await;
            let Some(taking) = this.plan(&sandbox, &link, occasion).await else {
                return;
            };
            let is_turn = taking.turn.is_some();
            let taken = match Connection::inside(&*this.services.engine, &sandbox.id, &link).await {
                Ok(connection) => this.take(taking, connection).await,
                Err(error) => {
                    let error = error.into();
                    this.report(&sandbox, NOT_TAKEN, &error);
                    Err(error)
                }
            };
            if let Err(error) = taken {
                tracing::warn!(sandbox = %sandbox.name, cause = error.to_string(), "cannot take a checkpoint");
                if is_turn {
                    this.note_open_turn(&sandbox).await;
                }
            }
        });
    }

    /// `None` if the occasion has passed.
    async fn plan(&self, sandbox: &SandboxRef, link: &Link, occasion: Occasion) -> Option<Taking> {
        let hosts = || self.hosts_since_last_turn(&sandbox.id, &self.state(&sandbox.id));
        match occasion {
            Occasion::First { .. } if self.catalog(sandbox).last_number > 0 => None,
            Occasion::First { is_resumed } => {
                hosts();
                let first = self.taking(sandbox, Reason::First, None);
                Some(Taking {
                    is_resumed,
                    ..first
                })
            }
            Occasion::Edit => {
                hosts();
                Some(self.taking(sandbox, Reason::Edit, None))
            }
            Occasion::Turn(ended) => {
                let recorded = link.last_prompt().await.unwrap_or_default();
                let label = ended.prompt.or_else(|| first_words(&recorded));
                let turn = Some(Turn {
                    ended_ms: ended.at_ms,
                    usage: self.services.ledger.total_of(&sandbox.id),
                    hosts: hosts(),
                });
                Some(Taking {
                    turn,
                    ..self.taking(sandbox, Reason::Turn, label)
                })
            }
        }
    }

    fn hosts_since_last_turn(&self, sandbox: &SandboxId, state: &SandboxState) -> Vec<String> {
        let mut reached = BTreeMap::new();
        for ((host, _), count) in self.services.egress.counts([sandbox]).hosts {
            *reached.entry(host).or_default() += count.reached;
        }
        let before = std::mem::replace(&mut *state.reached.lock(), reached.clone());
        let risen = reached
            .into_iter()
            .filter(|(host, count)| *count > before.get(host).copied().unwrap_or(0));
        risen
            .take(MAX_HOSTS)
            .map(|(host, _)| text::sanitize(&host))
            .collect()
    }

    async fn follow(self: &Arc<Self>, sandbox: &SandboxRef, link: &Arc<Link>) -> Result<(), Error> {
        let mut config = self.services.config.subscribe();
        let _ = config.wait_for(|it| is_on(it, sandbox)).await;
        let _background = link.background_streams();
        let mut watch = link.watch_agent().await?;
        loop {
            let status = watch.next().await?;
            if is_on(&self.services.config.get(), sandbox) {
                self.take_status(sandbox, link, &status);
            }
        }
    }
}

/// [`Checkpoints`] as a hook, whose calls need it shared.
pub struct Hook(pub Arc<Checkpoints>);

#[async_trait]
impl LifecycleHook for Hook {
    async fn on_connect(
        self: Arc<Self>,
        handle: SandboxHandle,
        link: Arc<Link>,
    ) -> Result<(), Error> {
        let Some(owner) = handle.owner().filter(|_| !handle.sandbox.ephemeral) else {
            return Ok(());
        };
        let (checkpoints, sandbox) = (self.0.clone(), SandboxRef::new(&handle.sandbox, owner));
        checkpoints.finish_interrupted(&sandbox, &link).await?;
        self.0.services.tasks.spawn_until_stopping(async move {
            tokio::select! {
                biased;
                () = link.closed() => {}
                _ = checkpoints.follow(&sandbox, &link) => {}
            }
        });
        Ok(())
    }

    async fn on_transition(&self, sandbox: &SandboxMeta, _: &UserName, step: &Transition) {
        // A turn that a stop has cut short is still the last one.
        if *step == Transition::Started {
            let state = self.0.state(&sandbox.id);
            let mut turns = state.turns.lock();
            if !turns.is_open() {
                *turns = Turns::default();
            }
        }
    }

    async fn on_remove(&self, sandbox: &SandboxId) {
        self.0.forget(sandbox).await;
    }
}
