//! The names of git's refs. This file needs no other, as a fuzz target includes it.

pub const BRANCHES: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";
const MAX_LENGTH: usize = 1024;

/// Whether git takes `name` as a ref, or as a branch beneath `refs/heads/`. A server resolves such
/// a name to no other ref than the one that it spells.
pub fn is_valid(name: &str) -> bool {
    let is_special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    let is_step = |it: &str| !it.is_empty() && !it.starts_with('.') && !it.ends_with(".lock");
    name.len() <= MAX_LENGTH
        && name.split('/').all(is_step)
        && !name.contains(is_special)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.starts_with('-')
        && !name.ends_with('.')
        && name != "@"
}
