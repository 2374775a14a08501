//! Turns an entry into a node of restic's format, and back.
//!
//! What that has no field for is JSON in an extended attribute named `arq`, which no file can have.
//! A folder's `device_id` is its digest, and a file's is its volume.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arq_files::{Entry, Extent, Kind, Owner, Stat, Time, Xattr};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustic_core::jiff::Timestamp;
use rustic_core::repofile::{Metadata, Node, NodeType};
use serde::{Deserialize, Serialize};

const EXTRA: &str = "arq";
/// Unix's set-user-id, set-group-id and sticky bits, each with Go's, which restic stores.
const SPECIAL_BITS: [(u32, u32); 3] = [(0o4000, 1 << 23), (0o2000, 1 << 22), (0o1000, 1 << 20)];
/// The years 1900 to 9000, in seconds.
const TIMES: std::ops::RangeInclusive<i64> = -2_208_988_800..=221_845_392_000;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Extra {
    /// Of a file with holes.
    extents: Option<Vec<Extent>>,
    /// Set if its content is only its extents' bytes, with no zeros for the holes.
    real_size: Option<u64>,
    /// Those whose names are not UTF-8.
    xattrs: Vec<Xattr>,
}

/// An entry of a snapshot.
#[derive(Clone)]
pub struct Stored {
    pub name: Vec<u8>,
    pub entry: Entry,
    pub(super) is_packed: bool,
    pub(super) node: Node,
}

fn timestamp(time: Time) -> Option<Timestamp> {
    Timestamp::new(
        time.seconds.clamp(*TIMES.start(), *TIMES.end()),
        time.nanos as i32,
    )
    .ok()
}

fn time(stamp: Option<Timestamp>) -> Time {
    let nanos = stamp.map_or(0, Timestamp::as_nanosecond);
    Time {
        seconds: nanos.div_euclid(1_000_000_000) as i64,
        nanos: nanos.rem_euclid(1_000_000_000) as u32,
    }
}

/// With `is_packed`, the node's content is to have no zeros for the holes.
pub(super) fn node_of(
    name: &[u8],
    entry: &Entry,
    digest: u64,
    is_packed: bool,
) -> io::Result<Node> {
    let stat = &entry.stat;
    let (kind, kind_bit) = match &stat.kind {
        Kind::Folder => (NodeType::Dir, 1 << 31),
        Kind::File => (NodeType::File, 0),
        Kind::Symlink(target) => (
            NodeType::from_link(Path::new(OsStr::from_bytes(target))),
            1 << 27,
        ),
        Kind::Fifo => (NodeType::Fifo, 1 << 25),
    };
    let special = SPECIAL_BITS
        .iter()
        .filter(|it| stat.mode & it.0 != 0)
        .map(|it| it.1);
    let mut meta = Metadata {
        mode: Some(stat.mode & 0o777 | kind_bit | special.sum::<u32>()),
        mtime: timestamp(stat.mtime),
        atime: timestamp(stat.mtime),
        ctime: timestamp(stat.ctime),
        uid: stat.owner.map(|it| it.uid),
        gid: stat.owner.map(|it| it.gid),
        inode: stat.inode,
        device_id: if stat.is_folder() {
            digest
        } else {
            stat.volume.into()
        },
        size: if is_packed {
            entry.data_length()
        } else {
            stat.size
        },
        links: stat.links,
        ..Metadata::default()
    };
    let mut extra = Extra {
        extents: entry.has_holes().then(|| entry.extents.clone()),
        real_size: is_packed.then_some(stat.size),
        xattrs: Vec::new(),
    };
    // The library does not export the type, so it is made from its JSON.
    let mut add = |name: &str, value: &[u8]| -> io::Result<()> {
        let json = serde_json::json!({ "name": name, "value": BASE64_STANDARD.encode(value) });
        meta.extended_attributes.push(serde_json::from_value(json)?);
        Ok(())
    };
    for xattr in &entry.xattrs {
        match str::from_utf8(&xattr.name) {
            Ok(name) => add(name, &xattr.value)?,
            Err(_) => extra.xattrs.push(xattr.clone()),
        }
    }
    if extra != Extra::default() {
        add(EXTRA, &serde_json::to_vec(&extra)?)?;
    }
    Ok(Node::new_node(OsStr::from_bytes(name), kind, meta))
}

