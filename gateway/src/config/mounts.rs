//! A profile's `mounts`, and the rule that keeps an agent from redirecting one.
//!
//! The engine follows symbolic links in a source each time a sandbox starts, as root. A sandbox
//! that can write a folder can replace anything beneath it with such a link, except a mount point.
//! The gateway may not see the host's files, so all of this is decided from the paths alone.

use serde::{Deserialize, Serialize};

use super::error::ValidationError;
use super::template::Template;
use crate::model::names::{ProfileName, UserName};

const RESERVED: [&str; 4] = [".arq", "proc", "sys", "dev"];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Ro,
    Rw,
    Hidden,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: Option<Template>,
    pub target: Template,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub guard_git: bool,
}

impl Mount {
    pub fn has_placeholder(&self) -> bool {
        self.source
            .iter()
            .chain([&self.target])
            .any(|path| path.to_string().contains('{'))
    }

    fn fault(&self) -> Option<&'static str> {
        if self
            .target
            .steps()
            .first()
            .is_none_or(|top| RESERVED.contains(&&**top))
        {
            Some("cannot be a target")
        } else if self.source.is_some() == (self.mode == Mode::Hidden) {
            Some("needs either a `source` or mode = \"hidden\"")
        } else if self.guard_git && self.mode != Mode::Rw {
            Some("has `guard_git`, which needs mode = \"rw\"")
        } else {
            None
        }
    }
}

/// `written` and the mounts that `guard_git` adds, in the order of their targets. A written mount
/// takes the place of a guard with the same target.
pub(super) fn with_git_guards(written: &[Mount]) -> Vec<Mount> {
    let guards: [(&[&str], Mode); 3] = [
        (&[".git"], Mode::Rw),
        (&[".git", "config"], Mode::Ro),
        (&[".git", "hooks"], Mode::Ro),
    ];
    let guarded = written.iter().filter(|mount| mount.guard_git);
    let added = guarded.flat_map(|mount| {
        guards.map(|(steps, mode)| Mount {
            source: mount.source.as_ref().map(|source| source.join(steps)),
            target: mount.target.join(steps),
            mode,
            guard_git: false,
        })
    });
    let added = added.filter(|guard| written.iter().all(|own| own.target != guard.target));
    let mut all: Vec<Mount> = written.iter().cloned().chain(added).collect();
    all.sort_by(|a, b| a.target.cmp(&b.target));
    all
}

/// Checks the mounts of all profiles together, since one's sandboxes can redirect another's.
pub(super) fn validate(
    all: &[(&ProfileName, Vec<Mount>)],
    users: &[&UserName],
) -> Result<(), ValidationError> {
    for (name, mounts) in all {
        let invalid =
            |message: String| Err(ValidationError::at(&["profiles", name, "mounts"], message));
        for (index, mount) in mounts.iter().enumerate() {
            let target = &mount.target;
            if let Some(fault) = mount.fault() {
                return invalid(format!("{target} {fault}"));
            }
            if mounts[..index]
                .iter()
                .any(|earlier| earlier.target == *target)
            {
                return invalid(format!("{target} is a target twice"));
            }
            if let Some(step) = movable_parent(mount, mounts) {
                return invalid(format!(
                    "a sandbox could uncover {target} by renaming {step}; mount that folder too"
                ));
            }
            let Some(source) = &mount.source else {
                continue;
            };
            for (writer, theirs) in all {
                if let Some(step) = swappable_step(source, theirs, users) {
                    return invalid(format!(
                        "the source {source} lies beneath an rw source of the profile {writer}, whose sandboxes could \
                         swap {step} for a symlink; mount each step between in its place, or move the source"
                    ));
                }
            }
        }
    }
    Ok(())
}

