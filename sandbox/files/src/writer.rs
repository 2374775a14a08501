//! Puts files into a tree, and takes them out. A file is always made anew, never written through.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::cursor::{Cursor, Folder, Use, give, is_foreign_secret};
use crate::entry::{Entry, Kind, Owner, Stat};
use crate::reader::{Reader, is_gone};
use crate::scope::Scope;
use crate::walk::about;
use crate::{path, xattrs};

/// Up to this many changes are synced one by one. For more, the whole file system is.
const FEW: usize = 64;

pub struct Writer<'a> {
    scope: &'a Scope,
    cursor: Cursor<'a>,
    /// They get their modes and times last, as a mode may forbid writing, and writing sets the time.
    folders: Vec<(Vec<u8>, Entry)>,
    /// `None` if nothing need outlast a power cut.
    changes: Option<usize>,
}

impl<'a> Writer<'a> {
    pub fn new(scope: &'a Scope, is_durable: bool) -> Self {
        Self {
            scope,
            cursor: Cursor::new(scope, Use::Write),
            folders: Vec::new(),
            changes: is_durable.then_some(0),
        }
    }

    pub fn put(&mut self, at: &[u8], entry: Entry, data: &mut dyn Read) -> io::Result<()> {
        if !self.scope.holds(at) {
            return Ok(());
        }
        self.cursor.go_above(at, true)?;
        if entry.stat.is_folder() {
            match self.cursor.open_here(at) {
                Err(error) if is_gone(&error) => {
                    self.replace(at, || self.cursor.make_folder(at))?
                }
                opened => drop(opened?),
            }
            self.folders.push((at.to_vec(), entry));
            return Ok(());
        }
        if self.scope.graft(at).is_some() {
            return Err(Errno::ISDIR.into());
        }
        let is_synced = self.count_change();
        let (parent, name) = (self.cursor.here(), path::split(at).1);
        let owner = entry.stat.owner.or(self.cursor.root_owner());
        let mode = Mode::from_raw_mode(entry.stat.mode);
        match &entry.stat.kind {
            Kind::Symlink(target) => {
                self.replace(at, || Ok(fs::symlinkat(&target[..], parent, name)?))?;
            }
            Kind::Fifo => {
                self.replace(at, || {
                    Ok(fs::mknodat(parent, name, FileType::Fifo, mode, 0)?)
                })?;
            }
            Kind::File | Kind::Folder => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let create = || Ok(fs::openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?);
                let file = File::from(self.replace(at, create)?);
                fill(&file, &entry, data)?;
                describe(file.as_fd(), &entry, owner)?;
                return if is_synced { file.sync_all() } else { Ok(()) };
            }
        }
        owner.map_or(Ok(()), |owner| give(parent, name, owner))?;
        if entry.stat.kind == Kind::Fifo {
            fs::chmodat(parent, name, mode, AtFlags::empty())?;
        }
        Ok(fs::utimensat(
            parent,
            name,
            &times(&entry.stat),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    /// Makes a copy instead if the two lie on different volumes.
    pub fn link(&mut self, at: &[u8], to: &[u8]) -> io::Result<()> {
        if !self.scope.holds(at) || at == to {
            return Ok(());
        }
        if !self.scope.holds(to) || self.scope.graft(to).is_some() {
            return Err(io::Error::other("it is a hard link to what is left out"));
        }
        if self.scope.graft(at).is_some() {
            return Err(Errno::ISDIR.into());
        }
        self.cursor.go_above(at, true)?;
        self.count_change();
        let mut source = Cursor::new(self.scope, Use::Read);
        source.go_above(to, false)?;
        let (old, new) = (path::split(to).1, path::split(at).1);
        let link = || {
            Ok(fs::linkat(
                source.here(),
                old,
                self.cursor.here(),
                new,
                AtFlags::empty(),
            )?)
        };
        match self.replace(at, link) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                let (entry, mut data) = Reader::new(self.scope).open(to)?.ok_or(error)?;
                self.put(at, entry, &mut data)?;
                data.finish().map(drop)
            }
            linked => linked,
        }
    }

    pub fn remove(&mut self, at: &[u8]) -> io::Result<()> {
        if !self.scope.holds(at) {
            return Ok(());
        }
        self.count_change();
        match self.cursor.go_above(at, false) {
            Err(error) if is_gone(&error) => Ok(()),
            gone => gone.and_then(|()| remove(self.scope, self.cursor.here(), at).map(drop)),
        }
    }

