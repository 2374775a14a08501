//! Puts a checkpoint's files back.
//!
//! The catalog says that a rewind is under way before any file changes. No link to the sandbox is
//! given out while it says so: the rewind is finished first.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arq_wire::agent::AgentState;
use tokio::time::timeout;

use super::catalog::{Catalog, Checkpoint, Reason, Rewinding};
use super::service::{Checkpoints, shutting_down};
use super::turns::Turns;
use crate::audit::{Event, SandboxRef};
use crate::config::Home;
use crate::engine::root;
use crate::files::{Connection, Files, job};
use crate::guest::Link;
use crate::model::error::Error;
use crate::snapshot::Allowance;

/// Where in a home the agents keep their conversations and their settings.
const CONVERSATIONS: [&str; 2] = [".claude{,.json*}", ".codex"];
/// How long a rewind waits for those who read the files.
const READERS_TIMEOUT: Duration = Duration::from_secs(10);
/// After so many links have broken over it, the rewind is given up, so that its user can get in.
const MAX_BROKEN_FINISHES: u8 = 4;

#[derive(Clone, Copy)]
pub struct RewindOptions {
    /// `None` is to before the last turn.
    pub to: Option<u32>,
    pub files_only: bool,
    pub force: bool,
    /// Whether it goes without a checkpoint of now.
    pub discard: bool,
}

/// A rewind that has got as far as ending the sandbox's programs.
pub struct Attempt {
    /// The words of the program that it ended on the main terminal.
    pub program: Option<Vec<String>>,
    /// Its checkpoint, and the number of the one that undoes it.
    pub outcome: Result<(Checkpoint, Option<u32>), Error>,
}

enum Failure {
    /// The sandbox has gone. Another link may do better.
    Interrupted(Error),
    Failed(Error),
}

impl Checkpoints {
    /// It ends even if its caller leaves.
    pub async fn rewind(
        self: &Arc<Self>,
        sandbox: &SandboxRef,
        link: &Arc<Link>,
        options: RewindOptions,
    ) -> Result<Attempt, Error> {
        self.catch_up(sandbox, link).await;
        let (name, state) = (&sandbox.name, self.state(&sandbox.id));
        let alone = timeout(READERS_TIMEOUT, state.files.clone().write_owned())
            .await
            .map_err(|_| {
                Error::conflict(format!("another command is at work on the files of {name}"))
                    .with_hint("let it end, and try again")
            })?;
        let work = state.work.clone().lock_owned().await;
        let status = link.agent_status().await?;
        let is_blocked = status
            .report
            .is_some_and(|it| it.state == AgentState::Blocked);
        if status.is_busy && !options.force {
            return Err(Error::conflict(format!("the agent in {name} is working"))
                .with_hint("wait for it, or add --force"));
        }
        let is_in_a_turn = status.is_busy || is_blocked || state.turns.lock().is_open();
        let to = self.target(&self.catalog(sandbox), options.to, is_in_a_turn)?;
        let (this, sandbox, link) = (self.clone(), sandbox.clone(), link.clone());
        let task = self.services.tasks.spawn(async move {
            let _locks = (alone, work);
            let hold = link.hold().await?;
            let outcome = this.rewind_held(&sandbox, &link, to, options).await;
            if outcome.is_ok() {
                *state.turns.lock() = Turns::default();
            }
            let program = hold.release().await;
            Ok(Attempt { program, outcome })
        });
        task.await.ok().flatten().ok_or_else(shutting_down)?
    }

    fn target(
        &self,
        catalog: &Catalog,
        number: Option<u32>,
        is_in_a_turn: bool,
    ) -> Result<Checkpoint, Error> {
        let found = number
            .or(catalog.before_last_turn(is_in_a_turn))
            .and_then(|it| catalog.get(it));
        found.cloned().ok_or_else(|| match number {
            None if !catalog.checkpoints.is_empty() => {
                Error::not_found("there is no checkpoint from before the last turn")
                    .with_hint("give the number of another")
            }
            _ => self.missing(catalog, number),
        })
    }

    async fn rewind_held(
        self: &Arc<Self>,
        sandbox: &SandboxRef,
        link: &Link,
        to: Checkpoint,
        options: RewindOptions,
    ) -> Result<(Checkpoint, Option<u32>), Error> {
        let mut undo = None;
        if !options.discard {
            let mut taking = self.taking(
                sandbox,
                Reason::Rewind,
                Some(format!("before the rewind to {}", to.number)),
            );
            taking.pinned = Some(to.number);
            let connection = Connection::inside(&*self.services.engine, &sandbox.id, link).await?;
            let taken = self.take(taking, connection).await.map_err(|error| {
                let message = format!(
                    "the sandbox's programs were ended, but no file was rewound, as there is no checkpoint of now: {}",
                    error.message()
                );
                Error::new(error.kind(), message).with_hint("--discard goes without one")
            })?;
            undo = taken.map(|it| it.number);
        }
        let rewinding = Rewinding {
            to: to.number,
            undo,
            files_only: options.files_only,
        };
        self.edit(sandbox, move |catalog| {
            catalog
                .get(rewinding.to)
                .ok_or_else(|| Error::not_found("that checkpoint has just been dropped"))?;
            (catalog.rewinding, catalog.rewinds) = (Some(rewinding), catalog.rewinds + 1);
            Ok(())
        })
        .await?;
        match self.finish(sandbox, link, rewinding).await {
            Ok(()) => Ok((to, undo)),
            Err(Failure::Failed(error)) => Err(error),
            Err(Failure::Interrupted(error)) => {
                let error = error.with_hint("the rewind is finished before anyone gets in again");
                link.end(error.clone());
                Err(error)
            }
        }
    }

