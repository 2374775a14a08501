//! Reads a profile's `dockerfile` and its folder, and names the image that they make.
//!
//! Every function here blocks on the disk.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::tree::{self, Ignored};
use crate::engine::{Content, FileEntry};
use crate::model::names::ImageName;
use crate::model::{digest, text};
use crate::store::state_dir;

/// A Dockerfile and the files around it.
pub struct BuildContext {
    /// Made from a hash of all the rest, so an image is built again only when something changed.
    pub tag: ImageName,
    pub dockerfile: String,
    pub files: Vec<FileEntry>,
}

/// Reads build contexts, and remembers their tags.
pub struct BuildContexts {
    state_dir: PathBuf,
    /// By Dockerfile: the folder's [`tree::fingerprint`] just before it was last read, and its tag.
    tags: Mutex<HashMap<PathBuf, (String, ImageName)>>,
}

impl BuildContexts {
    pub fn new(state_dir: PathBuf) -> Self {
        let tags = Mutex::default();
        Self { state_dir, tags }
    }

    /// The context's tag. The files are read again only if one of them has changed.
    pub fn tag(&self, dockerfile: &Path) -> io::Result<ImageName> {
        let dir = state_dir::dir_of(dockerfile);
        let current = tree::fingerprint(dir, &self.state_dir, &ignored_beside(dockerfile)?)?;
        let known = self.tags.lock().get(dockerfile).cloned();
        match known {
            Some((fingerprint, tag)) if fingerprint == current => Ok(tag),
            _ => Ok(self.read(dockerfile)?.tag),
        }
    }

    pub fn read(&self, dockerfile: &Path) -> io::Result<BuildContext> {
        // So that a missing Dockerfile is named as such, and not by the engine.
        text::read_bytes(dockerfile)?;
        let dir = state_dir::dir_of(dockerfile);
        let ignored = ignored_beside(dockerfile)?;
        let fingerprint = tree::fingerprint(dir, &self.state_dir, &ignored)?;
        let files = tree::read(dir, &self.state_dir, &ignored)?;
        let name = name_of(dockerfile);
        // The builder counts too: an image that the legacy one made of the same files may be wrong.
        let others = [name.clone(), "buildkit".into()];
        let hash = digest::short(files.iter().map(hash_of).chain(others));
        let tag: ImageName = format!("arq-built:{hash}")
            .parse()
            .map_err(io::Error::other)?;
        self.tags
            .lock()
            .insert(dockerfile.into(), (fingerprint, tag.clone()));
        Ok(BuildContext {
            tag,
            dockerfile: name,
            files,
        })
    }
}

fn name_of(dockerfile: &Path) -> String {
    dockerfile
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The rules of the `.dockerignore` in the Dockerfile's folder.
fn ignored_beside(dockerfile: &Path) -> io::Result<Ignored> {
    let mut ignored = match text::read(&state_dir::dir_of(dockerfile).join(".dockerignore")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ignored::default(),
        rules => Ignored::parse(&rules?)?,
    };
    ignored.keep(&name_of(dockerfile))?;
    Ok(ignored)
}

fn hash_of(file: &FileEntry) -> String {
    let (kind, data) = match &file.content {
        Content::Folder => ("folder", &[][..]),
        Content::File(data) => ("file", &data[..]),
        Content::Link(target) => ("link", target.as_os_str().as_encoded_bytes()),
    };
    digest::short([
        file.path.as_os_str().as_encoded_bytes(),
        &file.mode.to_be_bytes(),
        kind.as_bytes(),
        data,
    ])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_tag_is_remembered_until_a_file_changes() {
        let [dir, state] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let dockerfile = dir.path().join("Dockerfile");
        fs::write(&dockerfile, "FROM a").unwrap();
        let contexts = BuildContexts::new(state.path().into());
        let first = contexts.read(&dockerfile).unwrap().tag;
        assert_eq!(contexts.tag(&dockerfile).unwrap(), first);

        // A tag that no reading of the files could give.
        let planted: ImageName = "planted".parse().unwrap();
        contexts.tags.lock().get_mut(&dockerfile).unwrap().1 = planted.clone();
        assert_eq!(contexts.tag(&dockerfile).unwrap(), planted);

        fs::write(dir.path().join("new"), "").unwrap();
        let second = contexts.tag(&dockerfile).unwrap();
        assert!(second != planted && second != first);
        fs::write(&dockerfile, "FROM other").unwrap();
        assert_ne!(contexts.tag(&dockerfile).unwrap(), second);
    }
}
