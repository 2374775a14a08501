//! Finds what differs between two snapshots.

use std::collections::BTreeMap;
use std::io;

use arq_files::path;

use super::node::Stored;
use super::store::{Repo, Snapshot};

/// Pairs what two folders have under each name, in order of name.
pub fn by_name<A, B>(
    old: impl IntoIterator<Item = (Vec<u8>, A)>,
    new: impl IntoIterator<Item = (Vec<u8>, B)>,
) -> BTreeMap<Vec<u8>, (Option<A>, Option<B>)> {
    let mut pairs = BTreeMap::from_iter(old.into_iter().map(|(name, it)| (name, (Some(it), None))));
    for (name, it) in new {
        pairs.entry(name).or_insert((None, None)).1 = Some(it);
    }
    pairs
}

pub(super) fn named(all: Vec<Stored>) -> impl Iterator<Item = (Vec<u8>, Stored)> {
    all.into_iter().map(|it| (it.name.clone(), it))
}

impl Repo {
    /// Calls `visit` with each path that differs, and with whether it is nothing but a folder.
    pub fn changes(
        &self,
        old: &Snapshot,
        new: &Snapshot,
        visit: &mut dyn FnMut(&[u8], bool),
    ) -> io::Result<()> {
        self.compare(b"", self.roots(old)?, self.roots(new)?, visit)
    }

    fn compare(
        &self,
        folder: &[u8],
        old: Vec<Stored>,
        new: Vec<Stored>,
        visit: &mut dyn FnMut(&[u8], bool),
    ) -> io::Result<()> {
        for (name, (old, new)) in by_name(named(old), named(new)) {
            let at = path::join(folder, &name);
            let both = old.as_ref().zip(new.as_ref());
            if !both.is_some_and(|(old, new)| old.is_like(new)) {
                visit(
                    &at,
                    old.iter().chain(&new).all(|it| it.entry.stat.is_folder()),
                );
            }
            if !both.is_some_and(|(old, new)| old.has_content_of(new)) {
                let children =
                    |it: Option<Stored>| it.map_or(Ok(Vec::new()), |it| self.children(&it));
                self.compare(&at, children(old)?, children(new)?, visit)?;
            }
        }
        Ok(())
    }
}