    /// For a new link, before any session has it.
    pub(super) async fn finish_interrupted(
        &self,
        sandbox: &SandboxRef,
        link: &Link,
    ) -> Result<(), Error> {
        if self.catalog(sandbox).rewinding.is_none() {
            return Ok(());
        }
        let state = self.state(&sandbox.id);
        let _work = state.work.lock().await;
        let Some(rewinding) = self.catalog(sandbox).rewinding else {
            return Ok(());
        };
        if let Err(Failure::Interrupted(error)) = self.finish(sandbox, link, rewinding).await {
            if state.broken_finishes.fetch_add(1, SeqCst) < MAX_BROKEN_FINISHES {
                return Err(error);
            }
            self.give_up(sandbox, rewinding, &error).await;
        }
        state.broken_finishes.store(0, SeqCst);
        Ok(())
    }

    /// Tries twice, and then goes back to where it came from.
    async fn finish(
        &self,
        sandbox: &SandboxRef,
        link: &Link,
        rewinding: Rewinding,
    ) -> Result<(), Failure> {
        let mut first_error = None;
        for number in [rewinding.to, rewinding.to]
            .into_iter()
            .chain(rewinding.undo)
        {
            let connecting = Connection::inside(&*self.services.engine, &sandbox.id, link).await;
            let connection = connecting.map_err(|error| Failure::Interrupted(error.into()))?;
            if let Err(error) = self
                .restore(sandbox, connection, number, rewinding.files_only)
                .await
            {
                first_error.get_or_insert(error);
                continue;
            }
            let ending = self.edit(sandbox, move |catalog| {
                (catalog.rewinding, catalog.head) = (None, Some(number));
                catalog.has_open_turn &= number != rewinding.to;
                Ok(())
            });
            ending.await.map_err(Failure::Interrupted)?;
            if let Some(error) = first_error.filter(|_| number != rewinding.to) {
                self.report(sandbox, "a rewind has failed, and was undone", &error);
                let message = format!(
                    "the rewind failed, and the files are as they were: {}",
                    error.message()
                );
                return Err(Failure::Failed(Error::new(error.kind(), message)));
            }
            self.settle(sandbox);
            self.services
                .audit
                .record(Some(sandbox), Event::Rewound { number })
                .await;
            return Ok(());
        }
        let error = first_error.unwrap_or_else(shutting_down);
        // The last failure may have been the link's.
        link.agent_status().await.map_err(Failure::Interrupted)?;
        Err(Failure::Failed(
            self.give_up(sandbox, rewinding, &error).await,
        ))
    }

    async fn give_up(&self, sandbox: &SandboxRef, rewinding: Rewinding, cause: &Error) -> Error {
        const MESSAGE: &str = "a rewind has failed, and left the files half restored";
        let (name, host) = (&sandbox.name, &self.services.config.get().host_alias);
        let hint = format!(
            "mend that, and run `ssh arq@{host} rewind {name} {} --discard`",
            rewinding.to
        );
        self.report(sandbox, MESSAGE, &cause.clone().with_hint(&hint));
        let ending = self.edit(sandbox, |catalog| {
            catalog.rewinding = None;
            Ok(())
        });
        let error = Error::new(cause.kind(), format!("{MESSAGE}: {}", cause.message()));
        ending.await.err().unwrap_or(error.with_hint(hint))
    }

    async fn restore(
        &self,
        sandbox: &SandboxRef,
        connection: Connection,
        number: u32,
        files_only: bool,
    ) -> Result<(), Error> {
        let Checkpoint {
            snapshot, excluded, ..
        } = self.find(sandbox, Some(number))?;
        let config = self.services.config.get();
        let profile = config.profiles.get(&sandbox.name.profile);
        let has_own_home = profile.is_none_or(|it| it.home != Home::Shared);
        // An image's user may live in the workspace.
        let home = match connection.scope.graft(root::HOME.as_bytes()) {
            Some(_) => root::HOME,
            None => root::WORKSPACE,
        };
        let spared = CONVERSATIONS
            .map(|it| format!("{home}/{it}"))
            .into_iter()
            .filter(|_| files_only && has_own_home);
        let mut excluded = Vec::from_iter(
            self.excluded(sandbox)
                .into_iter()
                .chain(excluded)
                .chain(spared),
        );
        excluded.sort();
        excluded.dedup();
        let (connection, shelf) = (
            connection.excluding(excluded),
            self.shelves.of(&sandbox.owner),
        );
        let _share = self.writers.acquire(&sandbox.owner).await;
        job::run(move |job| {
            let in_use = shelf.use_store()?;
            in_use
                .store
                .open(Allowance::NOTHING)?
                .restore(&snapshot, &mut Files::open(job, connection)?)
        })
        .await
    }

    pub(super) async fn edit(
        &self,
        sandbox: &SandboxRef,
        edit: impl FnOnce(&mut Catalog) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let (shelf, id) = (self.shelves.of(&sandbox.owner), sandbox.id.clone());
        job::run(move |_| shelf.edit(&id, edit)).await
    }
}
