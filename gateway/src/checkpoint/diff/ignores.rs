//! Which files a diff passes over: those that git ignored on the older side, unless either tracks them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arq_files::path;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::git_index;
use super::tree::{Item, Tree};
use crate::model::text;

const MAX_RULES_FILE: u64 = 256 << 10;
/// For the files of rules that apply to one folder, together. Further ones hide nothing.
const MAX_RULES: usize = 1 << 20;
const MAX_INDEX: u64 = 64 << 20;
const MAX_TRACKED: usize = 256 << 20;

struct Level {
    folder: Vec<u8>,
    rules: Gitignore,
    size: usize,
    /// Whether it is the top of a repository, in which no outer rule applies.
    is_top: bool,
    /// Set if it is not known what that repository tracks, so that nothing in it may be hidden.
    hides_nothing: bool,
}

#[derive(Default)]
pub struct Ignores {
    /// One for each folder down to the present one.
    levels: Vec<Level>,
    tracked: BTreeSet<Vec<u8>>,
    tracked_size: usize,
}

/// A side's tree, and what it has in the folder at hand.
pub type Inside<'a, 't> = (&'a mut Tree<'t>, &'a [Item]);

fn child<'a>(items: &'a [Item], name: &str) -> Option<&'a Item> {
    items.iter().find(|it| it.name() == name.as_bytes())
}

/// The folder that `.git` is, or that it names as a submodule's or a worktree's does.
fn git_folder(tree: &mut Tree<'_>, dot_git: &Item) -> io::Result<Option<Item>> {
    if dot_git.is_folder() {
        return Ok(Some(dot_git.clone()));
    }
    let link = tree.content(dot_git, 4096)?.unwrap_or_default();
    let Some(link) = link.trim_ascii_end().strip_prefix(b"gitdir: ") else {
        return Ok(None);
    };
    let mut at = if link.starts_with(b"/") {
        Vec::new()
    } else {
        path::split(&dot_git.path).0.to_vec()
    };
    for name in path::names(link) {
        at = match name {
            b"" | b"." => at,
            b".." => path::split(&at).0.to_vec(),
            name => path::join(&at, name),
        };
    }
    Ok(tree.find(&at)?.filter(Item::is_folder))
}

impl Ignores {
    pub fn enter(
        &mut self,
        folder: &[u8],
        old: Inside<'_, '_>,
        new: Inside<'_, '_>,
    ) -> io::Result<()> {
        let mut sources = Vec::new();
        let is_top = child(old.1, ".git").is_some();
        let mut hides_nothing = !is_top && self.levels.last().is_some_and(|it| it.hides_nothing);
        if let Some(dot_git) = child(old.1, ".git") {
            let git = git_folder(old.0, dot_git)?;
            if let Some(git) = &git {
                sources.extend(old.0.find(&path::join(&git.path, b"info/exclude"))?);
            }
            hides_nothing |= !self.track(folder, old.0, git)?;
        }
        if let Some(dot_git) = child(new.1, ".git") {
            let git = git_folder(new.0, dot_git)?;
            hides_nothing |= !self.track(folder, new.0, git)?;
        }
        sources.extend(child(old.1, ".gitignore").cloned());
        let (mut rules, mut size) = (
            GitignoreBuilder::new("."),
            self.levels.last().map_or(0, |it| it.size),
        );
        for source in sources
            .iter()
            .filter(|it| it.stat.as_ref().is_some_and(|it| it.size > 0))
        {
            let content = old.0.content(source, MAX_RULES_FILE)?.unwrap_or_default();
            size += content.len();
            for line in text::decode(&content).lines().filter(|_| size <= MAX_RULES) {
                // Git too passes over a line that is no pattern.
                let _ = rules.add_line(None, line);
            }
        }
        self.levels.push(Level {
            folder: folder.to_vec(),
            rules: rules.build().unwrap_or_else(|_| Gitignore::empty()),
            size,
            is_top,
            hides_nothing,
        });
        Ok(())
    }

    pub fn leave(&mut self) {
        self.levels.pop();
    }

    /// Adds what a repository at `top` tracks. False if that cannot be told.
    fn track(&mut self, top: &[u8], tree: &mut Tree<'_>, git: Option<Item>) -> io::Result<bool> {
        let Some(git) = git else { return Ok(false) };
        let is_index = |it: &Item| it.name() == b"index" || it.name().starts_with(b"sharedindex.");
        for index in tree.children(Some(&git))?.into_iter().filter(is_index) {
            let Some(names) = tree
                .content(&index, MAX_INDEX)?
                .and_then(|it| git_index::names(&it))
            else {
                return Ok(false);
            };
            for name in names {
                self.tracked_size += top.len() + name.len() + size_of::<Vec<u8>>();
                if self.tracked_size > MAX_TRACKED {
                    return Ok(false);
                }
                self.tracked.insert(path::join(top, &name));
            }
        }
        Ok(true)
    }

    /// Whether a rule matches it. It lies in the present folder.
    pub fn matches(&self, at: &[u8], is_folder: bool) -> bool {
        for level in self.levels.iter().rev() {
            let inner = Path::new(OsStr::from_bytes(&at[level.folder.len() + 1..]));
            let found = level.rules.matched(inner, is_folder);
            if !found.is_none() || level.is_top {
                return found.is_ignore();
            }
        }
        false
    }

    /// Whether it, or something beneath it, is or may be tracked.
    pub fn may_be_tracked(&self, at: &[u8]) -> bool {
        let beneath = [at, b"/"].concat();
        let next = self.tracked.range(beneath.clone()..).next();
        self.levels.last().is_some_and(|it| it.hides_nothing)
            || self.tracked.contains(at)
            || next.is_some_and(|it| it.starts_with(&beneath))
    }
}
