//! Packs files as the tar archive that an engine or a guest takes.

use std::io;
use std::path::Path;

use bytes::Bytes;
use tar::{EntryType, Header};

use super::{Content, FileEntry};
use crate::model::error::Error;

/// A tar archive that is being written, in memory.
pub struct Archive(tar::Builder<Vec<u8>>);

fn cannot_pack(error: io::Error) -> Error {
    Error::invalid(format!("cannot pack files for the engine: {error}")).with_source(error)
}

impl Archive {
    pub fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    /// Adds `entry` beneath the folder `dir`, with this owner.
    pub fn add(
        &mut self,
        dir: &str,
        entry: &FileEntry,
        (uid, gid): (u32, u32),
    ) -> Result<(), Error> {
        let path = Path::new(dir.trim_start_matches('/')).join(&entry.path);
        let mut header = Header::new_gnu();
        header.set_mode(entry.mode);
        header.set_uid(uid.into());
        header.set_gid(gid.into());
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        header.set_size(0);
        let added = match &entry.content {
            Content::Folder => {
                header.set_entry_type(EntryType::Directory);
                self.0.append_data(&mut header, path, io::empty())
            }
            Content::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                self.0.append_link(&mut header, path, target)
            }
            Content::File(data) => {
                header.set_size(data.len() as u64);
                self.0.append_data(&mut header, path, &data[..])
            }
        };
        added.map_err(cannot_pack)
    }

    /// Gives the entry that is added next this time, to the nanosecond.
    pub fn date_next(&mut self, time: jiff::Timestamp) -> Result<(), Error> {
        let nanos = time.as_nanosecond();
        let sign = if nanos < 0 { "-" } else { "" };
        let text = format!(
            "{sign}{}.{:09}",
            nanos.abs() / 1_000_000_000,
            nanos.abs() % 1_000_000_000
        );
        self.0
            .append_pax_extensions([("mtime", text.as_bytes())])
            .map_err(cannot_pack)
    }

    pub fn finish(self) -> Result<Bytes, Error> {
        self.0.into_inner().map(Bytes::from).map_err(cannot_pack)
    }
}
