//! Copies a folder that may be changing, exactly.

use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::reader::Reader;
use crate::scope::{Graft, Scope};
use crate::walk::{about, walk};
use crate::writer::Writer;

#[derive(Clone, Copy)]
pub struct CopyOptions {
    /// Whether what cannot be read is passed over, and is no error.
    pub skips_unreadable: bool,
    /// Whether the folder itself gets the original's mode, owner and time, as all in it does.
    pub with_top: bool,
}

/// Copies all that is in `from` into the folder `to`. What goes meanwhile is passed over.
pub fn copy(from: &Path, to: &Path, options: CopyOptions) -> io::Result<()> {
    let name = from.file_name().map_or(&b"root"[..], OsStrExt::as_bytes);
    let [from, to] = [from, to].map(|it| Scope::of([Graft::new(name, it.as_os_str().as_bytes())]));
    let (mut reader, mut writer) = (Reader::new(&from), Writer::new(&to, false));
    let mut first_names: HashMap<_, Vec<u8>> = HashMap::new();
    let mut copy_one = |at: &[u8]| {
        let Some((entry, mut data)) = reader.open(at)? else {
            return Ok(());
        };
        if let Some(group) = entry.stat.link_group() {
            let first = first_names.entry(group).or_insert_with(|| at.to_vec());
            if first != at {
                return writer.link(at, first);
            }
        }
        writer.put(at, entry, &mut data)?;
        data.finish().map(drop)
    };
    walk(&from, &mut |at, depth, stat| {
        let copied = match stat {
            Some(_) if depth == 0 && !options.with_top => Ok(()),
            Some(_) => copy_one(at),
            None => Err(io::ErrorKind::PermissionDenied.into()),
        };
        match copied {
            Err(it) if options.skips_unreadable && it.kind() == io::ErrorKind::PermissionDenied => {
                Ok(())
            }
            copied => copied.map_err(|error| about(at, error)),
        }
    })?;
    writer.finish()
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn holes_and_hard_links_take_no_more_room() {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        let sparse = File::create(from.path().join("a")).unwrap();
        sparse.write_all_at(b"first", 0).unwrap();
        sparse.write_all_at(b"second", 8 << 20).unwrap();
        sparse.set_len(16 << 20).unwrap();
        fs::hard_link(from.path().join("a"), from.path().join("b")).unwrap();
        let options = CopyOptions {
            skips_unreadable: false,
            with_top: false,
        };
        copy(from.path(), to.path(), options).unwrap();
        let copy = to.path().join("b");
        assert!(fs::read(&copy).unwrap() == fs::read(from.path().join("a")).unwrap());
        let metadata = fs::metadata(copy).unwrap();
        assert!(
            metadata.nlink() == 2 && metadata.blocks() < 1024,
            "{metadata:?}"
        );
    }
}
