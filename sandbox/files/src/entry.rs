//! All that is kept of a file, but for its name and its data.

use serde::{Deserialize, Serialize};

/// The holes of a file with more runs of data are filled from the last of these on.
pub const MAX_EXTENTS: usize = 4096;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

/// Sockets and devices are not kept.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File,
    /// With its target.
    Symlink(Vec<u8>),
    Fifo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stat {
    pub kind: Kind,
    /// The twelve bits that `chmod` sets.
    pub mode: u32,
    /// `None` asks for the owner of the root folder in which it is put.
    pub owner: Option<Owner>,
    /// 0 for all but a file.
    pub size: u64,
    pub mtime: Time,
    pub ctime: Time,
    /// The index of its graft. Unlike a device's number, that outlasts a new mount.
    pub volume: u32,
    pub inode: u64,
    /// How many names it has. 1 for a folder.
    pub links: u64,
}

/// A run of data. What no extent covers is a hole.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Xattr {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub stat: Stat,
    /// Sorted by name.
    pub xattrs: Vec<Xattr>,
    /// In order, and apart.
    pub extents: Vec<Extent>,
}

impl Stat {
    /// One that has never been on a disk.
    pub fn new(kind: Kind, mode: u32, size: u64, mtime: Time) -> Self {
        Self {
            kind,
            mode,
            owner: None,
            size,
            mtime,
            ctime: Time::default(),
            volume: 0,
            inode: 0,
            links: 1,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// What all the names of a file with hard links have in common.
    pub fn link_group(&self) -> Option<(u32, u64)> {
        (self.links > 1 && !self.is_folder()).then_some((self.volume, self.inode))
    }

    /// Whether nothing has touched it since `earlier`. No program can set a ctime back.
    pub fn is_untouched_since(&self, earlier: &Self) -> bool {
        let marks = |it: &Self| (it.ctime, it.inode, it.mtime, it.size, it.mode);
        marks(self) == marks(earlier) && self.kind == earlier.kind
    }

    /// Whether a file system could have it.
    pub fn is_valid(&self) -> bool {
        let has_valid_kind = match &self.kind {
            Kind::File => i64::try_from(self.size).is_ok(),
            Kind::Symlink(to) => {
                self.size == 0 && (1..4096).contains(&to.len()) && !to.contains(&0)
            }
            Kind::Folder | Kind::Fifo => self.size == 0,
        };
        has_valid_kind
            && self.mode <= 0o7777
            && self.mtime.nanos.max(self.ctime.nanos) < 1_000_000_000
    }
}

impl Entry {
    /// With no hole and no extended attribute.
    pub fn plain(stat: Stat) -> Self {
        let whole = Extent {
            offset: 0,
            length: stat.size,
        };
        Self {
            extents: Vec::from_iter((stat.size > 0).then_some(whole)),
            xattrs: Vec::new(),
            stat,
        }
    }

    /// How many bytes its extents hold. It must be valid.
    pub fn data_length(&self) -> u64 {
        self.extents.iter().map(|it| it.length).sum()
    }

    pub fn has_holes(&self) -> bool {
        self.data_length() < self.stat.size
    }

    pub fn is_valid(&self) -> bool {
        let end = self.extents.iter().try_fold(0, |end, it| {
            (it.offset >= end && it.length > 0).then(|| it.offset.checked_add(it.length))?
        });
        self.stat.is_valid()
            && end.is_some_and(|end| end <= self.stat.size)
            && self.xattrs.iter().all(|it| is_kept_xattr(&it.name))
    }
}

/// Whether an extended attribute belongs to a file, and not to the host, as a security label does.
pub fn is_kept_xattr(name: &[u8]) -> bool {
    let is_known = matches!(
        name,
        [b'u', b's', b'e', b'r', b'.', _, ..]
            | b"system.posix_acl_access"
            | b"system.posix_acl_default"
            | b"security.capability"
    );
    is_known && name.len() <= 255 && !name.contains(&0)
}
