//! Removes the oldest of the record, by age and by total size.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Audit;

const INTERVAL: Duration = Duration::from_secs(60);

/// In order of name.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

pub fn prune(paths: Vec<PathBuf>, limit: u64, keep: Duration) {
    let metadata = |path: PathBuf| {
        fs::metadata(&path)
            .and_then(|metadata| Ok((metadata.modified()?, path, metadata.len())))
            .ok()
    };
    let mut files: Vec<_> = paths.into_iter().filter_map(metadata).collect();
    files.sort();
    let mut total = 0;
    for (modified, path, length) in files.into_iter().rev() {
        total += length;
        if total > limit || modified.elapsed().is_ok_and(|age| age > keep) {
            let _ = fs::remove_file(path);
        }
    }
}

impl Audit {
    pub async fn keep_pruning(self: Arc<Self>) {
        loop {
            let this = self.clone();
            let _ = tokio::task::spawn_blocking(move || this.prune()).await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    fn prune(&self) {
        let settings = self.config.get().audit.clone();
        self.journal.lock().prune(&settings);
        let dirs: Vec<PathBuf> = children(&self.recordings)
            .iter()
            .flat_map(|owner| children(owner))
            .collect();
        let filled: Vec<(Vec<PathBuf>, &PathBuf)> = dirs
            .iter()
            .map(|dir| (children(dir), dir))
            .filter(|(files, _)| !files.is_empty())
            .collect();
        self.open.lock().retain(|path| path.strong_count() > 0);
        let open: HashSet<Arc<PathBuf>> =
            self.open.lock().iter().filter_map(Weak::upgrade).collect();
        prune(
            filled
                .iter()
                .flat_map(|(files, _)| files.clone())
                .filter(|path| !open.contains(path))
                .collect(),
            settings.recordings_size.0,
            settings.keep.0,
        );
        for (_, dir) in filled {
            // Only an empty one goes.
            let _ = fs::remove_dir(dir);
        }
    }
}
