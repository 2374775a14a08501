//! Reads a sandbox's files as a whole: those of a checkpoint, or those that it has now.

use std::io;
use std::sync::Arc;

use tokio::sync::OwnedRwLockReadGuard;

use super::automatic::is_on;
use super::catalog::Checkpoint;
use super::service::Checkpoints;
use super::shelf::Shelf;
use crate::audit::SandboxRef;
use crate::files::job::Job;
use crate::files::{Connection, Files, Sink, send_live};
use crate::model::error::Error;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::ShareGuard;
use crate::sandbox::{Sandbox, Sandboxes};
use crate::snapshot::{Allowance, Repo};

/// While this lives, no rewind of its sandbox is under way or unfinished.
pub struct Steady {
    pub(super) _files: OwnedRwLockReadGuard<()>,
}

/// Files to read in a job.
pub struct Source {
    pub(super) sandbox: SandboxRef,
    pub(super) shelf: Arc<Shelf>,
    pub(super) side: Side,
    pub(super) _share: ShareGuard,
}

pub(super) enum Side {
    Stored(Box<Checkpoint>),
    Live(Connection, Steady),
}

impl Checkpoints {
    /// Waits for the checkpoints that are due. An unfinished rewind is finished, which starts the sandbox.
    pub async fn steady(
        self: &Arc<Self>,
        sandboxes: &Sandboxes,
        sandbox: &Sandbox,
    ) -> Result<Steady, Error> {
        let reference = sandbox.reference();
        let files = self.state(&reference.id).files.clone().read_owned().await;
        if self.catalog(&reference).rewinding.is_some() {
            let (_, session) = sandboxes.enter(sandbox).await?;
            sandboxes.leave(sandbox, session).await;
        }
        if self.catalog(&reference).rewinding.is_some() {
            return Err(
                Error::conflict(format!("a rewind of {} is unfinished", reference.name))
                    .with_hint("try again"),
            );
        }
        self.caught_up(sandboxes, sandbox).await;
        Ok(Steady { _files: files })
    }

    /// Returns once every turn that has ended has its checkpoint. Nothing is started.
    pub async fn caught_up(self: &Arc<Self>, sandboxes: &Sandboxes, sandbox: &Sandbox) {
        if is_on(&self.services.config.get(), &sandbox.reference())
            && let Some(link) = sandboxes.link_of(sandbox).await
        {
            self.catch_up(&sandbox.reference(), &link).await;
        }
    }

    /// The checkpoint `number`, or for `None` the files of now, without those that `excluded` matches.
    pub async fn source(
        self: &Arc<Self>,
        sandboxes: &Sandboxes,
        caller: &UserName,
        sandbox: &Sandbox,
        number: Option<u32>,
        excluded: Vec<String>,
    ) -> Result<Source, Error> {
        let reference = sandbox.reference();
        let share = {
            let _next = self.next_reader.acquire(caller).await;
            self.readers.acquire(caller).await
        };
        let side = match number {
            Some(_) => {
                if self.find(&reference, number).is_err() {
                    self.caught_up(sandboxes, sandbox).await;
                }
                Side::Stored(self.find(&reference, number)?.into())
            }
            None => {
                let steady = self.steady(sandboxes, sandbox).await?;
                Side::Live(
                    sandboxes
                        .open_files(caller, sandbox)
                        .await?
                        .excluding(excluded),
                    steady,
                )
            }
        };
        Ok(Source {
            shelf: self.shelves.of(&reference.owner),
            sandbox: reference,
            side,
            _share: share,
        })
    }

    /// Whether some command waits for what `caller`'s [`Source`] of `number` holds.
    pub fn is_in_the_way(
        &self,
        caller: &UserName,
        sandbox: &SandboxId,
        number: Option<u32>,
    ) -> bool {
        // The lock is fair, so it has no room for a reader while a rewind waits for it.
        let holds_up_rewind = number.is_none() && self.state(sandbox).files.try_read().is_err();
        holds_up_rewind || self.next_reader.try_acquire(caller).is_none()
    }

    /// What `diff` leaves out: all that `old` does, or that a checkpoint would now.
    pub fn excluded_since(&self, sandbox: &SandboxRef, old: &Checkpoint) -> Vec<String> {
        let mut excluded = self.excluded(sandbox);
        excluded.retain(|it| !old.excluded.contains(it));
        [excluded, old.excluded.clone()].concat()
    }
}

impl Source {
    /// Blocks. Returns the paths that could not be read, or not in one state.
    pub fn send(self, job: &Job, sink: &mut dyn Sink) -> io::Result<Vec<Vec<u8>>> {
        match self.side {
            Side::Stored(checkpoint) => {
                with_repo(&self.shelf, &self.sandbox, &[checkpoint.number], |repo| {
                    repo.send(&checkpoint.snapshot, sink).map(|()| Vec::new())
                })
            }
            Side::Live(connection, _steady) => send_live(&mut Files::open(job, connection)?, sink),
        }
    }
}

/// Blocks. Calls `read` with the store, in which the data of these checkpoints stays meanwhile.
pub(super) fn with_repo<T>(
    shelf: &Shelf,
    sandbox: &SandboxRef,
    numbers: &[u32],
    read: impl FnOnce(&Repo) -> io::Result<T>,
) -> io::Result<T> {
    let in_use = shelf.use_store()?;
    let catalog = shelf.catalog(&sandbox.id);
    if !numbers
        .iter()
        .all(|number| catalog.as_ref().is_some_and(|it| it.get(*number).is_some()))
    {
        return Err(Error::not_found("that checkpoint has just been dropped").into());
    }
    read(&in_use.store.open(Allowance::NOTHING)?)
}
