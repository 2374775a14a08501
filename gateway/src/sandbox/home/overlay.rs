//! Puts a user's files over a profile's skeleton, so that what an agent needs of that still holds.

use std::path::Path;

use bytes::Bytes;

use super::archive::{Tree, add};
use crate::engine::{Content, FileEntry};
use crate::model::text;

/// Git reads both, and the first wins.
const GIT_CONFIG: &str = ".gitconfig";
const XDG_GIT_CONFIG: &str = ".config/git/config";

/// The user's files, with the settings that the skeleton has in the same files beneath their own.
pub fn merged(skeleton: &[FileEntry], mut own: Tree) -> Tree {
    for theirs in skeleton {
        let Content::File(below) = &theirs.content else {
            continue;
        };
        if theirs.path == Path::new(GIT_CONFIG) {
            merge_git_config(below, &mut own);
        } else if let Some(Content::File(above)) =
            own.get_mut(&theirs.path).map(|it| &mut it.content)
            && let Some(both) =
                merge_settings(&theirs.path, &text::decode(below), &text::decode(above))
        {
            *above = both.into();
        }
    }
    own
}

/// All the files of a new home.
pub fn over(skeleton: Vec<FileEntry>, own: Tree) -> Vec<FileEntry> {
    let mut all = merged(&skeleton, own);
    for entry in skeleton {
        // It fails for what would lie beneath a file or link of the user's.
        if !all.contains_key(&entry.path) {
            let _ = add(&mut all, entry);
        }
    }
    all.into_values().collect()
}

/// The skeleton's settings go where the user's win over them, and its made-up name with them.
fn merge_git_config(skeletons: &Bytes, own: &mut Tree) {
    let (path, text) = match (
        own.get(Path::new(GIT_CONFIG)),
        own.get(Path::new(XDG_GIT_CONFIG)),
    ) {
        (None, None) => return,
        (None, Some(_)) => (
            GIT_CONFIG,
            format!("[include]\n\tpath = {XDG_GIT_CONFIG}\n").into(),
        ),
        (Some(_), None) => (XDG_GIT_CONFIG, Bytes::new()),
        (
            Some(_),
            Some(FileEntry {
                content: Content::File(text),
                ..
            }),
        ) => (XDG_GIT_CONFIG, text.clone()),
        (Some(_), Some(_)) => return,
    };
    let content = Content::File([skeletons, &b"\n"[..], &text].concat().into());
    let _ = add(
        own,
        FileEntry {
            path: path.into(),
            mode: 0o644,
            content,
        },
    );
}

/// `None` unless both are JSON or TOML.
fn merge_settings(path: &Path, below: &str, above: &str) -> Option<String> {
    match path.extension()?.to_str()? {
        "json" => {
            let both = merge(
                serde_json::from_str(below).ok()?,
                serde_json::from_str(above).ok()?,
            );
            serde_json::to_string_pretty(&both).ok()
        }
        "toml" => toml::to_string(&merge(
            toml::from_str(below).ok()?,
            toml::from_str(above).ok()?,
        ))
        .ok(),
        _ => None,
    }
}

fn merge(below: serde_json::Value, above: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::Object;
    match (below, above) {
        (Object(mut both), Object(above)) => {
            for (key, value) in above {
                let below = both.remove(&key).unwrap_or_default();
                both.insert(key, merge(below, value));
            }
            Object(both)
        }
        (_, above) => above,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(all: &[(&str, &'static str)]) -> Tree {
        let mut tree = Tree::new();
        for (path, text) in all {
            let content = Content::File((*text).into());
            add(
                &mut tree,
                FileEntry {
                    path: path.into(),
                    mode: 0o644,
                    content,
                },
            )
            .unwrap();
        }
        tree
    }

    fn home(skeleton: &[(&str, &'static str)], own: &[(&str, &'static str)]) -> String {
        let all = over(files(skeleton).into_values().collect(), files(own));
        let line = |it: &FileEntry| match &it.content {
            Content::File(data) => Some(format!(
                "{}:{} ",
                it.path.display(),
                text::decode(data).replace(char::is_whitespace, "")
            )),
            _ => None,
        };
        all.iter().filter_map(line).collect()
    }

    #[test]
    fn the_users_files_win_and_the_skeletons_other_settings_stay() {
        assert_eq!(
            home(
                &[
                    ("a.json", r#"{"x":{"p":1,"q":1}}"#),
                    ("b.toml", "p = 1\nq = 1"),
                    ("c", "1"),
                    ("d/e", "1"),
                    ("f", "1")
                ],
                &[
                    ("a.json", r#"{"x":{"q":2}}"#),
                    ("b.toml", "q = 2"),
                    ("c", "2"),
                    ("d", "2")
                ],
            ),
            r#"a.json:{"x":{"p":1,"q":2}} b.toml:p=1q=2 c:2 d:2 f:1 "#
        );
    }

    #[test]
    fn the_users_git_identity_wins_wherever_they_keep_it() {
        let skeleton = [(GIT_CONFIG, "made-up")];
        assert_eq!(
            home(&skeleton, &[(GIT_CONFIG, "own")]),
            ".config/git/config:made-up .gitconfig:own "
        );
        assert_eq!(
            home(&skeleton, &[(XDG_GIT_CONFIG, "own")]),
            ".config/git/config:own .gitconfig:made-up[include]path=.config/git/config "
        );
    }
}
