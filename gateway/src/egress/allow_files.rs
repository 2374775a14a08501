//! The versions of each allow file: the latest for new requests, and a steadier one for open streams.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::allow_file::AllowFile;
use super::file_cache::FileCache;

pub struct AllowFiles {
    latest: FileCache<AllowFile>,
    /// The last version on which two polls agreed.
    settled: Mutex<HashMap<PathBuf, Arc<AllowFile>>>,
}

impl Default for AllowFiles {
    fn default() -> Self {
        Self {
            latest: FileCache::new(AllowFile::parse_and_warn),
            settled: Mutex::default(),
        }
    }
}

impl AllowFiles {
    /// The file as it is now. Blocks on the disk.
    pub fn load(&self, path: &Path) -> Arc<AllowFile> {
        self.latest.load(path)
    }

    /// Takes note that two polls agreed on `file`. False if it had settled already.
    pub fn settle(&self, path: &Path, file: &Arc<AllowFile>) -> bool {
        let before = self.settled.lock().insert(path.to_owned(), file.clone());
        !before.is_some_and(|before| Arc::ptr_eq(&before, file))
    }

    /// What open streams may rest on: a line counts from when it is first read, until a version
    /// without it has settled. So an editor that empties the file for a moment cuts nothing.
    pub fn standing(&self, path: &Path) -> Option<Arc<AllowFile>> {
        let latest = self.latest.last(path)?;
        let settled = self.settled.lock().get(path).cloned();
        match settled {
            Some(settled) if !Arc::ptr_eq(&settled, &latest) => Some(Arc::new(AllowFile {
                patterns: [&latest.patterns[..], &settled.patterns].concat(),
            })),
            _ => Some(latest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stands_from_when_it_is_read_until_its_removal_has_settled() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("allow");
        let files = AllowFiles::default();
        let write = |text: &str| {
            std::fs::write(&path, text).unwrap();
            files.load(&path)
        };
        let standing = || -> Vec<String> {
            let file = files.standing(&path).unwrap();
            file.patterns.iter().map(ToString::to_string).collect()
        };
        assert!(files.settle(&path, &write("old.example.com")));
        write("");
        assert_eq!(standing(), ["old.example.com"]);

        let new = write("new.example.com");
        assert_eq!(standing(), ["new.example.com", "old.example.com"]);
        assert!(files.settle(&path, &new));
        assert!(!files.settle(&path, &new));
        assert_eq!(standing(), ["new.example.com"]);
    }
}
