//! Splits an archive of a container's root into one for each of its mounts.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tar::Builder;

/// Returns each folder to unpack in, with its archive. What lies in none of the `mounts` goes to `/`.
pub fn split_by_mount(archive: &[u8], mounts: &[String]) -> io::Result<Vec<(String, Bytes)>> {
    let mut parts: BTreeMap<&str, Builder<Vec<u8>>> = BTreeMap::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = Path::new("/").join(entry.path()?);
        let above = mounts.iter().filter(|mount| path.starts_with(mount));
        let folder = above.max_by_key(|it| it.len()).map_or("/", String::as_str);
        let inner = match path.strip_prefix(folder).map_err(io::Error::other)? {
            inner if inner == "" => PathBuf::from("."),
            inner => inner.to_owned(),
        };
        let part = (parts.entry(folder)).or_insert_with(|| Builder::new(Vec::new()));
        if let Some(extensions) = entry.pax_extensions()? {
            let pairs = extensions.flatten();
            part.append_pax_extensions(
                pairs.flat_map(|it| Some((it.key().ok()?, it.value_bytes()))),
            )?;
        }
        let mut header = entry.header().clone();
        match entry.link_name()?.map(|it| it.into_owned()) {
            Some(target) => part.append_link(&mut header, inner, target)?,
            None => part.append_data(&mut header, inner, entry)?,
        }
    }
    let parts = parts.into_iter();
    (parts.map(|(folder, part)| Ok((folder.into(), part.into_inner()?.into())))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::archive::Archive;
    use crate::engine::{Content, FileEntry};

    #[test]
    fn an_entry_goes_to_the_nearest_mount_with_its_owner() {
        let mut archive = Archive::new();
        for path in ["home", "home/cache/a", "homely", "home/b"] {
            let entry = FileEntry {
                path: path.into(),
                mode: 0o700,
                content: Content::Folder,
            };
            archive.add("", &entry, (7, 7)).unwrap();
        }
        let mounts = ["/home/cache".into(), "/home".into(), "/unused".into()];
        let mut found = Vec::new();
        for (folder, part) in split_by_mount(&archive.finish().unwrap(), &mounts).unwrap() {
            for entry in tar::Archive::new(&part[..]).entries().unwrap().flatten() {
                assert_eq!(entry.header().uid().unwrap(), 7);
                found.push(format!("{folder} {}", entry.path().unwrap().display()));
            }
        }
        assert_eq!(found, ["/ homely", "/home .", "/home b", "/home/cache a"]);
    }
}