/// A step on the way to `source` that a sandbox with `mounts` can replace, as that sandbox sees it.
fn swappable_step(source: &Template, mounts: &[Mount], users: &[&UserName]) -> Option<Template> {
    mounts
        .iter()
        .filter(|mount| mount.mode == Mode::Rw)
        .find_map(|writable| {
            // Deeper steps are in whatever is mounted at this one, which is checked in its own turn.
            let first = source.beneath(writable.source.as_ref()?, users)?.first()?;
            let step = writable.target.join(&[first]);
            // A step with a placeholder is a mount point for one sandbox, and a plain folder for the rest.
            (first.contains('{') || mounts.iter().all(|mount| mount.target != step)).then_some(step)
        })
}

/// A folder between a hidden target and the writable mount that it is in.
fn movable_parent(hidden: &Mount, mounts: &[Mount]) -> Option<Template> {
    let (_, parent) = hidden
        .target
        .steps()
        .split_last()
        .filter(|_| hidden.mode == Mode::Hidden)?;
    let holder = |path: &[String]| {
        mounts
            .iter()
            .filter(|mount| path.starts_with(mount.target.steps()))
            .max_by_key(|mount| mount.target.steps().len())
    };
    let movable = |path: &&[String]| {
        holder(path)
            .is_some_and(|mount| mount.mode == Mode::Rw && mount.target.steps().len() < path.len())
    };
    (1..=parent.len())
        .map(|depth| &parent[..depth])
        .find(movable)
        .map(|path| hidden.target.ancestor(path.len()))
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn table(mount: &str) -> String {
        let (mode, paths) = mount.trim().split_once(' ').unwrap();
        let mode = match mode {
            "git" => "mode = 'rw', guard_git = true".to_owned(),
            mode => format!("mode = '{mode}'"),
        };
        match paths.split_once(' ') {
            Some((source, target)) => {
                format!("{{ source = '{source}', target = '{target}', {mode} }}")
            }
            None => format!("{{ target = '{paths}', {mode} }}"),
        }
    }

    /// Each mount is `MODE SOURCE TARGET`, and `|` starts another profile.
    fn check(profiles: &str) -> Result<(), String> {
        let mut text = "[users.ann]\nauthorized_keys = 'k'\n".to_owned();
        for (index, mounts) in profiles.split('|').enumerate() {
            let tables = mounts.split(',').map(table);
            text += &format!(
                "[profiles.p{index}]\nimage = 'i'\nmounts = [{}]\n",
                tables.collect::<Vec<_>>().join(",")
            );
        }
        Config::from_text(&text).map(drop)
    }

    #[test]
    fn mounts_that_no_sandbox_can_redirect_pass() {
        for mounts in [
            "rw /s /w, ro /s/a /w/a",
            "rw /s /w, rw /s/a /w/a, ro /s/a/b /w/a/b, hidden /w/a/c",
            "ro /s /w, rw /s/a/b /x, hidden /w/c/d",
            "git /s/{user}/{sandbox} /w, hidden /w/secrets",
            "rw /s/{user} /w, ro /s/common/data /data",
            "rw /s /w, ro /sa/b /x",
        ] {
            assert_eq!(check(mounts), Ok(()), "{mounts}");
        }
    }

    #[test]
    fn mounts_that_a_sandbox_could_redirect_are_refused() {
        for (mounts, step) in [
            ("rw /s /w, ro /s/a /x", "swap /w/a "),
            ("rw /s /w, ro /s/a/b /w/a/b", "swap /w/a "),
            (
                "rw /s /w, rw /s/a /w/a, ro /s/a/b/c /w/a/b/c",
                "swap /w/a/b ",
            ),
            ("rw /s/ /w | ro //s/./a /x", "swap /w/a "),
            ("rw /s/{user} /w | ro /s/ann/a /x", "swap /w/a "),
            (
                "rw /s /w, rw /s/{sandbox} /w/{sandbox}",
                "swap /w/{sandbox} ",
            ),
            ("git /s /w | rw /s /w", "swap /w/.git "),
            ("rw /s /w, hidden /w/a/b", "renaming /w/a;"),
            ("ro /s/../etc /w", "no `..`"),
            ("ro /s /.arq/guest", "cannot be a target"),
        ] {
            let error = check(mounts).unwrap_err();
            assert!(error.contains(step), "{mounts}: {error}");
        }
    }
}
