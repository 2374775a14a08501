//! The agent profiles and their skeletons, embedded from the files that `config/` ships.

/// A file's path beneath the config's folder, and its content.
pub type File = (&'static str, &'static str);

macro_rules! shipped {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../../../../config/", $path)))),+]
    };
}

pub const PROFILES: &[File] = shipped![
    "profiles/base.toml",
    "profiles/claude.toml",
    "profiles/claude-sub.toml",
    "profiles/codex.toml",
    "profiles/tmp.toml",
];

pub const SKELETONS: &[File] = shipped![
    "skeletons/claude/.claude.json",
    "skeletons/claude/.gitconfig",
    "skeletons/codex/.gitconfig",
    "skeletons/tmp/.gitconfig",
];
