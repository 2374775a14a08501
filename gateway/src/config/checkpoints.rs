//! A profile's `checkpoints` table.

use std::num::NonZeroUsize;

use serde::Deserialize;

use super::error::ValidationError;
use super::units::Size;

const MAX_KEEP: usize = 1000;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CheckpointSettings {
    pub auto: bool,
    pub keep: NonZeroUsize,
    pub max_size: Size,
    exclude: Vec<String>,
}

impl Default for CheckpointSettings {
    fn default() -> Self {
        Self {
            auto: false,
            keep: NonZeroUsize::new(50).unwrap_or(NonZeroUsize::MIN),
            max_size: Size(10 << 30),
            exclude: Vec::new(),
        }
    }
}

/// The glob for paths that start with `workspace/` or `home/`. As in a .gitignore, a bare name
/// matches at any depth.
fn glob_of(pattern: &str) -> Result<String, String> {
    let pattern = pattern.trim_end_matches('/');
    let prefixes = [
        ("~/", "home"),
        ("/workspace/", "workspace"),
        ("./", "*"),
        ("/", "*"),
    ];
    let anchored = prefixes
        .iter()
        .find_map(|(prefix, root)| Some((*root, pattern.strip_prefix(prefix)?)));
    let (root, rest) =
        anchored.unwrap_or((if pattern.contains('/') { "*" } else { "*/**" }, pattern));
    if ["", "~", "/workspace"].contains(&pattern)
        || rest.starts_with('!')
        || rest.split('/').any(|it| it == "..")
    {
        return Err("must name something inside the workspace or the home".into());
    }
    let glob = format!("{root}/{rest}");
    arq_files::check_glob(&glob).map(|()| glob)
}

impl CheckpointSettings {
    pub fn globs(&self) -> Vec<String> {
        self.exclude
            .iter()
            .filter_map(|it| glob_of(it).ok())
            .collect()
    }

    pub(super) fn validate(&self) -> Result<(), ValidationError> {
        if !(2..=MAX_KEEP).contains(&self.keep.get()) {
            let message =
                format!("must be from 2 to {MAX_KEEP}, as the first checkpoint always stays");
            return Err(ValidationError::at(&["keep"], message));
        }
        for pattern in &self.exclude {
            glob_of(pattern)
                .map_err(|why| ValidationError::at(&["exclude"], format!("{pattern:?}: {why}")))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_means_what_it_would_in_a_gitignore() {
        for (pattern, path, is_excluded) in [
            ("**/target", "workspace/target", true),
            ("**/target", "workspace/a/.b/target", true),
            ("target/", "home/a/target", true),
            ("home", "home", false),
            ("*.log", "workspace/a/b.log", true),
            ("/target", "workspace/a/target", false),
            ("a/b", "workspace/a/b", true),
            ("a/b", "workspace/x/a/b", false),
            ("~/.cache", "home/.cache", true),
            ("~/.cache", "workspace/.cache", false),
            ("/workspace/out", "workspace/out", true),
        ] {
            let excluded = vec![glob_of(pattern).unwrap()];
            let scope = arq_files::Scope {
                excluded,
                ..Default::default()
            };
            assert_eq!(
                scope.leaves_out(path.as_bytes()),
                is_excluded,
                "{pattern} on {path}"
            );
        }
        for pattern in ["", "!keep", "../x", "~", "a[b"] {
            assert!(glob_of(pattern).is_err(), "{pattern}");
        }
    }
}
