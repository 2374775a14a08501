//! Reads and sets an open file's extended attributes.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::buffer::spare_capacity;
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, flistxattr_query, fremovexattr, fsetxattr};
use rustix::io::Errno;

use crate::entry::{Xattr, is_kept_xattr};

/// Linux's limit for a value, and for the list of names.
const MAX_SIZE: usize = 64 << 10;

fn names(file: BorrowedFd<'_>) -> io::Result<Vec<Vec<u8>>> {
    // Most files have none, and asking for the size alone is cheaper.
    if matches!(flistxattr_query(file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    let mut list = Vec::with_capacity(MAX_SIZE);
    flistxattr(file, spare_capacity(&mut list))?;
    let kept = list.split(|&byte| byte == 0).filter(|it| is_kept_xattr(it));
    Ok(kept.map(<[u8]>::to_vec).collect())
}

pub fn read(file: BorrowedFd<'_>) -> io::Result<Vec<Xattr>> {
    let mut all = Vec::new();
    for name in names(file)? {
        let mut value = Vec::with_capacity(MAX_SIZE);
        match fgetxattr(file, &name[..], spare_capacity(&mut value)) {
            Err(Errno::NODATA) => continue,
            read => read?,
        };
        value.shrink_to_fit();
        all.push(Xattr { name, value });
    }
    all.sort();
    Ok(all)
}

/// Leaves it exactly these, but for those that the file system or this user cannot set.
pub fn write(file: BorrowedFd<'_>, wanted: &[Xattr]) -> io::Result<()> {
    let tolerate = |done| match done {
        Err(Errno::NOTSUP | Errno::PERM | Errno::ACCESS) => Ok(()),
        done => done,
    };
    for name in names(file)? {
        tolerate(fremovexattr(file, &name[..]))?;
    }
    for it in wanted {
        tolerate(fsetxattr(
            file,
            &it.name[..],
            &it.value,
            XattrFlags::empty(),
        ))?;
    }
    Ok(())
}
