//! Reads a tar of a home's files into memory, within limits. Nothing is unpacked on the gateway.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use tar::EntryType;

use crate::config::Size;
use crate::engine::{Content, FileEntry};
use crate::files::decompressed;
use crate::model::error::Error;

/// For the files, and for the tar as it is sent.
pub const MAX_HOME: Size = Size(32 << 20);
const MAX_ENTRIES: usize = 10_000;
const MAX_PATH: usize = 1024;
/// For the tar once it is decompressed, with its headers.
const MAX_STREAM: u64 = 2 * MAX_HOME.0;

/// Files, links and folders by path. Each has all the folders above it.
pub type Tree = BTreeMap<PathBuf, FileEntry>;

fn too_large() -> Error {
    Error::limit(format!(
        "the files take more than {MAX_HOME}, or are more than {MAX_ENTRIES}"
    ))
}

fn unreadable(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "that is not a whole tar archive ({:.100})",
        why.to_string()
    ))
}

/// Takes a while, so it belongs on a blocking thread.
pub fn read(bytes: &[u8]) -> Result<Tree, Error> {
    let mut tar = Vec::new();
    decompressed(bytes)
        .map_err(unreadable)?
        .take(MAX_STREAM + 1)
        .read_to_end(&mut tar)
        .map_err(unreadable)?;
    if tar.len() as u64 > MAX_STREAM {
        return Err(too_large());
    }
    let mut archive = tar::Archive::new(&tar[..]);
    let (mut tree, mut total) = (Tree::new(), 0);
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        if entry.header().entry_type() == EntryType::XGlobalHeader {
            continue;
        }
        let path = inside(&entry.path().map_err(unreadable)?)?;
        if path.as_os_str().is_empty() || is_finders(&path) {
            continue;
        }
        let content = content_of(&mut entry, &path, &tree)?;
        let owners = match &content {
            Content::File(data) => {
                total += data.len() as u64;
                0o600
            }
            _ => 0o700,
        };
        let mode = entry.header().mode().map_err(unreadable)? & 0o777 | owners;
        add(
            &mut tree,
            FileEntry {
                path,
                mode,
                content,
            },
        )?;
        if total > MAX_HOME.0 || tree.len() > MAX_ENTRIES {
            return Err(too_large());
        }
    }
    // The reader stops after the first of the two empty blocks that end an archive.
    match archive.into_inner().len() {
        0 => Err(unreadable("it is cut short")),
        _ => Ok(tree),
    }
}

fn content_of(
    entry: &mut tar::Entry<'_, &[u8]>,
    path: &Path,
    tree: &Tree,
) -> Result<Content, Error> {
    let shown = path.display();
    let target = entry
        .link_name()
        .map_err(unreadable)?
        .unwrap_or_default()
        .into_owned();
    match entry.header().entry_type() {
        EntryType::Directory => Ok(Content::Folder),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            if entry.size() > MAX_HOME.0 {
                return Err(too_large());
            }
            let mut data = Vec::new();
            io::copy(entry, &mut data).map_err(unreadable)?;
            Ok(Content::File(data.into()))
        }
        EntryType::Link => match tree.get(&inside(&target)?).map(|it| &it.content) {
            Some(file @ Content::File(_)) => Ok(file.clone()),
            _ => Err(Error::invalid(format!(
                "{shown} is a hard link to no file of the archive"
            ))),
        },
        EntryType::Symlink if stays_inside(path, &target) => Ok(Content::Link(target)),
        EntryType::Symlink => Err(Error::invalid(format!(
            "{shown} is a link that leads out of the home"
        ))
        .with_hint("with `tar -h`, it is packed as the file that it leads to")),
        _ => Err(Error::invalid(format!(
            "{shown} is a device or a pipe, and not a file"
        ))),
    }
}

/// `path` without its `.` steps, if it lies within the home.
fn inside(path: &Path) -> Result<PathBuf, Error> {
    let steps = path.components().filter(|it| *it != Component::CurDir);
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() > MAX_PATH
        || bytes.contains(&0)
        || !steps.clone().all(|it| matches!(it, Component::Normal(_)))
    {
        let shown = path.display().to_string();
        return Err(Error::invalid(format!(
            "the path {shown:.200} leads out of the home, or is too long"
        )));
    }
    Ok(steps.collect())
}

