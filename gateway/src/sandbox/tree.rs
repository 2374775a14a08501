//! Reads a folder of the operator's into memory: a skeleton, or a build's context.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::config::Size;
use crate::engine::{Content, FileEntry};
use crate::model::pattern;
use crate::model::text;

const MAX_BYTES: Size = Size(256 << 20);
const MAX_ENTRIES: usize = 100_000;

/// In a fixed order, folders before what is in them. Symbolic links are not followed.
/// `state_dir`, which holds the gateway's secrets, is never read.
pub fn read(root: &Path, state_dir: &Path, ignored: &Ignored) -> io::Result<Vec<FileEntry>> {
    let (root, state_dir) = (root.canonicalize()?, state_dir.canonicalize()?);
    let (mut entries, mut bytes, mut unread) = (Vec::new(), 0, vec![PathBuf::new()]);
    while let Some(dir) = unread.pop() {
        for found in fs::read_dir(root.join(&dir))? {
            let found = found?;
            let (path, metadata) = (dir.join(found.file_name()), found.metadata()?);
            let wanted = !ignored.covers(&path);
            if found.path().starts_with(&state_dir) {
                continue;
            }
            if metadata.is_dir() && (wanted || ignored.has_exceptions()) {
                unread.push(path.clone());
            }
            bytes += if wanted { metadata.len() } else { 0 };
            if bytes > MAX_BYTES.0 || entries.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "it holds more than {MAX_BYTES} or {MAX_ENTRIES} files"
                )));
            }
            let content = match metadata.file_type() {
                _ if !wanted => continue,
                kind if kind.is_dir() => Content::Folder,
                kind if kind.is_symlink() => Content::Link(fs::read_link(found.path())?),
                kind if kind.is_file() => Content::File(fs::read(found.path())?.into()),
                _ => continue,
            };
            entries.push(FileEntry {
                path,
                mode: metadata.permissions().mode() & 0o777,
                content,
            });
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(entries)
}

/// The rules of a `.dockerignore` file: whether each is an exception, and its steps.
#[derive(Default)]
pub struct Ignored(Vec<(bool, Vec<String>)>);

impl Ignored {
    /// Fails on syntax that is not understood, which could otherwise let a secret into an image.
    pub fn parse(rules: &str) -> io::Result<Self> {
        let rules = text::entries(rules).map(|(number, line)| {
            if line.contains(['[', '\\']) {
                return Err(io::Error::other(format!(
                    ".dockerignore:{number}: write the pattern with only *, ** and ?"
                )));
            }
            let (exception, rule) = line
                .strip_prefix('!')
                .map_or((false, line), |rule| (true, rule.trim()));
            Ok((
                exception,
                rule.split('/')
                    .filter(|step| !["", "."].contains(step))
                    .map(String::from)
                    .collect(),
            ))
        });
        rules.collect::<io::Result<_>>().map(Self)
    }

    pub fn keep(&mut self, file: &str) {
        if self.covers(Path::new(file)) {
            self.0.push((true, vec![file.to_owned()]));
        }
    }

    fn has_exceptions(&self) -> bool {
        self.0.iter().any(|(exception, _)| *exception)
    }

    /// The last rule that matches the path, or a folder above it, decides.
    fn covers(&self, path: &Path) -> bool {
        fn starts(rule: &[String], steps: &[&str]) -> bool {
            match rule.split_first() {
                None => true,
                Some((first, rest)) if first == "**" => {
                    (0..steps.len()).any(|skipped| starts(rest, &steps[skipped..]))
                }
                Some((first, rest)) => steps.split_first().is_some_and(|(step, below)| {
                    pattern::matches(first, step) && starts(rest, below)
                }),
            }
        }
        let path = path.to_string_lossy();
        let steps: Vec<&str> = path.split('/').collect();
        self.0
            .iter()
            .rev()
            .find(|(_, rule)| !rule.is_empty() && starts(rule, &steps))
            .is_some_and(|(exception, _)| !exception)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_files_and_the_state_stay_out() {
        let root = tempfile::tempdir().unwrap();
        for file in [
            "state/host_key",
            "keys/a",
            "keys/public",
            "src/deep/x.env",
            "src/main",
            "x.log",
            "src/x.log",
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let ignored = Ignored::parse("# notes\n/keys/\n!keys/public\n**/*.env\n*.log\n").unwrap();
        let entries = read(root.path(), &root.path().join("state"), &ignored).unwrap();
        let files: Vec<_> = entries
            .iter()
            .filter(|entry| entry.content != Content::Folder)
            .map(|entry| entry.path.to_str().unwrap())
            .collect();
        assert_eq!(files, ["keys/public", "src/main", "src/x.log"]);
        assert!(Ignored::parse("[a-z].key").is_err());
    }
}
