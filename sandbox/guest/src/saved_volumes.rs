//! Carries the files beneath an image's `VOLUME` from a Pod of release 0.1.0 to the next Pod.
//!
//! The old Pod has a throw-away folder mounted at `NAME`, which hides the claim's own. So it is
//! copied to `NAME.arq-saved-SANDBOX` beside it, and the next Pod renames that before it mounts it.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use arq_wire::pod::{DONE, Identity};
use rustix::process::{getgid, getuid};
use walkdir::WalkDir;

use crate::{copy, image_volumes};

const SAVED: &str = "arq-saved-";
const PARTIAL: &str = "arq-partial-";

/// `arq-guest save-volumes SANDBOX HOME VOLUME...`: copies each `VOLUME` of the image that lies in
/// one of these volumes of the Pod, and prints [`DONE`].
pub fn save(sandbox: &str, home: &str, volumes: &[&str]) -> io::Result<()> {
    // A run that the gateway has given up on may still be copying.
    let lock = File::open("/tmp")?;
    lock.lock()?;
    let user = Identity {
        uid: getuid().as_raw(),
        gid: getgid().as_raw(),
        home: home.into(),
    };
    let mut found = image_volumes::find(&user)?;
    found.retain(|path| {
        user.locate(path)
            .is_some_and(|(volume, _)| volumes.contains(&volume))
    });
    let mut outcome = Ok(());
    for path in found.iter().map(Path::new) {
        // One that lies inside another is copied with that.
        let is_outermost = !found
            .iter()
            .map(Path::new)
            .any(|it| it != path && path.starts_with(it));
        if is_outermost {
            outcome = outcome.and(save_folder(path, sandbox));
        }
    }
    outcome.map(|()| println!("{DONE}"))
}

/// The copy gets its real name last, so that a part never passes for the whole.
fn save_folder(folder: &Path, sandbox: &str) -> io::Result<()> {
    let partial = folder.with_added_extension(format!("{PARTIAL}{sandbox}"));
    let saved = folder.with_added_extension(format!("{SAVED}{sandbox}"));
    remove_copy(&partial)?;
    fs::create_dir(&partial)?;
    let mode = fs::metadata(folder)?.permissions().mode();
    fs::set_permissions(&partial, Permissions::from_mode(mode | 0o700))?;
    // Programs may be deleting files, and the image may have left some that only root can read.
    copy::readable(folder, &partial)?;
    remove_copy(&saved)?;
    fs::rename(partial, saved)
}

/// Removes an earlier copy, if there is one. Its folders may be read-only, as in Go's module cache.
fn remove_copy(copy: &Path) -> io::Result<()> {
    if !copy.try_exists()? {
        return Ok(());
    }
    let entries = WalkDir::new(copy)
        .follow_root_links(false)
        .into_iter()
        .flatten();
    for folder in entries.filter(|it| it.file_type().is_dir()) {
        fs::set_permissions(folder.path(), Permissions::from_mode(0o700))?;
    }
    fs::remove_dir_all(copy)
}

/// Puts each saved copy of `folder` in its place. What was there is renamed, unless it is empty.
pub fn restore(folder: &Path) -> io::Result<()> {
    let prefix = folder.with_added_extension(SAVED);
    let prefix = prefix.as_os_str().as_encoded_bytes();
    // A folder that its owner has shut must not keep the sandbox from starting.
    let Some(Ok(beside)) = folder.parent().map(fs::read_dir) else {
        return Ok(());
    };
    let copies: Vec<_> = (beside.flatten())
        .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|it| it.path())
        .filter(|path| path.as_os_str().as_encoded_bytes().starts_with(prefix))
        .collect();
    for copy in copies {
        // The first rename replaces only an empty folder.
        let renamed = fs::rename(&copy, folder).or_else(|_| {
            image_volumes::move_aside(folder).and_then(|()| fs::rename(&copy, folder))
        });
        match renamed {
            // The copy stays in sight under its own name, or another sandbox has moved it already.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::NotFound
                ) => {}
            renamed => renamed?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_copy_takes_the_place_of_what_the_mount_hid() {
        let files = tempfile::tempdir().unwrap();
        let at = |name| files.path().join(name);
        fs::create_dir_all(at("a/locked")).unwrap();
        fs::write(at("a/locked/file"), "").unwrap();
        fs::set_permissions(at("a/locked"), Permissions::from_mode(0o555)).unwrap();
        for text in ["earlier", "latest"] {
            fs::write(at("a/file"), text).unwrap();
            save_folder(&at("a"), "1").unwrap();
        }
        fs::write(at("a/file"), "hidden").unwrap();

        restore(&at("a")).unwrap();
        restore(&at("a")).unwrap();
        assert_eq!(fs::read(at("a/file")).unwrap(), b"latest");
        assert_eq!(fs::read(at("a.moved/file")).unwrap(), b"hidden");
        assert_eq!(fs::read_dir(files.path()).unwrap().count(), 2);
        remove_copy(files.path()).unwrap();
    }
}
