//! Decides, free of I/O, where an image's `VOLUME` lies in the workspace or home, and what covers it.

use std::path::{Component, Path, PathBuf};

use crate::engine::labels::role;
use crate::engine::{HostMount, WORKSPACE};

/// A volume that holds a user's files, and in which others may be nested.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    Workspace,
    Home,
    SharedHome,
}

impl Base {
    pub const ALL: [Self; 3] = [Self::Workspace, Self::Home, Self::SharedHome];

    pub fn role(self) -> &'static str {
        match self {
            Self::Workspace => role::WORKSPACE,
            Self::Home => role::HOME,
            Self::SharedHome => role::SHARED_HOME,
        }
    }
}

/// A folder inside a base. It sorts before the folders beneath it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub base: Base,
    /// Relative to the base, so that it follows a home whose path changes.
    pub path: PathBuf,
}

/// What a profile's `mounts` do to a place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cover {
    None,
    /// A mount has exactly its path.
    Replaced,
    /// It lies beneath a folder of the host.
    Bound,
    /// It lies beneath a hidden folder.
    Hidden,
}

/// Where one container has its bases.
pub struct Layout(Vec<(Base, PathBuf)>);

impl Layout {
    /// A user who lives in the workspace has no home apart.
    pub fn new(home: Option<(Base, &str)>) -> Self {
        let mut roots = vec![(Base::Workspace, PathBuf::from(WORKSPACE))];
        let home = home.map(|(base, path)| (base, clean(path)));
        roots.extend(home.filter(|(_, path)| path != Path::new(WORKSPACE)));
        Self(roots)
    }

    /// The place of a path, however it is spelled. `None` for a base itself, and outside them.
    pub fn place_of(&self, path: &str) -> Option<Place> {
        let path = clean(path);
        let (base, inner) = (self.0.iter())
            .filter_map(|(base, root)| Some((*base, path.strip_prefix(root).ok()?)))
            .min_by_key(|(_, inner)| inner.components().count())?;
        (inner != Path::new("")).then(|| Place {
            base,
            path: inner.into(),
        })
    }

    /// The path of a place. `None` if the container lacks its base, or has another base there.
    pub fn target(&self, place: &Place) -> Option<String> {
        let target = self.root(place.base)?.join(&place.path);
        let target = target.to_string_lossy().into_owned();
        (self.place_of(&target).as_ref() == Some(place)).then_some(target)
    }

    /// The nearest mount decides. One above the base does not count, as the base lies over it.
    pub fn cover(&self, place: &Place, mounts: &[HostMount]) -> Cover {
        let Some(root) = self.root(place.base) else {
            return Cover::None;
        };
        let target = root.join(&place.path);
        let nearest = (target.ancestors())
            .take_while(|dir| dir.starts_with(root))
            .find_map(|dir| mounts.iter().find(|it| Path::new(&it.target) == dir));
        match nearest {
            None => Cover::None,
            Some(mount) if Path::new(&mount.target) == target => Cover::Replaced,
            Some(mount) if mount.source.is_some() => Cover::Bound,
            Some(_) => Cover::Hidden,
        }
    }

    fn root(&self, base: Base) -> Option<&Path> {
        let (_, root) = self.0.iter().find(|(own, _)| *own == base)?;
        Some(root)
    }
}

/// The absolute path without `.`, `..` or spare slashes. Like the engine, it follows no link.
pub fn clean(path: &str) -> PathBuf {
    let mut clean = PathBuf::from("/");
    for component in Path::new(path).components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => {
                clean.pop();
            }
            _ => {}
        }
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Mode;

    fn place(base: Base, path: &str) -> Place {
        let path = path.into();
        Place { base, path }
    }

    fn with_home(path: &str) -> Layout {
        Layout::new(Some((Base::Home, path)))
    }

    #[test]
    fn every_spelling_of_a_path_has_the_same_place() {
        for path in [
            "/workspace/a/b",
            "/workspace/a/b/",
            "//workspace/./a//b",
            "/../home/dev/../../workspace/a/c/../b",
            "workspace/a/b",
        ] {
            let found = with_home("/home/dev").place_of(path);
            assert_eq!(found, Some(place(Base::Workspace, "a/b")), "{path}");
        }
    }

    #[test]
    fn a_base_itself_and_what_is_outside_have_no_place() {
        for path in [
            "/workspace/",
            "/home/dev",
            "/home",
            "/workspaces/a",
            "/workspace/../data",
        ] {
            assert_eq!(with_home("/home/dev/").place_of(path), None, "{path}");
        }
    }

    #[test]
    fn the_nearest_base_holds_a_path() {
        let inside = with_home("/workspace/me");
        let found = inside.place_of("/workspace/me/a");
        assert_eq!(found, Some(place(Base::Home, "a")));
        assert_eq!(inside.place_of("/workspace/me"), None);
        assert_eq!(inside.target(&place(Base::Workspace, "me")), None);
        let found = with_home("/workspace").place_of("/workspace/a");
        assert_eq!(found, Some(place(Base::Workspace, "a")));
    }

    #[test]
    fn a_place_follows_its_own_home_and_no_other() {
        let layout = with_home("/root");
        let target = layout.target(&place(Base::Home, ".m2"));
        assert_eq!(target.as_deref(), Some("/root/.m2"));
        assert_eq!(layout.target(&place(Base::SharedHome, ".m2")), None);
        assert_eq!(layout.target(&place(Base::Home, "../etc")), None);
    }

    #[test]
    fn the_nearest_mount_within_the_base_covers_a_place() {
        let mount = |target: &str, mode| HostMount {
            guards_git: false,
            source: (mode != Mode::Hidden).then(|| "/srv".into()),
            target: target.into(),
            mode,
        };
        let mounts = [
            mount("/home", Mode::Rw),
            mount("/workspace", Mode::Rw),
            mount("/workspace/a", Mode::Hidden),
        ];
        for (base, path, cover) in [
            (Base::Home, "a", Cover::None),
            (Base::Workspace, "a", Cover::Replaced),
            (Base::Workspace, "a/b", Cover::Hidden),
            (Base::Workspace, "ab", Cover::Bound),
        ] {
            let found = with_home("/home/dev").cover(&place(base, path), &mounts);
            assert_eq!(found, cover, "{path}");
        }
    }
}