impl Stored {
    pub(super) fn of(node: Node) -> io::Result<Self> {
        let meta = &node.meta;
        let (mut extra, mut xattrs) = (Extra::default(), Vec::new());
        for it in &meta.extended_attributes {
            let value = it.value.clone().unwrap_or_default();
            match it.name.as_str() {
                EXTRA => extra = serde_json::from_slice(&value)?,
                name => xattrs.push(Xattr {
                    name: name.into(),
                    value,
                }),
            }
        }
        let kind = match &node.node_type {
            NodeType::Dir => Kind::Folder,
            NodeType::File => Kind::File,
            link @ NodeType::Symlink { .. } => {
                Kind::Symlink(link.to_link().as_os_str().as_bytes().into())
            }
            NodeType::Fifo => Kind::Fifo,
            _ => return Err(io::Error::other("a snapshot holds a device or a socket")),
        };
        let mode = meta.mode.unwrap_or_default();
        let special = SPECIAL_BITS
            .iter()
            .filter(|it| mode & it.1 != 0)
            .map(|it| it.0);
        let mut entry = Entry::plain(Stat {
            mode: mode & 0o777 | special.sum::<u32>(),
            owner: meta.uid.zip(meta.gid).map(|(uid, gid)| Owner { uid, gid }),
            size: extra.real_size.unwrap_or(meta.size),
            mtime: time(meta.mtime),
            ctime: time(meta.ctime),
            volume: if kind == Kind::Folder {
                0
            } else {
                meta.device_id as u32
            },
            inode: meta.inode,
            links: meta.links,
            kind,
        });
        entry.extents = extra.extents.unwrap_or(entry.extents);
        entry.xattrs = [xattrs, extra.xattrs].concat();
        entry.xattrs.sort();
        Ok(Self {
            name: node.name().as_bytes().into(),
            entry,
            is_packed: extra.real_size.is_some(),
            node,
        })
    }

    /// A folder's, as it was listed.
    pub fn digest(&self) -> u64 {
        self.node.meta.device_id
    }

    /// Whether both are surely of the same bytes, or folders with exactly the same in them.
    pub fn has_content_of(&self, other: &Self) -> bool {
        (
            &self.node.content,
            self.node.subtree,
            &self.entry.extents,
            self.entry.stat.size,
        ) == (
            &other.node.content,
            other.node.subtree,
            &other.entry.extents,
            other.entry.stat.size,
        )
    }

    /// Whether putting one in the other's place would change nothing, but for what is in a folder.
    pub fn is_like(&self, other: &Self) -> bool {
        let marks = |it: &Stat| (it.mode, it.owner, it.mtime, it.links);
        let (own, others) = (&self.entry, &other.entry);
        (&own.stat.kind, marks(&own.stat), &own.xattrs)
            == (&others.stat.kind, marks(&others.stat), &others.xattrs)
            && (own.stat.is_folder() || self.has_content_of(other))
    }
}

/// A file's whole content, from the bytes of its extents.
pub struct WithHoles<'a> {
    extents: &'a [Extent],
    size: u64,
    position: u64,
    data: &'a mut dyn Read,
}

impl<'a> WithHoles<'a> {
    pub fn new(entry: &'a Entry, data: &'a mut dyn Read) -> Self {
        Self {
            extents: &entry.extents,
            size: entry.stat.size,
            position: 0,
            data,
        }
    }
}

impl Read for WithHoles<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let [done, rest @ ..] = self.extents
            && self.position == done.offset + done.length
        {
            self.extents = rest;
        }
        let room = buffer.len() as u64;
        let until = |end: u64| (end - self.position).min(room) as usize;
        let count = match self.extents.first() {
            Some(it) if it.offset <= self.position => self
                .data
                .read(&mut buffer[..until(it.offset + it.length)])?,
            next => {
                let hole = &mut buffer[..until(next.map_or(self.size, |it| it.offset))];
                hole.fill(0);
                hole.len()
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}
