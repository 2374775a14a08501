//! Finds the image's `VOLUME`s from inside a Pod, and makes the folders that are mounted in their place.
//!
//! The gateway cannot read an image's configuration on Kubernetes. But the container runtime mounts
//! a throw-away folder at each `VOLUME`, and those show among the mounts of an init container.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use arq_wire::pod::{DONE, Identity, WORKSPACE};

use crate::procfs;

/// The mount points inside the workspace and the home, in a container that mounts neither.
pub fn find(user: &Identity) -> io::Result<BTreeSet<String>> {
    let points = procfs::mount_points()?;
    let mut found = BTreeSet::new();
    for root in [WORKSPACE, &user.home].map(Path::new) {
        // The kernel lists a mount by its real path, and `root` may lead through a symbolic link.
        let Ok(real) = root.canonicalize() else {
            continue;
        };
        let inside = points
            .iter()
            .filter_map(|path| path.strip_prefix(&real).ok());
        found.extend(inside.map(|inner| root.join(inner).display().to_string()));
    }
    // The runtime also mounts single files, such as /etc/hosts. A `VOLUME` is always a folder.
    found.retain(|path| user.locate(path).is_some() && !Path::new(path).is_file());
    Ok(found)
}

/// Makes `inner` a plain folder beneath `files`, so that the kubelet can mount it as a `subPath`.
///
/// A symbolic link or a file on the way could keep the sandbox from ever starting, so it is renamed.
pub fn make_mount_point(files: &Path, inner: &str) -> io::Result<()> {
    let mut path = files.to_owned();
    for name in Path::new(inner) {
        path.push(name);
        match make_folder(&path) {
            // The kubelet is root, and makes what is missing inside a folder that its owner has shut.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => break,
            made => made?,
        }
    }
    Ok(())
}

fn make_folder(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => move_aside(path)?,
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    // Another sandbox that shares this home may be making it too.
    fs::create_dir_all(path)
}

/// `arq-guest make-way [VOLUME PATH]...`: renames what is not a folder on the way to each path in
/// its volume, and prints [`DONE`]. Docker then makes the folders that are missing.
pub fn make_way(pairs: &[&str]) -> io::Result<()> {
    for [volume, inner] in pairs.as_chunks().0 {
        let mut path = PathBuf::from(volume);
        for name in Path::new(inner) {
            path.push(name);
            match fs::symlink_metadata(&path) {
                Ok(found) if found.is_dir() => {}
                Ok(_) => move_aside(&path)?,
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                Err(error) => return Err(error),
            }
        }
    }
    println!("{DONE}");
    Ok(())
}

/// `arq-guest is-link PATH`: prints `true` or `false`.
pub fn print_is_link(path: &Path) -> io::Result<()> {
    println!("{}", fs::symlink_metadata(path)?.is_symlink());
    Ok(())
}

/// Renames `path` to `NAME.moved`, with as many `.moved` as it takes to find a free name.
pub fn move_aside(path: &Path) -> io::Result<()> {
    let mut aside = path.with_added_extension("moved");
    while fs::symlink_metadata(&aside).is_ok() {
        aside.add_extension("moved");
    }
    fs::rename(path, aside)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stands_in_a_mount_points_way_is_kept_under_a_free_name() {
        let files = tempfile::tempdir().unwrap();
        let at = |name| files.path().join(name);
        std::os::unix::fs::symlink("absent", at("a")).unwrap();
        fs::write(at("a.moved"), "earlier").unwrap();

        make_mount_point(files.path(), "a/b").unwrap();
        fs::write(at("a/b/file"), "kept").unwrap();
        make_mount_point(files.path(), "a/b").unwrap();

        assert_eq!(fs::read(at("a/b/file")).unwrap(), b"kept");
        assert_eq!(fs::read(at("a.moved")).unwrap(), b"earlier");
        let link = fs::read_link(at("a.moved.moved")).unwrap();
        assert_eq!(link, Path::new("absent"));
    }
}
