//! Lets terminal programs run from a terminal that is newer than the image's terminfo database.
//!
//! `TERM` stays as it is, since agents tell by it which keys and graphics the terminal has.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::variables::Variables;

const SYSTEM_FOLDERS: [&str; 3] = ["/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo"];
const ALIASES: &str = "/tmp/.arq-terminfo";
/// What today's terminals can all do.
const FALLBACK: &str = "xterm-256color";

/// An entry in `~/.terminfo` still comes first.
pub fn provide(variables: &mut Variables<'_>) -> Option<()> {
    let term = variables.get("TERM")?;
    let is_plain = term.starts_with(|c: char| c.is_ascii_alphanumeric()) && !term.contains('/');
    if !is_plain || find(&term).is_some() {
        return None;
    }
    let fallback = find(FALLBACK)?;
    let alias = entry(ALIASES, &term);
    fs::create_dir_all(alias.parent()?).ok()?;
    // It may be there already.
    let _ = symlink(fallback, alias);
    // An empty item stands for the system's folders.
    let others = variables.get("TERMINFO_DIRS").unwrap_or_default();
    variables.set("TERMINFO_DIRS", format!("{others}:{ALIASES}"));
    Some(())
}

fn find(term: &str) -> Option<PathBuf> {
    let mut entries = SYSTEM_FOLDERS.iter().map(|folder| entry(folder, term));
    entries.find(|entry| entry.is_file())
}

/// `term` starts with an ASCII character.
fn entry(folder: &str, term: &str) -> PathBuf {
    Path::new(folder).join(&term[..1]).join(term)
}
