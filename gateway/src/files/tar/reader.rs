//! Reads a tree from anyone's tar. No member's path can lead out of `workspace/` and `home/`.

use std::fmt::Display;
use std::io::{self, Read};

use arq_files::{Entry, Extent, Kind, Stat, Time, Xattr, is_kept_xattr, path};
use percent_encoding::percent_decode;
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use super::pax::{self, BLOCK, Records};
use crate::engine::root;
use crate::files::sink::Sink;
use crate::model::error::Error;

/// For all the extended headers of one member.
const MAX_RECORDS: u64 = 512 << 10;
const MAX_EXTENTS: usize = 32 << 10;
/// How much may follow the end of the archive, as a tape's padding does.
const MAX_TRAILER: u64 = 16 << 20;

pub struct TarReader<R> {
    input: Whole<R>,
    /// The next member's header, with its records.
    next: Option<(Header, Records)>,
    /// The profile of the sandbox that it was exported from.
    pub profile: Option<String>,
}

/// A stream that must not end yet.
struct Whole<R>(R);

impl<R: Read> Read for Whole<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Ok(0) if !buffer.is_empty() => Err(broken("it is cut short")),
            read => read.map_err(broken),
        }
    }
}

fn broken(why: impl Display) -> io::Error {
    Error::invalid(format!(
        "that is not a whole tar archive ({:.100})",
        why.to_string()
    ))
    .into()
}

fn refused(name: &[u8], why: &str) -> io::Error {
    Error::invalid(format!("the member {} {why}", path::shown(name))).into()
}

/// Empty for `.`.
fn tree_path(name: &[u8]) -> Option<Vec<u8>> {
    let names = Vec::from_iter(path::names(name).filter(|it| !matches!(*it, b"" | b".")));
    let path = names.join(&b'/');
    (!name.starts_with(b"/") && (path.is_empty() || path::is_valid(&path))).then_some(path)
}

fn is_in_a_root(at: &[u8]) -> bool {
    [root::WORKSPACE, root::HOME]
        .iter()
        .any(|it| it.as_bytes() == path::root(at))
}

impl<R: Read> TarReader<R> {
    /// Reads up to the first member.
    pub fn new(input: R) -> io::Result<Self> {
        let mut reader = Self {
            input: Whole(input),
            next: None,
            profile: None,
        };
        reader.advance()?;
        if reader.next.is_none() {
            return Err(Error::invalid("the tar archive is empty").into());
        }
        Ok(reader)
    }

    pub fn send(mut self, sink: &mut dyn Sink) -> io::Result<()> {
        while let Some((header, records)) = self.next.take() {
            self.send_member(&header, &records, sink)?;
            self.advance()?;
        }
        // A compressed stream has its checksum last. A block that is not empty is a lost member's.
        let mut rest = Vec::new();
        self.input
            .0
            .take(MAX_TRAILER)
            .read_to_end(&mut rest)
            .map_err(broken)?;
        match rest.len() >= BLOCK && rest.iter().all(|&byte| byte == 0) {
            true => Ok(()),
            false => Err(broken("it does not end as one does")),
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        let (mut records, mut budget) = (Records::new(), MAX_RECORDS);
        loop {
            let mut header = Header::new_old();
            self.input.read_exact(header.as_mut_bytes())?;
            if header.as_bytes() == &[0; BLOCK] {
                return Ok(());
            }
            let mut summed = header.clone();
            summed.set_cksum();
            if header.cksum().ok() != summed.cksum().ok() {
                return Err(broken("a header's checksum is wrong"));
            }
            let kind = header.entry_type();
            let key: &[u8] = match kind {
                EntryType::XHeader | EntryType::XGlobalHeader => b"",
                EntryType::GNULongName => b"path",
                EntryType::GNULongLink => b"linkpath",
                _ => {
                    self.next = Some((header, records));
                    return Ok(());
                }
            };
            let size = header.entry_size().map_err(broken)?;
            budget = budget
                .checked_sub(size)
                .ok_or_else(|| broken("a header is too long"))?;
            let mut body = vec![0; size as usize];
            self.input.read_exact(&mut body)?;
            self.skip(pax::padding(size) as u64)?;
            if !key.is_empty() {
                body.pop_if(|last| *last == 0);
                records.push((key.to_vec(), body));
                continue;
            }
            let parsed = pax::parse(&body).ok_or_else(|| broken("a pax header is damaged"))?;
            if kind == EntryType::XHeader {
                records.extend(parsed);
            } else if let Some(comment) = value(&parsed, "comment") {
                let comment = String::from_utf8_lossy(comment);
                self.profile = comment.strip_prefix(pax::EXPORT_COMMENT).map(String::from);
            }
        }
    }

    fn skip(&mut self, length: u64) -> io::Result<()> {
        io::copy(&mut (&mut self.input).take(length), &mut io::sink()).map(drop)
    }

    fn send_member(
        &mut self,
        header: &Header,
        records: &Records,
        sink: &mut dyn Sink,
    ) -> io::Result<()> {
        let (own_name, own_target) = (header.path_bytes(), header.link_name_bytes());
        let name = value(records, "GNU.sparse.name")
            .or(value(records, "path"))
            .unwrap_or(&own_name);
        let target = value(records, "linkpath")
            .or(own_target.as_deref())
            .unwrap_or_default();
        let damaged = || refused(name, "is damaged");
        let outside = || {
            refused(
                name,
                "would land outside workspace/ and home/, which must be at the tar's top",
            )
        };
        let size = match value(records, "size") {
            Some(size) => pax::number(size).ok_or_else(damaged)?,
            None => header.entry_size().map_err(broken)?,
        };
        let at = tree_path(name).ok_or_else(outside)?;
        // The tar of a Mac puts a file of attributes beside each folder.
        if at.is_empty() || (at.starts_with(b"._") && !at.contains(&b'/')) {
            return self.skip(size.saturating_add(pax::padding(size) as u64));
        } else if !is_in_a_root(&at) {
            return Err(outside());
        }
        let kind = match header.entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular if name.ends_with(b"/") => Kind::Folder,
            _ if !at.contains(&b'/') => return Err(refused(name, "is not a folder")),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
            EntryType::Symlink => Kind::Symlink(target.to_vec()),
            EntryType::Fifo => Kind::Fifo,
            EntryType::Link => {
                let to = tree_path(target).filter(|it| is_in_a_root(it));
                let to = to.ok_or_else(|| {
                    refused(name, "is a hard link to outside workspace/ and home/")
                })?;
                return if sink.wants(&at) {
                    sink.link(&at, &to)
                } else {
                    Ok(())
                };
            }
            _ => {
                return Err(refused(
                    name,
                    "is a device, or of a kind that a sandbox cannot have",
                ));
            }
        };
        let mtime = match value(records, "mtime") {
            Some(time) => pax::time_of(time).ok_or_else(damaged)?,
            None => Time {
                seconds: header.mtime().map_err(broken)? as i64,
                nanos: 0,
            },
        };
        let mut size = if kind == Kind::File { size } else { 0 };
        let mode = header.mode().map_err(broken)? & 0o7777;
        let mut entry = Entry::plain(Stat::new(kind, mode, size, mtime));
        entry.xattrs = xattrs_in(records);
        if let Some(gnu) = header
            .as_gnu()
            .filter(|_| header.entry_type() == EntryType::GNUSparse)
        {
            entry.stat.size = gnu.real_size().map_err(broken)?;
            entry.extents = self.old_sparse_map(&gnu.sparse, gnu.is_extended())?;
        } else if records
            .iter()
            .any(|(key, _)| key.starts_with(b"GNU.sparse."))
        {
            let real_size = value(records, "GNU.sparse.realsize").and_then(pax::number);
            entry.stat.size =
                real_size.ok_or_else(|| refused(name, "is sparse in a format before 1.0"))?;
            let mut body = (&mut self.input).take(size);
            entry.extents = sparse_map(&mut body).ok_or_else(damaged)?;
            size = body.limit();
        }
        entry.extents.retain(|it| it.length > 0);
        if !entry.is_valid() || entry.data_length() != size {
            return Err(damaged());
        }
        let mut data = (&mut self.input).take(size);
        if sink.wants(&at) {
            sink.put(&at, entry, &mut data)?;
        }
        let unread = data.limit();
        self.skip(unread + pax::padding(size) as u64)
    }

