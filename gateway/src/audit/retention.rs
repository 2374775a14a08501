//! Removes the oldest of the record, by age and by total size.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Audit;

const INTERVAL: Duration = Duration::from_secs(60);

/// In order of name.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

pub fn prune(paths: Vec<PathBuf>, most: u64, keep: Duration) {
    let about = |path: PathBuf| {
        fs::metadata(&path)
            .and_then(|about| Ok((about.modified()?, path, about.len())))
            .ok()
    };
    let mut files: Vec<_> = paths.into_iter().filter_map(about).collect();
    files.sort();
    let mut total = 0;
    for (modified, path, length) in files.into_iter().rev() {
        total += length;
        if total > most || modified.elapsed().is_ok_and(|age| age > keep) {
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
        let folders: Vec<PathBuf> = children(&self.recordings)
            .iter()
            .flat_map(|owner| children(owner))
            .collect();
        let filled: Vec<(Vec<PathBuf>, &PathBuf)> = folders
            .iter()
            .map(|folder| (children(folder), folder))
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
        for (_, folder) in filled {
            // Only an empty one goes.
            let _ = fs::remove_dir(folder);
        }
    }
}