/// A `..` after a name could go back through another link, so those may only come first.
fn stays_inside(link: &Path, target: &Path) -> bool {
    let ups = target
        .components()
        .take_while(|it| *it == Component::ParentDir)
        .count();
    let rest = PathBuf::from_iter(target.components().skip(ups));
    ups < link.components().count() && inside(&rest).is_ok() && !target.as_os_str().is_empty()
}

/// What a Mac adds for its Finder.
fn is_finders(path: &Path) -> bool {
    let mut steps = path.iter().map(OsStrExt::as_bytes);
    steps.any(|it| it.starts_with(b"._") || it == b".DS_Store" || it == b"__MACOSX")
}

/// Adds `entry` with the folders above it. Nothing may lie beneath a link or a file.
pub fn add(tree: &mut Tree, entry: FileEntry) -> Result<(), Error> {
    let clash = |path: &Path| {
        Error::invalid(format!(
            "{} is both a folder and a file or link",
            path.display()
        ))
    };
    for path in entry
        .path
        .ancestors()
        .skip(1)
        .filter(|it| !it.as_os_str().is_empty())
    {
        let folder = || FileEntry {
            path: path.into(),
            mode: 0o755,
            content: Content::Folder,
        };
        if tree.entry(path.into()).or_insert_with(folder).content != Content::Folder {
            return Err(clash(path));
        }
    }
    let (path, is_folder) = (entry.path.clone(), entry.content == Content::Folder);
    match tree.insert(path.clone(), entry) {
        Some(earlier) if earlier.content == Content::Folder && !is_folder => Err(clash(&path)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// Each entry is a type, a path, and its content or target. No path is checked.
    fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, path, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(*kind);
            header.set_mode(0o4444);
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            let data = if kind.is_file() { *text } else { "" };
            header
                .set_link_name_literal(if kind.is_file() { "" } else { *text })
                .unwrap();
            header.set_size(data.len() as u64);
            header.set_cksum();
            builder.append(&header, data.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_macs_tar_gives_the_same_files_as_a_clean_one() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let clean = read(&tar(&[
            (Regular, "a/b", "x"),
            (Regular, "c", "x"),
            (Symlink, "a/l", "../c"),
        ]))
        .unwrap();
        let macs = tar(&[
            (Directory, "./", ""),
            (Regular, "./a/._b", "fork"),
            (Regular, "./a/b", "x"),
            (Regular, "./.DS_Store", ""),
            (Link, "./c", "./a/b"),
            (Symlink, "./a/l", "../c"),
        ]);
        // Its tar pads a compressed stream to a whole block.
        assert_eq!(read(&[gzip(&macs), vec![0; 9000]].concat()).unwrap(), clean);
        assert_eq!(clean[Path::new("c")].mode, 0o644);
    }

    #[test]
    fn what_escapes_or_swells_or_is_cut_short_is_refused() {
        use EntryType::{Char, Fifo, Link, Regular, Symlink};
        let large = "x".repeat(20 << 20);
        for (bytes, expected) in [
            (tar(&[(Regular, "a/../../b", "")]), "leads out"),
            (tar(&[(Regular, "/etc/passwd", "")]), "leads out"),
            (tar(&[(Symlink, "a", "/etc")]), "leads out"),
            (tar(&[(Symlink, "a/b", "../..")]), "leads out"),
            (
                tar(&[(Symlink, "a", "."), (Symlink, "b", "a/..")]),
                "leads out",
            ),
            (
                tar(&[(Symlink, "a", "b"), (Regular, "a/c", "")]),
                "both a folder",
            ),
            (
                tar(&[(Regular, "a/c", ""), (Symlink, "a", "b")]),
                "both a folder",
            ),
            (tar(&[(Link, "a", "b")]), "hard link"),
            (tar(&[(Char, "a", "")]), "device"),
            (tar(&[(Fifo, "a", "")]), "device"),
            (
                tar(&[(Regular, "a", &large), (Link, "b", "a")]),
                "more than 32",
            ),
            (gzip(&vec![0; 65 << 20]), "more than 32"),
            (tar(&[(Regular, "a", "x")])[..1024].to_vec(), "cut short"),
            (
                tar(&[(Regular, "a", "xyz")])[..513].to_vec(),
                "not a whole tar",
            ),
            (b"[user]\n".to_vec(), "not a whole tar"),
        ] {
            let error = read(&bytes).unwrap_err().to_string();
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }
}
