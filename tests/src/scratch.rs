//! A test's own folder on the host.

use std::fs;
use std::path::{Path, PathBuf};

use crate::run::{RUN, unique};

/// An empty folder, removed with the value.
pub struct Scratch(PathBuf);

impl Default for Scratch {
    fn default() -> Self {
        let path = RUN.dir.join(unique().to_string());
        fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Scratch {
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The absolute path of `name`, as text, which is what command lines and configs need.
    pub fn path(&self, name: &str) -> String {
        self.0.join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, making its folders, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    #[track_caller]
    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).expect(name);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
