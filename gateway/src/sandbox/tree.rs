//! Reads a folder of the operator's into memory: a skeleton, or a build's context.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

use crate::config::Size;
use crate::engine::{Content, FileEntry};
use crate::model::{digest, text};

const MAX_BYTES: Size = Size(256 << 20);
const MAX_ENTRIES: usize = 100_000;

/// Lists `root` in order of path, with the contents. Symbolic links are not followed, and
/// `state_dir`, which holds the gateway's secrets, is never read. Blocks on the disk.
pub fn read(root: &Path, state_dir: &Path, ignored: &Ignored) -> io::Result<Vec<FileEntry>> {
    let mut entries = Vec::new();
    for (path, metadata) in list(root, state_dir, ignored)? {
        let content = match metadata.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_symlink() => Content::Link(fs::read_link(root.join(&path))?),
            kind if kind.is_file() => Content::File(fs::read(root.join(&path))?.into()),
            _ => continue,
        };
        entries.push(FileEntry {
            path,
            mode: metadata.permissions().mode() & 0o777,
            content,
        });
    }
    Ok(entries)
}

/// A hash that changes whenever what [`read`] gives does, and opens no file. Blocks on the disk.
pub fn fingerprint(root: &Path, state_dir: &Path, ignored: &Ignored) -> io::Result<String> {
    let describe = |(path, it): (PathBuf, Metadata)| {
        let changed = (it.ctime(), it.ctime_nsec(), it.mtime(), it.mtime_nsec());
        format!("{:?}", (path, it.ino(), it.mode(), it.len(), changed))
    };
    let listed = list(root, state_dir, ignored)?;
    Ok(digest::short(listed.into_iter().map(describe)))
}

/// The relative path and the metadata of all that is to be read.
fn list(root: &Path, state_dir: &Path, ignored: &Ignored) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let root = root.canonicalize()?;
    let state_dir = state_dir.canonicalize()?;
    if !root.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    let relative = |path: &Path| path.strip_prefix(&root).unwrap_or(path).to_owned();
    // An exception may bring back something beneath an ignored folder.
    let is_worth_a_look = |path: &Path| {
        !path.starts_with(&state_dir)
            && (ignored.has_exceptions() || !ignored.covers(&relative(path)))
    };
    let walk = WalkDir::new(&root).min_depth(1).sort_by_file_name();
    let mut entries = Vec::new();
    let mut bytes = 0;
    for found in walk
        .into_iter()
        .filter_entry(|it| is_worth_a_look(it.path()))
    {
        let found = found?;
        let path = relative(found.path());
        if ignored.covers(&path) {
            continue;
        }
        let metadata = fs::symlink_metadata(found.path())?;
        bytes += metadata.len();
        if bytes > MAX_BYTES.0 || entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "it holds more than {MAX_BYTES} or {MAX_ENTRIES} files"
            )));
        }
        entries.push((path, metadata));
    }
    Ok(entries)
}

/// The rules of a `.dockerignore` file.
#[derive(Default)]
pub struct Ignored(Vec<Rule>);

struct Rule {
    glob: GlobMatcher,
    /// It starts with `!`, and brings back what an earlier rule left out.
    is_exception: bool,
}

impl Rule {
    fn parse(line: &str) -> Result<Self, globset::Error> {
        let exception = line.strip_prefix('!').map(str::trim);
        let steps: Vec<&str> = exception
            .unwrap_or(line)
            .split('/')
            .filter(|step| !["", "."].contains(step))
            .collect();
        // To Docker, braces are ordinary characters.
        let pattern = steps.join("/").replace('{', r"\{").replace('}', r"\}");
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?;
        Ok(Self {
            glob: glob.compile_matcher(),
            is_exception: exception.is_some(),
        })
    }
}

impl Ignored {
    /// Fails on a pattern that is not understood, which could otherwise let a secret into an image.
    pub fn parse(rules: &str) -> io::Result<Self> {
        let rules = text::entries(rules).map(|(number, line)| {
            Rule::parse(line)
                .map_err(|why| io::Error::other(format!(".dockerignore:{number}: {}", why.kind())))
        });
        rules.collect::<io::Result<_>>().map(Self)
    }

    /// Makes an exception for `file`, if a rule leaves it out.
    pub fn keep(&mut self, file: &str) -> io::Result<()> {
        if self.covers(Path::new(file)) {
            let glob = globset::Glob::new(&globset::escape(file)).map_err(io::Error::other)?;
            self.0.push(Rule {
                glob: glob.compile_matcher(),
                is_exception: true,
            });
        }
        Ok(())
    }

    fn has_exceptions(&self) -> bool {
        self.0.iter().any(|rule| rule.is_exception)
    }

    /// The last rule that matches the path, or a folder above it, decides.
    fn covers(&self, path: &Path) -> bool {
        let matches = |rule: &&Rule| {
            let mut ancestors = path.ancestors().filter(|it| !it.as_os_str().is_empty());
            ancestors.any(|it| rule.glob.is_match(it))
        };
        let decisive = self.0.iter().rfind(matches);
        decisive.is_some_and(|rule| !rule.is_exception)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignored_files_and_the_state_stay_out() {
        let root = tempfile::tempdir().unwrap();
        let files = "state/host_key keys/a keys/public src/deep/x.env src/main x.log src/x.log \
                     a.key 1.key {a,b}";
        for file in files.split(' ') {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
        let rules = "# notes\n/keys/\n!keys/public\n**/*.env\n*.log\n[a-z].key\n{a,b}\n/\n";
        let ignored = Ignored::parse(rules).unwrap();
        let entries = read(root.path(), &root.path().join("state"), &ignored).unwrap();
        let files: Vec<_> = entries
            .iter()
            .filter(|entry| entry.content != Content::Folder)
            .map(|entry| entry.path.to_str().unwrap())
            .collect();
        assert_eq!(files, ["1.key", "keys/public", "src/main", "src/x.log"]);
        assert!(Ignored::parse("[a-z.key").is_err());
    }
}
