//! Makes room for a new checkpoint, by dropping the oldest that may go.

use std::io;

use super::catalog::{Catalog, Checkpoint};
use super::shelf::{Catalogs, removed};
use crate::config::{CheckpointSettings, Size};
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::snapshot::{Allowance, Refusal, Scales, Store};

#[derive(Clone)]
pub struct Limits {
    pub sandbox: CheckpointSettings,
    pub user: Size,
    /// What must stay free on the disk.
    pub reserve: Size,
}

/// A new checkpoint's sandbox, and another of its checkpoints that must stay.
pub struct Need<'a> {
    pub sandbox: &'a SandboxId,
    pub pinned: Option<u32>,
}

const REMEDY: &str = "remove files, or checkpoints with `checkpoints SANDBOX --rm N`";

impl Limits {
    /// Room is made only once a checkpoint is whole, so a store can be over its limit for a while.
    pub fn allowance(&self, store: &Store) -> Allowance {
        let left = self.user.0.saturating_mul(2).saturating_sub(store.size());
        Allowance {
            bytes: left.min(self.sandbox.max_size.0),
            reserve: self.reserve.0,
        }
    }

    pub fn explain(&self, refusal: &Refusal, allowance: Allowance) -> Error {
        match refusal {
            Refusal::Size if allowance.bytes == self.sandbox.max_size.0 => self.over_max_size(),
            Refusal::Size => self.over_users_total(),
            Refusal::Reserve => Error::limit(format!(
                "the gateway's disk would have less than its min_free_disk of {}",
                self.reserve
            ))
            .with_hint("ask its operator to free some space"),
            Refusal::Failed(why) => {
                crate::store::state_dir::unwritable(io::Error::other(why.clone()))
            }
        }
    }

    fn over_max_size(&self) -> Error {
        let limit = self.sandbox.max_size;
        Error::limit(format!(
            "the sandbox's checkpoints would pass their max_size of {limit}"
        ))
        .with_hint(REMEDY)
    }

    fn over_users_total(&self) -> Error {
        let limit = self.user;
        Error::limit(format!(
            "your checkpoints would pass the max_checkpoint_size_per_user of {limit}"
        ))
        .with_hint(REMEDY)
    }

    /// For catalogs that list the new checkpoint as a head. Returns whether any was dropped for its size.
    pub fn enforce(&self, all: &mut Catalogs, need: &Need<'_>, store: &Store) -> io::Result<bool> {
        let own = all.get_mut(need.sandbox).ok_or_else(removed)?;
        let keep = self.sandbox.keep.get();
        while own.checkpoints.len() > keep {
            let oldest = own
                .checkpoints
                .iter()
                .find(|it| need.spares(own, it))
                .ok_or_else(|| {
                    Error::limit(format!(
                        "the sandbox has its `keep` of {keep} checkpoints, and all must stay"
                    ))
                    .with_hint("remove a labelled one with `checkpoints SANDBOX --rm N`")
                })?;
            own.remove(oldest.number);
        }
        let (is_over, is_user_over) = (
            own.size > self.sandbox.max_size.0,
            store.size() > self.user.0,
        );
        if !is_over && !is_user_over {
            return Ok(false);
        }
        let repo = store.open(Allowance::NOTHING)?;
        let count = |all: &Catalogs| all.values().map(|it| it.checkpoints.len()).sum::<usize>();
        let before = count(all);
        if let Some(own) = all.get_mut(need.sandbox).filter(|_| is_over) {
            let size = fit(
                &mut [&mut *own],
                need,
                Scales::new(&repo),
                self.sandbox.max_size,
            )?;
            own.size = size.ok_or_else(|| self.over_max_size())?;
        }
        if is_user_over {
            fit(
                &mut Vec::from_iter(all.values_mut()),
                need,
                Scales::new(&repo),
                self.user,
            )?
            .ok_or_else(|| self.over_users_total())?;
        }
        Ok(count(all) < before)
    }
}

impl Need<'_> {
    fn spares(&self, catalog: &Catalog, checkpoint: &Checkpoint) -> bool {
        let is_pinned =
            catalog.sandbox.id == *self.sandbox && self.pinned == Some(checkpoint.number);
        catalog.is_expendable(checkpoint) && !is_pinned
    }
}

/// Keeps all that must stay, and the newest others for as long as they fit. Returns their size, or
/// `None` if even the former are too large.
fn fit(
    catalogs: &mut [&mut Catalog],
    need: &Need<'_>,
    mut scales: Scales<'_>,
    limit: Size,
) -> io::Result<Option<u64>> {
    let (mut size, mut optional) = (0, Vec::new());
    for (index, catalog) in catalogs.iter().enumerate() {
        for checkpoint in &catalog.checkpoints {
            match need.spares(catalog, checkpoint) {
                true => optional.push((
                    checkpoint.time_ms,
                    checkpoint.number,
                    index,
                    checkpoint.snapshot.clone(),
                )),
                false => size = scales.add(&checkpoint.snapshot)?,
            }
        }
    }
    if size > limit.0 {
        return Ok(None);
    }
    optional.sort_by_key(|it| (it.0, it.1));
    while let Some((.., snapshot)) = optional.last() {
        let with_it = scales.add(snapshot)?;
        if with_it > limit.0 {
            break;
        }
        size = with_it;
        optional.pop();
    }
    for (_, number, index, _) in optional {
        catalogs[index].remove(number);
    }
    Ok(Some(size))
}
