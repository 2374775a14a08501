//! Applies the file attributes that a client sends.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, fchown, lchown};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

pub const SIZE: u32 = 1;
pub const OWNER: u32 = 2;
pub const MODE: u32 = 4;
pub const TIMES: u32 = 8;
pub const EXTENDED: u32 = 1 << 31;

/// The attributes that a request names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attrs {
    pub size: Option<u64>,
    /// User and group ids.
    pub owner: Option<(u32, u32)>,
    pub mode: Option<u32>,
    /// Access and modification times, in seconds since 1970.
    pub times: Option<(u32, u32)>,
}

impl Attrs {
    pub(super) fn set(self, path: &Path) -> io::Result<()> {
        self.apply(
            |size| truncate(path, size),
            |mode| fs::set_permissions(path, mode),
            |times| rustix::fs::utimensat(CWD, path, times, AtFlags::empty()),
            |uid, gid| chown(path, Some(uid), Some(gid)),
        )
    }

    pub(super) fn set_open(self, file: &File) -> io::Result<()> {
        self.apply(
            |size| file.set_len(size),
            |mode| file.set_permissions(mode),
            |times| rustix::fs::futimens(file, times),
            |uid, gid| fchown(file, Some(uid), Some(gid)),
        )
    }

    pub(super) fn set_without_following(self, path: &Path) -> io::Result<()> {
        if self.size.is_some() {
            return Err(Errno::INVAL.into());
        }
        self.apply(
            |_| Ok(()),
            |mode| {
                // Linux keeps no mode for a link, and chmod would change its target's.
                if path.is_symlink() {
                    return Err(Errno::OPNOTSUPP.into());
                }
                fs::set_permissions(path, mode)
            },
            |times| rustix::fs::utimensat(CWD, path, times, AtFlags::SYMLINK_NOFOLLOW),
            |uid, gid| lchown(path, Some(uid), Some(gid)),
        )
    }

    /// Tries every change, so that an owner that is refused does not cost the mode and times.
    fn apply(
        self,
        resize: impl FnOnce(u64) -> io::Result<()>,
        chmod: impl FnOnce(Permissions) -> io::Result<()>,
        touch: impl FnOnce(&Timestamps) -> Result<(), Errno>,
        chown: impl FnOnce(u32, u32) -> io::Result<()>,
    ) -> io::Result<()> {
        let time = |seconds: u32| Timespec {
            tv_sec: seconds.into(),
            tv_nsec: 0,
        };
        let times = self.times.map(|(accessed, modified)| Timestamps {
            last_access: time(accessed),
            last_modification: time(modified),
        });
        let outcomes = [
            self.size.map(resize),
            self.mode
                .map(|mode| chmod(Permissions::from_mode(mode & 0o7777))),
            times.map(|times| Ok(touch(&times)?)),
            self.owner.map(|(uid, gid)| chown(uid, gid)),
        ];
        outcomes.into_iter().flatten().collect()
    }
}

fn truncate(path: &Path, size: u64) -> io::Result<()> {
    // Neither std nor rustix has truncate(2). Without NONBLOCK, a FIFO would wait for a reader.
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    File::from(rustix::fs::open(path, flags, Mode::empty())?).set_len(size)
}
