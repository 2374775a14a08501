//! Opens the folders of a tree one beneath another, following no link.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, Access, AtFlags, CWD, Dir, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::entry::Owner;
use crate::path;
use crate::scope::Scope;

/// What is going to be done in a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

/// An open folder. One whose mode shuts its own owner out is opened up until this is dropped.
pub struct Folder {
    fd: OwnedFd,
    /// As it was found.
    pub stat: fs::Stat,
    is_loosened: bool,
}

/// Gives the owner `bits` more, if this process is the owner and needs them. Returns whether it did.
pub fn loosen(parent: BorrowedFd<'_>, name: &[u8], stat: &fs::Stat, bits: u32) -> bool {
    let access = Access::from_bits_truncate((bits >> 6) as _);
    stat.st_mode & bits != bits
        && stat.st_uid == geteuid().as_raw()
        && fs::accessat(parent, name, access, AtFlags::empty()).is_err()
        && fs::chmodat(
            parent,
            name,
            Mode::from_raw_mode(stat.st_mode | bits),
            AtFlags::empty(),
        )
        .is_ok()
}

/// Whether it is another user's, and shut to this one.
pub fn is_foreign_secret(parent: BorrowedFd<'_>, name: &[u8], stat: &fs::Stat, uid: u32) -> bool {
    let access = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Access::READ_OK,
        FileType::Directory => Access::READ_OK | Access::EXEC_OK,
        _ => return false,
    };
    stat.st_uid != uid && fs::accessat(parent, name, access, AtFlags::empty()) == Err(Errno::ACCESS)
}

/// Only root can give a file away, and only on a file system that knows the user.
pub fn give(parent: BorrowedFd<'_>, name: &[u8], owner: Owner) -> io::Result<()> {
    let (uid, gid) = (
        Uid::from_raw_unchecked(owner.uid),
        Gid::from_raw_unchecked(owner.gid),
    );
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    match fs::chownat(parent, name, Some(uid), Some(gid), flags) {
        Err(Errno::PERM | Errno::INVAL) => Ok(()),
        given => Ok(given?),
    }
}

impl Folder {
    /// Opens what is at `at` in the tree: a graft, or else that name in `parent`.
    pub fn open(scope: &Scope, parent: BorrowedFd<'_>, at: &[u8], to: Use) -> io::Result<Self> {
        let (name, stat_flags, open_flags) = match scope.graft(at) {
            Some((_, graft)) => (&graft.real[..], AtFlags::empty(), OFlags::empty()),
            None if at.contains(&b'/') => (
                path::split(at).1,
                AtFlags::SYMLINK_NOFOLLOW,
                OFlags::NOFOLLOW,
            ),
            None => return Err(Errno::NOENT.into()),
        };
        let stat = fs::statat(parent, name, stat_flags)?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        }
        let bits = if to == Use::Read { 0o500 } else { 0o700 };
        let is_loosened = loosen(parent, name, &stat, bits);
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC | open_flags;
        Ok(Self {
            fd: fs::openat(parent, name, flags, Mode::empty())?,
            stat,
            is_loosened,
        })
    }

    /// Sorted.
    pub fn names(&self) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.fd.try_clone()?)? {
            let name = entry?.file_name().to_bytes().to_vec();
            if name != b"." && name != b".." {
                names.push(name);
            }
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// For a folder that has been given a new mode.
    pub fn keep_mode(&mut self) {
        self.is_loosened = false;
    }

    fn owner(&self) -> Owner {
        Owner {
            uid: self.stat.st_uid,
            gid: self.stat.st_gid,
        }
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_loosened {
            let _ = fs::fchmod(&self.fd, Mode::from_raw_mode(self.stat.st_mode));
        }
    }
}

/// Keeps the folders down to the latest path open, since the next is mostly beside it.
pub struct Cursor<'a> {
    scope: &'a Scope,
    to: Use,
    open: Vec<(Vec<u8>, Folder)>,
}

impl<'a> Cursor<'a> {
    pub fn new(scope: &'a Scope, to: Use) -> Self {
        Self {
            scope,
            to,
            open: Vec::new(),
        }
    }

    /// Goes to the folder that holds `path`. With `make`, missing folders are made on the way.
    pub fn go_above(&mut self, path: &[u8], make: bool) -> io::Result<()> {
        let folder = path::split(path).0;
        while self
            .open
            .pop_if(|(at, _)| !path::is_within(folder, at))
            .is_some()
        {}
        for name in path::names(folder)
            .skip(self.open.len())
            .filter(|it| !it.is_empty())
        {
            let at = path::join(self.open.last().map_or(&[], |it| &it.0), name);
            let opened = match self.open_here(&at) {
                Err(error) if make && error.kind() == io::ErrorKind::NotFound => {
                    self.make_folder(&at)?;
                    self.open_here(&at)?
                }
                opened => opened?,
            };
            self.open.push((at, opened));
        }
        Ok(())
    }

    /// The folder to which it has gone.
    pub fn here(&self) -> BorrowedFd<'_> {
        self.open.last().map_or(CWD, |it| it.1.as_fd())
    }

    pub fn open_here(&self, path: &[u8]) -> io::Result<Folder> {
        Folder::open(self.scope, self.here(), path, self.to)
    }

    /// Makes a folder where it is. A root is made with whatever leads to it.
    pub fn make_folder(&self, path: &[u8]) -> io::Result<()> {
        let Some(owner) = self.root_owner() else {
            let (_, root) = self.scope.graft(path).ok_or(Errno::NOENT)?;
            let real: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(&root.real);
            return std::fs::create_dir_all(real);
        };
        let name = path::split(path).1;
        fs::mkdirat(self.here(), name, Mode::from_raw_mode(0o755))?;
        give(self.here(), name, owner)
    }

    /// `None` above the roots.
    pub fn root_owner(&self) -> Option<Owner> {
        self.open.first().map(|it| it.1.owner())
    }

    /// Puts back the modes of the folders that were opened up.
    pub fn close(&mut self) {
        self.open.clear();
    }
}
