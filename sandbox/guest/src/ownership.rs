//! Gives the files that an image has put into a new volume to the sandbox's user.

use std::io;
use std::os::unix::fs::lchown;

use arq_wire::pod::DONE;
use walkdir::WalkDir;

/// `arq-guest own UID GID FOLDER...`, in a helper: follows no link, and prints [`DONE`].
pub fn give(uid: &str, gid: &str, folders: &[&str]) -> io::Result<()> {
    let uid = uid.parse().map_err(io::Error::other)?;
    let gid = gid.parse().map_err(io::Error::other)?;
    for entry in folders.iter().flat_map(WalkDir::new) {
        lchown(entry?.path(), Some(uid), Some(gid))?;
    }
    println!("{DONE}");
    Ok(())
}
