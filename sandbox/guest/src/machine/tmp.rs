//! Empties a `/tmp` that is on disk, at the sandbox's start.

use std::fs::{self, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use arq_wire::machine::LASTING_TMP;

use crate::children::{Children, own_command};
use crate::disk::is_exhausted;
use crate::procfs;

const TMP: &str = "/tmp";
/// Where the files of earlier starts lie while they are deleted.
const STALE: &str = "/tmp/.arq-stale";

/// Moves all files out of sight, and leaves it to a child to delete them. No failure keeps the
/// sandbox from starting.
pub fn clear(children: &Children) {
    if move_aside().unwrap_or(false) {
        let _ = children.spawn_reading(own_command(&["sweep", STALE]));
    }
}

/// Whether `/tmp` is the folder that the gateway made for it.
fn is_lasting_tmp() -> io::Result<bool> {
    let (tmp, lasting) = (fs::metadata(TMP)?, fs::metadata(LASTING_TMP)?);
    if (tmp.dev(), tmp.ino()) == (lasting.dev(), lasting.ino()) {
        return Ok(true);
    }
    if (tmp.ctime(), tmp.ctime_nsec()) != (lasting.ctime(), lasting.ctime_nsec()) {
        return Ok(false);
    }
    // gVisor numbers each mount's files anew. So a mark is made in one, and looked for in the other.
    let name = format!(".arq-mark-{:x}", RandomState::new().hash_one(()));
    let mark = Path::new(TMP).join(&name);
    fs::create_dir(&mark)?;
    let is_same = Path::new(LASTING_TMP).join(name).exists();
    fs::remove_dir(mark)?;
    Ok(is_same)
}

/// Returns whether there was anything.
fn move_aside() -> io::Result<bool> {
    // A profile's mount or an image's link can put files at /tmp, or beneath it, that must be kept.
    let tmp = fs::canonicalize(TMP)?;
    let is_beneath = |mount: &std::path::PathBuf| mount.starts_with(&tmp) && *mount != tmp;
    if !is_lasting_tmp()? || procfs::mount_points()?.iter().any(is_beneath) {
        return Ok(false);
    }
    fs::set_permissions(TMP, Permissions::from_mode(0o1777))?;
    if fs::read_dir(TMP)?.next().is_none() {
        return Ok(false);
    }
    // To move files takes room.
    if is_exhausted(&rustix::fs::statvfs(TMP)?) {
        // It fails at the last, since `/tmp` is a mount point.
        let _ = sweep(TMP);
        fs::set_permissions(TMP, Permissions::from_mode(0o1777))?;
        return Ok(false);
    }
    if !open_up(Path::new(STALE)) {
        let _ = fs::remove_file(STALE);
        fs::create_dir(STALE)?;
    }
    for entry in fs::read_dir(TMP)? {
        let entry = entry?;
        // A folder must be writable to be moved. Its inode gives it a name that no leftover has.
        open_up(&entry.path());
        let name = entry.metadata()?.ino().to_string();
        let _ = fs::rename(entry.path(), Path::new(STALE).join(name));
        // A second name of a file that has been moved.
        let _ = fs::remove_file(entry.path());
    }
    Ok(true)
}

/// Lets its owner change it, if it is a folder and no link to one. Returns whether it is.
fn open_up(path: &Path) -> bool {
    let is_folder = path.symlink_metadata().is_ok_and(|it| it.is_dir());
    if is_folder {
        let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
    }
    is_folder
}

/// `arq-guest sweep FOLDER`: removes it, whatever the modes of the folders in it.
pub fn sweep(top: &str) -> io::Result<()> {
    let mut folders = vec![Path::new(top).to_owned()];
    while let Some(folder) = folders.pop() {
        if open_up(&folder) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let inner = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(inner.map(|it| it.path()));
        }
    }
    fs::remove_dir_all(top)
}
