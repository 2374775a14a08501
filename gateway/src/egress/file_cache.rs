//! Files that every request consults and whose changes apply at once, at the cost of one `stat`.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::model::text;

/// File systems round their times, so a file that is younger than this may change again unseen.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);

/// A file's bytes, or why it cannot be read.
pub type Content = Result<Vec<u8>, String>;

pub fn read(path: &Path) -> Content {
    text::read_bytes(path).map_err(|error| error.to_string())
}

/// What was parsed from each file. It stays the same `Arc` for as long as the content is the same.
pub struct FileCache<T> {
    parse: fn(&Path, &Content) -> T,
    entries: Mutex<HashMap<PathBuf, Arc<Entry<T>>>>,
}

struct Entry<T> {
    /// `None` if the file must be read again to tell whether it has changed.
    stamp: Option<Stamp>,
    content: Content,
    parsed: Arc<T>,
}

/// Metadata that differs after any change to a file.
#[derive(PartialEq)]
struct Stamp {
    device: u64,
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = std::fs::metadata(path).ok()?;
        let age = metadata.modified().ok()?.elapsed().ok()?;
        (age > TIME_RESOLUTION).then(|| Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            length: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

impl<T> FileCache<T> {
    pub fn new(parse: fn(&Path, &Content) -> T) -> Self {
        Self {
            parse,
            entries: Mutex::default(),
        }
    }

    /// The file as it is now. Blocks on the disk.
    pub fn load(&self, path: &Path) -> Arc<T> {
        let stamp = Stamp::of(path);
        let known = self.entries.lock().get(path).cloned();
        if let Some(known) = &known
            && stamp.is_some()
            && known.stamp == stamp
        {
            return known.parsed.clone();
        }
        let content = read(path);
        let parsed = match known.filter(|known| known.content == content) {
            Some(known) => known.parsed.clone(),
            None => Arc::new((self.parse)(path, &content)),
        };
        let entry = Entry {
            stamp: stamp.filter(|_| content.is_ok()),
            content,
            parsed: parsed.clone(),
        };
        self.entries.lock().insert(path.to_owned(), entry.into());
        parsed
    }

    /// The file as it was when it was last loaded.
    pub fn last(&self, path: &Path) -> Option<Arc<T>> {
        Some(self.entries.lock().get(path)?.parsed.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn every_change_is_seen_and_only_a_change_is_parsed() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let cache = FileCache::new(|_, content| content.clone().ok());
        assert_eq!(*cache.load(&path), None);
        for text in ["one", "two", "six"] {
            fs::write(&path, text).unwrap();
            assert_eq!(*cache.load(&path), Some(text.into()));
        }
        let young = cache.load(&path);
        File::open(&path)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
        assert!(Arc::ptr_eq(&young, &cache.load(&path)));
        assert!(Arc::ptr_eq(&young, &cache.load(&path)));
        fs::write(&path, "ten").unwrap();
        assert_eq!(*cache.load(&path), Some("ten".into()));
        fs::remove_file(&path).unwrap();
        assert_eq!(*cache.load(&path), None);
    }
}