    pub fn finish(&mut self) -> io::Result<()> {
        for (at, entry) in std::mem::take(&mut self.folders) {
            match self.finish_folder(&at, &entry) {
                // Only its owner can describe a folder, and the engine makes some.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) if !is_gone(&error) => return Err(about(&at, error)),
                _ => {}
            }
        }
        self.cursor.close();
        if self.changes.is_some_and(|count| count > FEW) {
            for graft in &self.scope.grafts {
                match self.cursor.open_here(&graft.at) {
                    Err(error) if is_gone(&error) => {}
                    opened => fs::syncfs(opened?)?,
                }
            }
        }
        Ok(())
    }

    fn finish_folder(&mut self, at: &[u8], entry: &Entry) -> io::Result<()> {
        self.cursor.go_above(at, false)?;
        let mut folder = self.cursor.open_here(at)?;
        describe(
            folder.as_fd(),
            entry,
            entry.stat.owner.or(self.cursor.root_owner()),
        )?;
        folder.keep_mode();
        if self.count_change() {
            fs::fsync(&folder)?;
        }
        Ok(())
    }

    /// Returns whether this change is to be synced by itself.
    fn count_change(&mut self) -> bool {
        self.changes = self.changes.map(|count| count + 1);
        self.changes.is_some_and(|count| count <= FEW)
    }

    /// Runs `make`, after clearing its way if need be. What must stay is renamed to `NAME.moved`.
    fn replace<T>(&self, at: &[u8], make: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match make() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => return made,
        }
        let (parent, name) = (self.cursor.here(), path::split(at).1);
        if !remove(self.scope, parent, at)? {
            let mut aside = [name, b".moved"].concat();
            while fs::statat(parent, &aside[..], AtFlags::SYMLINK_NOFOLLOW).is_ok() {
                aside.extend(b".moved");
            }
            fs::renameat(parent, name, parent, &aside[..])?;
        }
        make()
    }
}

fn fill(mut file: &File, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
    for extent in &entry.extents {
        if extent.offset > 0 {
            file.seek(io::SeekFrom::Start(extent.offset))?;
        }
        let capacity = extent.length.min(256 << 10) as usize;
        let mut run = io::BufReader::with_capacity(capacity, data.take(extent.length));
        if io::copy(&mut run, &mut file)? < extent.length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    match entry.has_holes() {
        true => file.set_len(entry.stat.size),
        false => Ok(()),
    }
}

/// In this order: a new owner clears the set-id bits, and an access list sets the mode.
fn describe(file: BorrowedFd<'_>, entry: &Entry, owner: Option<Owner>) -> io::Result<()> {
    owner.map_or(Ok(()), |owner| give(file, b"", owner))?;
    xattrs::write(file, &entry.xattrs)?;
    fs::fchmod(file, Mode::from_raw_mode(entry.stat.mode))?;
    Ok(fs::futimens(file, &times(&entry.stat))?)
}

fn times(stat: &Stat) -> Timestamps {
    let time = Timespec {
        tv_sec: stat.mtime.seconds,
        tv_nsec: stat.mtime.nanos.into(),
    };
    Timestamps {
        last_access: time,
        last_modification: time,
    }
}

/// Returns whether all of it is gone. What is left out, or could not have been read, stays.
fn remove(scope: &Scope, parent: BorrowedFd<'_>, at: &[u8]) -> io::Result<bool> {
    let removing = || -> io::Result<bool> {
        let name = path::split(at).1;
        let is_graft = scope.graft(at).is_some();
        if !is_graft {
            let stat = fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
            if is_foreign_secret(parent, name, &stat, geteuid().as_raw()) {
                return Ok(false);
            }
            if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
                fs::unlinkat(parent, name, AtFlags::empty())?;
                return Ok(true);
            }
        }
        let folder = Folder::open(scope, parent, at, Use::Write)?;
        let mut is_removable = !is_graft;
        for name in folder.names()? {
            is_removable &= remove(scope, folder.as_fd(), &path::join(at, &name))?;
        }
        if is_removable {
            fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
        }
        Ok(is_removable)
    };
    if scope.leaves_out(at) || !path::is_valid(at) {
        return Ok(false);
    }
    removing().or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT) => Ok(true),
        Some(Errno::BUSY | Errno::ACCESS | Errno::PERM) => Ok(false),
        _ => Err(error),
    })
}
