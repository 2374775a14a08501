//! Joins the state machine to `operations`: for each `Operation` that an actor begins, it calls the
//! step that does the I/O, and turns the outcome into the machine's next `Event`.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::machine::{CreateSource, Event};
use super::operations::{Operations, runs_a_program, unless_cancelled};
use super::spec;
use super::startup::Startup;
use crate::engine::{Filter, ObservedSandbox, SandboxMeta};
use crate::guest::Link;
use crate::model::names::{SandboxId, SandboxName, UserName};
use crate::runtime::Step;

/// Which sandbox an actor owns.
#[derive(Clone)]
pub enum Identity {
    /// Whichever has this name: it may not exist yet, or be removed and made again.
    Persistent(UserName, SandboxName),
    /// It has its id before it exists, and is removed when the token is cancelled.
    Ephemeral(SandboxMeta, CancellationToken),
}

impl Identity {
    pub fn name(&self) -> &SandboxName {
        match self {
            Self::Persistent(_, name) => name,
            Self::Ephemeral(sandbox, _) => &sandbox.name,
        }
    }

    /// A spare has none.
    pub fn owner(&self) -> Option<&UserName> {
        match self {
            Self::Persistent(owner, _) => Some(owner),
            Self::Ephemeral(sandbox, _) => sandbox.owner.as_ref(),
        }
    }

    fn filter(&self) -> Filter<'_> {
        match self {
            Self::Persistent(owner, name) => Filter::Named(owner, name),
            Self::Ephemeral(sandbox, _) => Filter::Id(&sandbox.id),
        }
    }

    /// What a sandbox that is made now would be.
    pub fn new_sandbox(&self, source: &CreateSource) -> SandboxMeta {
        let (cpus, memory, recipe) = match source {
            CreateSource::Image {
                cpus,
                memory,
                recipe,
            }
            | CreateSource::Filled {
                cpus,
                memory,
                recipe,
                ..
            } => (*cpus, *memory, recipe),
            CreateSource::Fork(source) => (source.cpus, source.memory, &*source.recipe),
        };
        match self {
            Self::Ephemeral(sandbox, _) => sandbox.clone(),
            Self::Persistent(owner, name) => SandboxMeta {
                id: SandboxId::random(),
                owner: Some(owner.clone()),
                name: name.clone(),
                ephemeral: false,
                cpus,
                memory,
                recipe: recipe.clone().into(),
            },
        }
    }
}

/// An operation's outcome, and the link if it made one.
pub type Outcome = (Event, Option<Arc<Link>>);

/// What one operation needs of its actor, so that it can run while the actor goes on.
pub struct Work {
    pub operations: Arc<Operations>,
    pub identity: Identity,
    pub activity: Arc<Activity>,
    pub cancel: CancellationToken,
    /// Whose command this is for, if anyone's. An admin need not be the owner.
    pub caller: Option<UserName>,
}

impl Work {
    fn owner(&self) -> Option<&UserName> {
        self.activity.owner()
    }

    /// Whose share of the engine the work counts against.
    fn charged_user(&self) -> Option<&UserName> {
        self.caller.as_ref().or(self.owner())
    }

    fn startup(&self) -> Startup<'_> {
        Startup {
            operations: &self.operations,
            activity: &self.activity,
            cancel: &self.cancel,
        }
    }

    pub async fn inspect(self) -> Event {
        let asking = self
            .operations
            .inspect(self.charged_user(), self.identity.filter());
        Event::Inspected(unless_cancelled(&self.cancel, asking).await)
    }

    pub async fn inspect_settled(self) -> Event {
        let filter = self.identity.filter();
        let asking = self.operations.inspect_settled(self.owner(), filter);
        Event::Inspected(unless_cancelled(&self.cancel, asking).await)
    }

    pub async fn create(self, sandbox: SandboxMeta, source: CreateSource) -> Event {
        let began = std::time::Instant::now();
        let made = self.startup().create(sandbox, &source).await;
        Event::Started(made.inspect(|_| Step::SandboxStart.took_since(began)))
    }

    pub async fn start(self, observed: ObservedSandbox, setup: Option<String>) -> Event {
        let began = std::time::Instant::now();
        let started = self.startup().start(&observed, setup.as_deref()).await;
        let started = started.inspect(|()| Step::SandboxStart.took_since(began));
        Event::Started(started.map(|()| observed.sandbox))
    }

    pub async fn connect(self, sandbox: SandboxMeta) -> Outcome {
        let connecting = self.operations.connect(&sandbox, &self.activity, None);
        match unless_cancelled(&self.cancel, connecting).await {
            Ok(link) => (Event::Connected(Ok(())), Some(link)),
            Err(error) => {
                tracing::warn!(cause = error.to_string(), "cannot link to the sandbox");
                (Event::Connected(Err(error)), None)
            }
        }
    }

    pub async fn check_terminal(self, link: Option<Arc<Link>>) -> Event {
        let answer = match &link {
            Some(link) => runs_a_program(link).await,
            None => None,
        };
        // With no word from the guest, whatever can have a main terminal is taken to have one.
        let config = self.operations.config.get();
        let profile = spec::profile(&config, &self.identity.name().profile);
        let is_busy = answer.unwrap_or(profile.is_ok_and(|profile| profile.detachable));
        Event::TerminalChecked { is_busy }
    }

    pub async fn stop(self, sandbox: SandboxMeta, reason: String) -> Event {
        let stopped = self
            .operations
            .stop(self.charged_user(), self.owner(), &sandbox, reason)
            .await;
        if let Err(error) = &stopped {
            tracing::warn!(cause = error.to_string(), "cannot stop the sandbox");
        }
        Event::TornDown(stopped)
    }

    pub async fn remove(self, sandbox: SandboxMeta) -> Event {
        Event::TornDown(
            self.operations
                .remove(self.charged_user(), self.owner(), &sandbox)
                .await,
        )
    }

    pub async fn dispose(self, sandbox: SandboxMeta) -> Event {
        self.operations.dispose(self.owner(), &sandbox).await;
        Event::TornDown(Ok(()))
    }
}