    /// The map that `tar --sparse` writes in GNU's own format: in the header, and in blocks after it.
    fn old_sparse_map(
        &mut self,
        first: &[GnuSparseHeader],
        mut has_more: bool,
    ) -> io::Result<Vec<Extent>> {
        let extents_of = |all: &[GnuSparseHeader]| -> io::Result<Vec<Extent>> {
            let used = all.iter().filter(|it| !it.is_empty());
            used.map(|it| {
                Ok(Extent {
                    offset: it.offset()?,
                    length: it.length()?,
                })
            })
            .collect()
        };
        let mut extents = extents_of(first).map_err(broken)?;
        while has_more && extents.len() <= MAX_EXTENTS {
            let mut block = GnuExtSparseHeader::new();
            self.input.read_exact(block.as_mut_bytes())?;
            extents.extend(extents_of(block.sparse()).map_err(broken)?);
            has_more = block.is_extended();
        }
        match has_more {
            true => Err(broken("a file has too many holes")),
            false => Ok(extents),
        }
    }
}

/// The last record with this key.
fn value<'a>(records: &'a Records, key: &str) -> Option<&'a [u8]> {
    records
        .iter()
        .rfind(|it| it.0 == key.as_bytes())
        .map(|it| &it.1[..])
}

fn xattrs_in(records: &Records) -> Vec<Xattr> {
    let all = records.iter().filter_map(|(key, value)| {
        let name: Vec<u8> = percent_decode(key.strip_prefix(pax::XATTR)?).collect();
        is_kept_xattr(&name).then(|| Xattr {
            name,
            value: value.clone(),
        })
    });
    let mut all = Vec::from_iter(all);
    all.sort();
    all
}

/// Reads the blocks of lines that come before a sparse file's data.
fn sparse_map(body: &mut impl Read) -> Option<Vec<Extent>> {
    let (mut numbers, mut digits) = (Vec::new(), Vec::new());
    loop {
        let mut block = [0; BLOCK];
        body.read_exact(&mut block).ok()?;
        for byte in block {
            if byte != b'\n' && digits.len() < 20 {
                digits.push(byte);
                continue;
            }
            numbers.push(pax::number(&std::mem::take(&mut digits))?);
            let count = usize::try_from(numbers[0])
                .ok()
                .filter(|it| *it <= MAX_EXTENTS)?;
            if numbers.len() == 1 + 2 * count {
                let pairs = numbers[1..].as_chunks().0.iter();
                return Some(
                    pairs
                        .map(|&[offset, length]| Extent { offset, length })
                        .collect(),
                );
            }
        }
    }
}
