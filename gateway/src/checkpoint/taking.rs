//! Takes one checkpoint. It blocks, and its caller keeps others of the same sandbox away.

use std::io;

use arq_files::path;
use jiff::Timestamp;

use super::catalog::{Checkpoint, Reason};
use super::room::{Limits, Need};
use super::shelf::{Shelf, removed};
use crate::audit::SandboxRef;
use crate::config::Profile;
use crate::engine::root;
use crate::files::{Files, Listing};
use crate::model::error::Error;
use crate::model::text;
use crate::snapshot::{Allowance, Refusal, Snapshot, Store, Thrift, Written};
use crate::usage::Tokens;

/// How often a tree is read while something in it keeps changing.
const ATTEMPTS: usize = 3;
const MAX_NAMED: usize = 5;

/// The globs of the agents' subscription logins, which the gateway must never store.
pub fn login_files(profile: Option<&Profile>) -> Vec<String> {
    let mut globs =
        Vec::from(["**/.pi/agent/auth.json", "**/.config/cursor/auth.json"].map(String::from));
    for (variable, usual, file) in [
        ("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
        ("CODEX_HOME", ".codex", "auth.json"),
    ] {
        let set = profile.and_then(|it| it.env.iter().find(|(name, _)| ***name == *variable));
        let folder = set.and_then(|(_, path)| path.trim_end_matches('/').rsplit('/').next());
        let literal = |name: &str| {
            String::from_iter(
                name.chars()
                    .map(|c| if r"*[]{}\".contains(c) { '?' } else { c }),
            )
        };
        globs.extend(
            [usual]
                .into_iter()
                .chain(folder)
                .map(|it| format!("**/{}/{file}", literal(it))),
        );
        // The folder may be the home itself, which has another name in the tree.
        globs.extend(folder.map(|_| format!("{}/{file}", root::HOME)));
    }
    globs
}

/// What a turn's checkpoint says of it.
pub struct Turn {
    pub ended_ms: i64,
    /// The sandbox's total so far.
    pub usage: Option<Tokens>,
    pub hosts: Vec<String>,
}

pub struct Taking {
    pub sandbox: SandboxRef,
    pub reason: Reason,
    pub label: Option<String>,
    pub turn: Option<Turn>,
    pub is_resumed: bool,
    /// A checkpoint that must not go to make room.
    pub pinned: Option<u32>,
    pub limits: Limits,
}

pub struct Taken {
    /// `None` for an automatic one that would have been like the one before.
    pub checkpoint: Option<Checkpoint>,
    /// Set if it has left something to sweep.
    pub garbage: Option<Thrift>,
}

#[derive(Default)]
struct Changes {
    is_any: bool,
    files: u64,
}

fn is_work(at: &[u8]) -> bool {
    path::root(at) == root::WORKSPACE.as_bytes() && path::names(at).all(|it| it != b".git")
}

fn named<'a>(paths: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let inert = |it| text::sanitize(&format!("{:.200}", String::from_utf8_lossy(it)));
    paths.take(MAX_NAMED).map(inert).collect()
}

impl Taking {
    pub fn run(self, shelf: &Shelf, files: &mut Files) -> io::Result<Taken> {
        shelf.enrol(&self.sandbox);
        let in_use = shelf.use_store()?;
        let (store, id) = (&in_use.store, &self.sandbox.id);
        let catalog = shelf.catalog(id).ok_or_else(removed)?;
        if catalog.rewinding.is_some() {
            return Err(Error::conflict("a rewind of the sandbox is unfinished")
                .with_hint("try again")
                .into());
        }
        let mut listing = files.list()?;
        if listing.all().is_empty() {
            return Err(Error::conflict(
                "the sandbox has no files of its own, only mounts and a shared home",
            )
            .into());
        }
        let mut bytes_added = 0;
        let mut written = catalog.latest.clone().map(|snapshot| Written {
            snapshot,
            unsteady: Vec::new(),
        });
        let mut has_leftovers = false;
        for attempt in 1..=ATTEMPTS {
            let earlier = written.as_ref().map(|it| &it.snapshot);
            if earlier.is_some_and(|it| it.digest == Some(listing.digest())) {
                break;
            }
            let (new, bytes) = self.write(store, files, &listing, earlier, bytes_added)?;
            bytes_added += bytes;
            has_leftovers = attempt > 1;
            if written.insert(new).unsteady.is_empty() || attempt == ATTEMPTS {
                break;
            }
            listing = files.list()?;
        }
        let Written { snapshot, unsteady } =
            written.ok_or_else(|| Error::internal("no snapshot was made"))?;
        let changes = compare(
            store,
            catalog.head().map(|it| &it.snapshot),
            &snapshot,
            &listing,
        )?;
        let is_wanted = match self.reason {
            Reason::First | Reason::Manual | Reason::Rewind => true,
            Reason::Turn => changes.is_any,
            Reason::Edit => changes.files > 0,
        };
        let checkpoint = is_wanted.then(|| Checkpoint {
            number: catalog.last_number + 1,
            time_ms: Timestamp::now().as_millisecond(),
            reason: self.reason,
            label: self.label.clone(),
            is_resumed: self.is_resumed,
            parent: catalog.head,
            snapshot: snapshot.clone(),
            excluded: files.scope.excluded.clone(),
            files_changed: changes.files,
            bytes_added,
            usage: self
                .turn
                .as_ref()
                .and_then(|it| Some(it.usage?.beyond(&catalog.usage))),
            hosts: self.turn.as_ref().map(|it| it.hosts.clone()),
            unsteady: named(unsteady.iter().map(Vec::as_slice)),
            unreadable: named(listing.unreadable()),
        });
        shelf.edit_all(|all| {
            let own = all.get_mut(id).ok_or_else(removed)?;
            let before = Vec::from_iter(own.snapshots().map(|it| it.id));
            own.latest = Some(snapshot);
            own.size += bytes_added;
            if let Some(turn) = &self.turn {
                (own.ended_ms, own.usage) = (turn.ended_ms, turn.usage.unwrap_or_default());
                own.has_open_turn = false;
            }
            let mut is_tight = false;
            if let Some(new) = &checkpoint {
                (own.last_number, own.head) = (new.number, Some(new.number));
                own.checkpoints.push(new.clone());
                is_tight = self.limits.enforce(
                    all,
                    &Need {
                        sandbox: id,
                        pinned: self.pinned,
                    },
                    store,
                )?;
            }
            let is_kept = |id| all.values().any(|it| it.snapshots().any(|it| it.id == id));
            let has_garbage = has_leftovers || !before.into_iter().all(is_kept);
            let garbage = if is_tight {
                Some(Thrift::None)
            } else {
                has_garbage.then_some(Thrift::Some)
            };
            Ok(Taken {
                checkpoint,
                garbage,
            })
        })
    }

    /// Also returns how many bytes it wrote. `spent` is that of earlier attempts.
    fn write(
        &self,
        store: &Store,
        files: &mut Files,
        listing: &Listing,
        earlier: Option<&Snapshot>,
        spent: u64,
    ) -> io::Result<(Written, u64)> {
        let allowance = self.limits.allowance(store);
        let bytes = allowance.bytes.saturating_sub(spent);
        let repo = store.open(Allowance { bytes, ..allowance })?;
        let written = repo
            .write(files, listing, earlier, &self.sandbox.id)
            .map_err(|error| match error.downcast::<Refusal>() {
                Ok(refusal) => self.limits.explain(&refusal, allowance).into(),
                Err(other) => other,
            })?;
        Ok((written, repo.written()))
    }
}

fn compare(
    store: &Store,
    head: Option<&Snapshot>,
    new: &Snapshot,
    listing: &Listing,
) -> io::Result<Changes> {
    let mut changes = Changes::default();
    let mut note = |at: &[u8], is_folder: bool| {
        changes.is_any = true;
        changes.files += u64::from(!is_folder && is_work(at));
    };
    match head {
        Some(head) if head.id == new.id => {}
        Some(head) => store
            .open(Allowance::NOTHING)?
            .changes(head, new, &mut note)?,
        None => {
            let readable = listing
                .all()
                .iter()
                .filter_map(|it| Some((&it.path, it.stat.as_ref()?)));
            readable.for_each(|(at, stat)| note(at, stat.is_folder()));
        }
    }
    Ok(changes)
}
