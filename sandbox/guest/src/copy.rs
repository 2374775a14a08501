//! Copies a tree that may be changing.

use std::io;
use std::path::Path;

use arq_files::{CopyOptions, copy};
use arq_wire::pod::DONE;

/// Copies all that is in `from` into the folder `to`.
pub fn tree(from: &Path, to: &Path) -> io::Result<()> {
    with(from, to, false, false)
}

/// The same, but for what this user cannot read.
pub fn readable(from: &Path, to: &Path) -> io::Result<()> {
    with(from, to, true, false)
}

/// As [`tree`], and `to` itself becomes like `from`.
pub fn whole(from: &Path, to: &Path) -> io::Result<()> {
    with(from, to, false, true)
}

fn with(from: &Path, to: &Path, skips_unreadable: bool, with_top: bool) -> io::Result<()> {
    let options = CopyOptions {
        skips_unreadable,
        with_top,
    };
    copy(from, to, options).map_err(|error| io::Error::other(format!("cannot copy {error}")))
}

/// `arq-guest copy [FROM TO]...`, in a helper: prints [`DONE`].
pub fn pairs(folders: &[&str]) -> io::Result<()> {
    for [from, to] in folders.as_chunks().0 {
        whole(Path::new(from), Path::new(to))?;
    }
    println!("{DONE}");
    Ok(())
}
