//! Weighs snapshots together, so that what they share counts once.

use std::collections::HashSet;
use std::io;

use rustic_core::{DataId, TreeId};

use super::store::{Repo, Snapshot, failed};

pub struct Scales<'a> {
    repo: &'a Repo,
    trees: HashSet<TreeId>,
    blobs: HashSet<DataId>,
    total: u64,
}

impl<'a> Scales<'a> {
    pub fn new(repo: &'a Repo) -> Self {
        Self {
            repo,
            trees: HashSet::new(),
            blobs: HashSet::new(),
            total: 0,
        }
    }

    /// Returns the stored bytes of all that has been added.
    pub fn add(&mut self, snapshot: &Snapshot) -> io::Result<u64> {
        let repo = &self.repo.inner;
        let mut unread = vec![snapshot.tree];
        while let Some(id) = unread.pop() {
            if !self.trees.insert(id) {
                continue;
            }
            self.total += u64::from(repo.get_index_entry(&id).map_err(failed)?.location.length);
            for node in repo.get_tree(&id).map_err(failed)?.nodes {
                unread.extend(node.subtree);
                for id in node
                    .content
                    .into_iter()
                    .flatten()
                    .filter(|id| self.blobs.insert(*id))
                {
                    self.total +=
                        u64::from(repo.get_index_entry(&id).map_err(failed)?.location.length);
                }
            }
        }
        Ok(self.total)
    }
}
