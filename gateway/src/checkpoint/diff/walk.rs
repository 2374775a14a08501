//! Goes through two workspaces side by side, and finds the files that differ.

use std::io;

use arq_files::{Kind, Scope, path};
use serde::Serialize;

use super::ignores::Ignores;
use super::patch::{Change, MAX_CONTENT, Version, shown};
use super::tree::{Item, Tree};
use crate::engine::root;
use crate::model::error::Error;
use crate::snapshot::by_name;

const MAX_NOTED: usize = 50;

/// Paths that no patch can show, as inert text.
#[derive(Default, Serialize)]
pub struct Notes {
    /// Hooks and settings of git's that have changed.
    pub git: Vec<String>,
    pub unreadable: Vec<String>,
}

/// Where the walk is.
#[derive(Clone, Copy, PartialEq)]
enum Region {
    Shown,
    /// In a folder that is ignored, where only tracked files count.
    Ignored,
    /// In a `.git`.
    Git,
}

struct Walk<'a, 'o, 'n> {
    old: &'a mut Tree<'o>,
    new: &'a mut Tree<'n>,
    scope: &'a Scope,
    emit: &'a mut dyn FnMut(Change<'_>) -> io::Result<()>,
    ignores: Ignores,
    notes: Notes,
}

pub fn compare(
    old: &mut Tree<'_>,
    new: &mut Tree<'_>,
    scope: &Scope,
    emit: &mut dyn FnMut(Change<'_>) -> io::Result<()>,
) -> io::Result<Notes> {
    let top = root::WORKSPACE.as_bytes();
    let (Some(old_top), Some(new_top)) = (old.find(top)?, new.find(top)?) else {
        return Err(Error::conflict("the workspace is a mount, which no checkpoint holds").into());
    };
    let (ignores, notes) = Default::default();
    let mut walk = Walk {
        old,
        new,
        scope,
        emit,
        ignores,
        notes,
    };
    walk.folder(top, Some(&old_top), Some(&new_top), Region::Shown)?;
    Ok(walk.notes)
}

/// Whether a file in a `.git` can make git run a program, or hide a change.
fn steers_git(at: &[u8]) -> bool {
    let (folder, name) = path::split(at);
    let mut inner = path::names(folder).skip_while(|it| *it != b".git");
    let is_setting = matches!(
        name,
        b".git"
            | b"hooks"
            | b"config"
            | b"config.worktree"
            | b"commondir"
            | b"attributes"
            | b"exclude"
            | b"alternates"
    );
    (is_setting || inner.any(|it| it == b"hooks")) && !name.ends_with(b".sample")
}

fn note(list: &mut Vec<String>, at: &[u8]) {
    match list.len() {
        ..MAX_NOTED => list.push(shown(inner(at))),
        MAX_NOTED => list.push("and more".into()),
        _ => {}
    }
}

/// Its path from the workspace.
fn inner(at: &[u8]) -> &[u8] {
    &at[root::WORKSPACE.len() + 1..]
}

impl Walk<'_, '_, '_> {
    fn folder(
        &mut self,
        at: &[u8],
        old: Option<&Item>,
        new: Option<&Item>,
        region: Region,
    ) -> io::Result<()> {
        let inside = |tree: &Tree<'_>, it: Option<&Item>| {
            it.map_or(Ok(Vec::new()), |it| tree.children(Some(it)))
        };
        let (old, new) = (inside(self.old, old)?, inside(self.new, new)?);
        if region != Region::Git {
            self.ignores.enter(at, (self.old, &old), (self.new, &new))?;
        }
        let named = |all: Vec<Item>| all.into_iter().map(|it| (it.name().to_vec(), it));
        for (name, (old, new)) in by_name(named(old), named(new)) {
            let at = path::join(at, &name);
            let is_same = old
                .as_ref()
                .zip(new.as_ref())
                .is_some_and(|(old, new)| old.is_surely_like(new));
            let is_history = name == b"refs" || name == b"logs";
            if is_same
                || self.scope.leaves_out(&at)
                || (is_history && at.ends_with(&path::join(b"/.git", &name)))
            {
                continue;
            }
            self.entry(
                &at,
                old,
                new,
                if name == b".git" { Region::Git } else { region },
            )?;
        }
        if region != Region::Git {
            self.ignores.leave();
        }
        Ok(())
    }

    /// The region that something is in, unless it is passed over.
    fn region_of(&self, at: &[u8], is_folder: bool, outer: Region) -> Option<Region> {
        match outer {
            Region::Git => (is_folder || steers_git(at)).then_some(outer),
            Region::Shown if !self.ignores.matches(at, is_folder) => Some(outer),
            _ => self.ignores.may_be_tracked(at).then_some(Region::Ignored),
        }
    }

    fn entry(
        &mut self,
        at: &[u8],
        old: Option<Item>,
        new: Option<Item>,
        outer: Region,
    ) -> io::Result<()> {
        if new.as_ref().is_some_and(|it| it.stat.is_none()) {
            if self.region_of(at, true, outer).is_some() {
                note(&mut self.notes.unreadable, at);
            }
            return Ok(());
        }
        let is_file = |it: &&Item| {
            it.stat
                .as_ref()
                .is_some_and(|it| matches!(it.kind, Kind::File | Kind::Symlink(_)))
        };
        let files = [&old, &new].map(|it| it.as_ref().filter(is_file));
        if files.iter().any(Option::is_some)
            && let Some(region) = self.region_of(at, false, outer)
        {
            self.file(at, files[0], files[1], region)?;
        }
        let folders = [&old, &new].map(|it| it.as_ref().filter(|it| it.is_folder()));
        if folders.iter().any(Option::is_some)
            && let Some(region) = self.region_of(at, true, outer)
        {
            self.folder(at, folders[0], folders[1], region)?;
        }
        Ok(())
    }

    fn file(
        &mut self,
        at: &[u8],
        old: Option<&Item>,
        new: Option<&Item>,
        region: Region,
    ) -> io::Result<()> {
        let (before, after) = (version(self.old, old)?, version(self.new, new)?);
        if before == after
            && let (Some(old), Some(new)) = (old, new)
        {
            let size = |it: &Item| it.stat.as_ref().map(|it| it.size);
            let was_read = before.as_ref().is_some_and(|it| it.content.is_some());
            if was_read
                || (size(old) == size(new)
                    && self.old.fingerprint(old)? == self.new.fingerprint(new)?)
            {
                return Ok(());
            }
        }
        if region == Region::Git {
            note(&mut self.notes.git, at);
            return Ok(());
        }
        let path = inner(at);
        match (before, after) {
            (None, None) => Ok(()),
            // A patch cannot turn a file into a link.
            (Some(before), Some(after)) if before.is_link() != after.is_link() => {
                (self.emit)(Change {
                    path,
                    old: Some(before),
                    new: None,
                })?;
                (self.emit)(Change {
                    path,
                    old: None,
                    new: Some(after),
                })
            }
            (old, new) => (self.emit)(Change { path, old, new }),
        }
    }
}

fn version(tree: &mut Tree<'_>, item: Option<&Item>) -> io::Result<Option<Version>> {
    let Some((item, stat)) = item.and_then(|it| Some((it, it.stat.as_ref()?))) else {
        return Ok(None);
    };
    let content = tree.content(item, MAX_CONTENT)?;
    let is_gone = content.is_none() && stat.size <= MAX_CONTENT;
    Ok((!is_gone).then(|| Version::new(stat, content)))
}
