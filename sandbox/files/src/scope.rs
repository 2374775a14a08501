//! Which real folders make up a tree, and what in them is left out.

use serde::{Deserialize, Serialize};

use crate::path;

/// A real folder at a place in the tree. One at the top is a root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Graft {
    pub at: Vec<u8>,
    pub real: Vec<u8>,
}

/// What is left out is never listed, written or removed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub grafts: Vec<Graft>,
    /// Tree paths that are left out.
    pub skipped: Vec<Vec<u8>>,
    /// Globs for more of them.
    pub excluded: Vec<String>,
}

impl Graft {
    pub fn new(at: impl Into<Vec<u8>>, real: impl Into<Vec<u8>>) -> Self {
        Self {
            at: at.into(),
            real: real.into(),
        }
    }
}

impl Scope {
    pub fn of(grafts: impl IntoIterator<Item = Graft>) -> Self {
        Self {
            grafts: grafts.into_iter().collect(),
            ..Self::default()
        }
    }

    /// The graft at exactly this path, with its index.
    pub fn graft(&self, at: &[u8]) -> Option<(u32, &Graft)> {
        (0..).zip(&self.grafts).find(|(_, it)| it.at == at)
    }

    /// The index of the nearest graft at or above `path`.
    pub(crate) fn volume_of(&self, path: &[u8]) -> u32 {
        let all = (0..).zip(&self.grafts);
        let above = all.filter(|(_, it)| path::is_within(path, &it.at));
        above.max_by_key(|(_, it)| it.at.len()).map_or(0, |it| it.0)
    }

    /// The names of its roots, sorted.
    pub fn roots(&self) -> Vec<&[u8]> {
        let all = self.grafts.iter().map(|it| &it.at[..]);
        let mut roots = Vec::from_iter(all.filter(|at| !at.contains(&b'/')));
        roots.sort_unstable();
        roots
    }

    /// For a path whose folder is not left out.
    pub fn leaves_out(&self, path: &[u8]) -> bool {
        self.skipped.iter().any(|it| it == path)
            || (self.excluded.iter()).any(|glob| fast_glob::glob_match(glob, path))
    }

    /// Whether `path` lies in a root, and neither it nor a folder above it is left out.
    pub fn holds(&self, mut path: &[u8]) -> bool {
        let has_root = self.graft(path::root(path)).is_some();
        while !path.is_empty() && !self.leaves_out(path) {
            path = path::split(path).0;
        }
        has_root && path.is_empty()
    }
}

pub fn check_glob(glob: &str) -> Result<(), String> {
    fast_glob::validate(glob).map_err(|error| error.to_string())
}
