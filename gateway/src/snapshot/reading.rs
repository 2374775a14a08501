//! Reads folders and files out of a snapshot.

use std::io::{self, Read};

use arq_files::{Extent, path};
use bytes::{Buf, Bytes};
use rustic_core::repofile::BlobType;
use rustic_core::{DataId, TreeId};

use super::node::Stored;
use super::store::{Repo, Snapshot, failed};
use crate::files::{HardLinks, Sink};

/// The bytes of a stored file's extents. Nothing is fetched until it is read.
pub struct Data<'a> {
    repo: &'a Repo,
    blobs: &'a [DataId],
    unread: Bytes,
    /// Where `unread` begins in the node's content.
    position: u64,
    /// The parts of that content which are wanted. The last is next.
    wanted: Vec<Extent>,
}

impl Repo {
    pub fn roots(&self, snapshot: &Snapshot) -> io::Result<Vec<Stored>> {
        self.tree(&snapshot.tree)
    }

    /// Sorted by name. Only a folder has any.
    pub fn children(&self, of: &Stored) -> io::Result<Vec<Stored>> {
        of.node
            .subtree
            .as_ref()
            .map_or(Ok(Vec::new()), |id| self.tree(id))
    }

    fn tree(&self, id: &TreeId) -> io::Result<Vec<Stored>> {
        let nodes = self.inner.get_tree(id).map_err(failed)?.nodes;
        nodes.into_iter().map(Stored::of).collect()
    }

    pub fn data<'a>(&'a self, of: &'a Stored) -> Data<'a> {
        let whole = Extent {
            offset: 0,
            length: of.entry.data_length(),
        };
        Data {
            repo: self,
            blobs: of.node.content.as_deref().unwrap_or_default(),
            unread: Bytes::new(),
            position: 0,
            wanted: match of.is_packed && whole.length > 0 {
                true => vec![whole],
                false => of.entry.extents.iter().rev().copied().collect(),
            },
        }
    }

    /// Sends the whole of a snapshot.
    pub fn send(&self, snapshot: &Snapshot, sink: &mut dyn Sink) -> io::Result<()> {
        self.send_all(b"", self.roots(snapshot)?, sink, &mut HardLinks::default())
    }

    fn send_all(
        &self,
        folder: &[u8],
        all: Vec<Stored>,
        sink: &mut dyn Sink,
        links: &mut HardLinks,
    ) -> io::Result<()> {
        for stored in all {
            let at = path::join(folder, &stored.name);
            if sink.wants(&at) {
                links.send(sink, &at, stored.entry.clone(), &mut self.data(&stored))?;
                self.send_all(&at, self.children(&stored)?, sink, links)?;
            }
        }
        Ok(())
    }
}

impl Read for Data<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(extent) = self.wanted.last_mut() else {
            return Ok(0);
        };
        while self.position + self.unread.len() as u64 <= extent.offset {
            let next = self.blobs.split_off_first();
            let next =
                next.ok_or_else(|| io::Error::other("a stored file is shorter than it says"))?;
            self.position += self.unread.len() as u64;
            self.unread = self
                .repo
                .inner
                .cat_blob(BlobType::Data, &next.to_hex())
                .map_err(failed)?;
        }
        self.unread
            .advance((extent.offset - self.position) as usize);
        let count = extent
            .length
            .min(buffer.len().min(self.unread.len()) as u64);
        self.unread.copy_to_slice(&mut buffer[..count as usize]);
        extent.offset += count;
        extent.length -= count;
        self.position = extent.offset;
        self.wanted.pop_if(|it| it.length == 0);
        Ok(count as usize)
    }
}
