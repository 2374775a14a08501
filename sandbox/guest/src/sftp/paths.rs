//! Resolves and renames paths where SFTP's rules differ from the system's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::status::{NO_SUCH_FILE, Status};
use crate::accounts;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Like realpath(3), but the last component may be missing: clients resolve what they will create.
pub fn real(path: &Path) -> io::Result<PathBuf> {
    let mut path = Path::new(".").join(path);
    for _ in 0..MAX_LINKS {
        let missing = match path.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => error,
            outcome => return outcome,
        };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(missing);
        };
        let parent = parent.canonicalize()?;
        let last = parent.join(name);
        match last.read_link() {
            Ok(target) => path = parent.join(target),
            Err(_) => return Ok(last),
        }
    }
    Err(Errno::LOOP.into())
}

/// Resolves a path that may begin with `~` or `~user`.
pub fn expand(path: &Path) -> Result<PathBuf, Status> {
    let Some(tail) = path.as_os_str().as_bytes().strip_prefix(b"~") else {
        return Ok(real(path)?);
    };
    let (user, rest) = tail.split_at(tail.iter().take_while(|&&byte| byte != b'/').count());
    // A bare `~` is the starting folder, as in OpenSSH, whose scp drops a leading `~/` itself.
    let mut expanded = match user {
        [] => ".".into(),
        user => home(user)
            .ok_or(Status::new(NO_SUCH_FILE, "No such user"))?
            .into_os_string(),
    };
    expanded.push(OsStr::from_bytes(rest));
    Ok(real(Path::new(&expanded))?)
}

/// The home of `user`, or our own if the name is empty.
pub fn home(user: &[u8]) -> Option<PathBuf> {
    match user {
        [] => env::var_os("HOME").map(PathBuf::from),
        user => accounts::home_of(user),
    }
}

/// Renames without replacing anything (draft section 6.5).
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS, and some FUSE file systems and sandboxed kernels, lack the atomic form.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => match to.symlink_metadata() {
            Ok(_) => Err(Errno::EXIST.into()),
            Err(_) => fs::rename(from, to),
        },
        outcome => Ok(outcome?),
    }
}
