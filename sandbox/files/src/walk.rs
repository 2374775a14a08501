//! Visits all that a scope holds, depth first and sorted by name.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, CWD};
use rustix::process::geteuid;

use crate::cursor::{Folder, Use, is_foreign_secret};
use crate::entry::Stat;
use crate::path;
use crate::reader::{is_gone, stat_of};
use crate::scope::Scope;

/// Takes a path and its depth. What cannot be read has no stat.
pub type Visit<'a> = dyn FnMut(&[u8], u32, Option<Stat>) -> io::Result<()> + 'a;

struct Walk<'a, 'v> {
    scope: &'a Scope,
    visit: &'a mut Visit<'v>,
    uid: u32,
}

/// A root that does not exist is passed over, like anything else that goes meanwhile.
pub fn walk(scope: &Scope, visit: &mut Visit<'_>) -> io::Result<()> {
    let uid = geteuid().as_raw();
    let mut walk = Walk { scope, visit, uid };
    for root in scope.roots() {
        walk.step(CWD, root, 0)?;
    }
    Ok(())
}

/// The error, with the path that it is about.
pub fn about(path: &[u8], error: io::Error) -> io::Error {
    let words = error.to_string();
    let words = words.split(" (os error").next().unwrap_or_default();
    io::Error::other(format!("{}: {words}", path::shown(path)))
}

impl Walk<'_, '_> {
    fn step(&mut self, parent: BorrowedFd<'_>, at: &[u8], depth: u32) -> io::Result<()> {
        if self.scope.leaves_out(at) {
            return Ok(());
        }
        let stat = match self.look(parent, at, depth) {
            Ok(Some(stat)) => stat,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return (self.visit)(at, depth, None);
            }
            Err(error) if !is_gone(&error) => return Err(about(at, error)),
            Ok(None) | Err(_) => return Ok(()),
        };
        let is_folder = stat.is_folder();
        (self.visit)(at, depth, Some(stat))?;
        if !is_folder {
            return Ok(());
        }
        let opening = Folder::open(self.scope, parent, at, Use::Read);
        let (names, folder) = match opening.and_then(|it| Ok((it.names()?, it))) {
            Err(error) if is_gone(&error) => return Ok(()),
            opened => opened.map_err(|error| about(at, error))?,
        };
        for name in names {
            self.step(folder.as_fd(), &path::join(at, &name), depth + 1)?;
        }
        Ok(())
    }

    fn look(&self, parent: BorrowedFd<'_>, at: &[u8], depth: u32) -> io::Result<Option<Stat>> {
        let (name, flags) = match self.scope.graft(at) {
            Some((_, graft)) => (&graft.real[..], AtFlags::empty()),
            None => (path::split(at).1, AtFlags::SYMLINK_NOFOLLOW),
        };
        let raw = fs::statat(parent, name, flags)?;
        if depth as usize >= path::MAX_DEPTH
            || at.len() > path::MAX_LENGTH
            || is_foreign_secret(parent, name, &raw, self.uid)
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        stat_of(&raw, self.scope.volume_of(at), parent, name)
    }
}
