//! Writes a tree as a tar.

use std::io::{self, Read, Write};

use arq_files::{Entry, Kind, Stat};
use tar::{EntryType, Header};

use super::pax::{self, BLOCK};
use crate::files::sink::Sink;

/// The most that a header's own fields hold.
const MAX_NAME: usize = 100;
const MAX_NUMBER: u64 = 0o777_7777_7777;

pub struct TarWriter<W> {
    output: W,
    /// The files with several names. A reader may give such a file the mode and time of any of its links.
    first_names: std::collections::HashMap<Vec<u8>, Stat>,
}

impl<W: Write> TarWriter<W> {
    /// `profile` is that of the sandbox whose files follow.
    pub fn new(output: W, profile: &str) -> io::Result<Self> {
        let mut writer = Self {
            output,
            first_names: Default::default(),
        };
        let mut records = Vec::new();
        pax::add(
            &mut records,
            b"comment",
            format!("{}{profile}", pax::EXPORT_COMMENT).as_bytes(),
        );
        writer.records(EntryType::XGlobalHeader, &records)?;
        Ok(writer)
    }

    /// A tar without this end is refused as cut short.
    pub fn finish(mut self) -> io::Result<()> {
        self.output.write_all(&[0; 2 * BLOCK])?;
        self.output.flush()
    }

    fn records(&mut self, kind: EntryType, records: &[u8]) -> io::Result<()> {
        let mut header = header(kind, b"PaxHeader", b"", records.len() as u64);
        header.set_cksum();
        self.output.write_all(header.as_bytes())?;
        self.output.write_all(records)?;
        self.pad(records.len() as u64)
    }

    fn pad(&mut self, length: u64) -> io::Result<()> {
        self.output.write_all(&[0; BLOCK][..pax::padding(length)])
    }

    fn member(&mut self, member: Member<'_>, mut records: Vec<u8>) -> io::Result<()> {
        let Member {
            kind,
            name,
            target,
            size,
            stat,
        } = member;
        for (key, value) in [(&b"path"[..], name), (b"linkpath", target)] {
            if value.len() > MAX_NAME {
                pax::add(&mut records, key, value);
            }
        }
        if size > MAX_NUMBER {
            pax::add(&mut records, b"size", size.to_string().as_bytes());
        }
        pax::add(
            &mut records,
            b"mtime",
            pax::time_text(stat.mtime).as_bytes(),
        );
        self.records(EntryType::XHeader, &records)?;
        let mut header = header(kind, name, target, size);
        header.set_mode(stat.mode);
        header.set_mtime((stat.mtime.seconds.max(0) as u64).min(MAX_NUMBER));
        if let Some(owner) = stat.owner {
            header.set_uid(owner.uid.into());
            header.set_gid(owner.gid.into());
        }
        header.set_cksum();
        self.output.write_all(header.as_bytes())
    }
}

struct Member<'a> {
    kind: EntryType,
    name: &'a [u8],
    target: &'a [u8],
    /// The bytes that follow its header.
    size: u64,
    stat: &'a Stat,
}

fn header(kind: EntryType, name: &[u8], target: &[u8], size: u64) -> Header {
    let mut header = Header::new_ustar();
    let fields = header.as_old_mut();
    for (field, text) in [(&mut fields.name, name), (&mut fields.linkname, target)] {
        field
            .iter_mut()
            .zip(text)
            .for_each(|(to, byte)| *to = *byte);
    }
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// The lines that come before a sparse file's data. An empty extent marks a hole at its end.
fn sparse_map(entry: &Entry) -> Vec<u8> {
    let mut map = format!("{}\n", entry.extents.len() + 1);
    for extent in &entry.extents {
        map += &format!("{}\n{}\n", extent.offset, extent.length);
    }
    let mut map = format!("{map}{}\n0\n", entry.stat.size).into_bytes();
    map.resize(map.len().next_multiple_of(BLOCK), 0);
    map
}

impl<W: Write> Sink for TarWriter<W> {
    fn put(&mut self, path: &[u8], entry: Entry, data: &mut dyn Read) -> io::Result<()> {
        let (mut records, mut name, mut map) = (Vec::new(), path.to_vec(), Vec::new());
        for xattr in &entry.xattrs {
            let escaped = xattr.name.iter().flat_map(|byte| match byte {
                b'%' => b"%25",
                b'=' => b"%3D",
                _ => std::slice::from_ref(byte),
            });
            let key = Vec::from_iter(pax::XATTR.iter().chain(escaped).copied());
            pax::add(&mut records, &key, &xattr.value);
        }
        if entry.has_holes() {
            pax::add(&mut records, b"GNU.sparse.major", b"1");
            pax::add(&mut records, b"GNU.sparse.minor", b"0");
            pax::add(&mut records, b"GNU.sparse.name", path);
            pax::add(
                &mut records,
                b"GNU.sparse.realsize",
                entry.stat.size.to_string().as_bytes(),
            );
            name = [arq_files::path::root(path), b"/GNUSparseFile.0"].concat();
            map = sparse_map(&entry);
        }
        let (kind, target) = match &entry.stat.kind {
            Kind::Folder => {
                name.push(b'/');
                (EntryType::Directory, &[][..])
            }
            Kind::File => (EntryType::Regular, &[][..]),
            Kind::Symlink(target) => (EntryType::Symlink, &target[..]),
            Kind::Fifo => (EntryType::Fifo, &[][..]),
        };
        let length = entry.data_length();
        let member = Member {
            kind,
            name: &name,
            target,
            size: map.len() as u64 + length,
            stat: &entry.stat,
        };
        self.member(member, records)?;
        self.output.write_all(&map)?;
        if io::copy(&mut data.take(length), &mut self.output)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if entry.stat.link_group().is_some() {
            self.first_names.insert(path.to_vec(), entry.stat);
        }
        self.pad(length)
    }

    fn link(&mut self, path: &[u8], to: &[u8]) -> io::Result<()> {
        let stat = self
            .first_names
            .get(to)
            .ok_or(io::ErrorKind::InvalidInput)?
            .clone();
        let member = Member {
            kind: EntryType::Link,
            name: path,
            target: to,
            size: 0,
            stat: &stat,
        };
        self.member(member, Vec::new())
    }
}
