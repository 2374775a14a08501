//! Makes a tree equal to a snapshot, and writes only what differs.
//!
//! It goes by a fresh listing, so one that was cut short is finished by doing it again.

use std::collections::HashSet;
use std::io;

use arq_files::path;

use super::changes::{by_name, named};
use super::node::Stored;
use super::store::{Repo, Snapshot};
use crate::files::{Files, HardLinks, Listed, Listing};

struct Restore<'a> {
    repo: &'a Repo,
    files: &'a mut Files,
    listing: &'a Listing,
    trusts_digests: bool,
    /// The files with several names of which one must be written. The others are then linked anew.
    broken_groups: HashSet<(u32, u64)>,
    /// `None` while those are being found, and nothing is written.
    links: Option<HardLinks>,
}

impl Repo {
    /// A root that only one side has is left as it is.
    pub fn restore(&self, snapshot: &Snapshot, files: &mut Files) -> io::Result<()> {
        let listing = files.list()?;
        let mut restore = Restore {
            repo: self,
            files,
            listing: &listing,
            trusts_digests: snapshot.digest.is_some(),
            broken_groups: HashSet::new(),
            links: None,
        };
        restore.folder(b"", self.roots(snapshot)?, listing.children(None).collect())?;
        // A broken group's other names may be anywhere.
        restore.trusts_digests &= restore.broken_groups.is_empty();
        restore.links = Some(HardLinks::default());
        restore.folder(b"", self.roots(snapshot)?, listing.children(None).collect())?;
        files.finish()
    }
}

impl Restore<'_> {
    /// Returns whether it has changed the folder's own list of names.
    fn folder(
        &mut self,
        at: &[u8],
        stored: Vec<Stored>,
        live: Vec<(usize, &Listed)>,
    ) -> io::Result<bool> {
        let live = live.into_iter().map(|it| (it.1.name().to_vec(), it));
        let mut pairs = by_name(named(stored), live);
        let mut is_changed = false;
        pairs.retain(|name, (_, live)| {
            let is_readable = live.is_none_or(|(_, it)| it.stat.is_some());
            is_readable && self.files.scope.holds(&path::join(at, name))
        });
        // Removals come first, in case the disk is full.
        for (name, _) in pairs
            .iter()
            .filter(|(_, (stored, _))| stored.is_none() && !at.is_empty())
        {
            is_changed = true;
            if self.links.is_some() {
                self.files.remove(&path::join(at, name))?;
            }
        }
        for (name, (stored, live)) in pairs {
            if let Some(stored) = stored {
                is_changed |= self.entry(&path::join(at, &name), &stored, live)?;
            }
        }
        Ok(is_changed)
    }

    /// Returns whether it has made the entry anew.
    fn entry(
        &mut self,
        at: &[u8],
        stored: &Stored,
        live: Option<(usize, &Listed)>,
    ) -> io::Result<bool> {
        let wanted = &stored.entry.stat;
        let found = live.and_then(|(_, it)| it.stat.as_ref());
        let is_untouched = found.is_some_and(|it| it.is_untouched_since(wanted));
        if !wanted.is_folder() {
            let group = wanted.link_group();
            if is_untouched && !group.is_some_and(|it| self.broken_groups.contains(&it)) {
                return Ok(false);
            }
            self.broken_groups.extend(group);
            self.put(at, stored)?;
            return Ok(true);
        }
        let live = live.filter(|_| found.is_some_and(|it| it.is_folder()));
        if self.trusts_digests && live.is_some_and(|(_, it)| it.digest == stored.digest()) {
            return Ok(false);
        }
        if !is_untouched {
            self.put(at, stored)?;
        }
        let inside = live
            .iter()
            .flat_map(|(index, _)| self.listing.children(Some(*index)))
            .collect();
        if self.folder(at, self.repo.children(stored)?, inside)? && is_untouched {
            self.put(at, stored)?;
        }
        Ok(live.is_none())
    }

    fn put(&mut self, at: &[u8], stored: &Stored) -> io::Result<()> {
        match &mut self.links {
            Some(links) => links.send(
                self.files,
                at,
                stored.entry.clone(),
                &mut self.repo.data(stored),
            ),
            None => Ok(()),
        }
    }
}
