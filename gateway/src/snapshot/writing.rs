//! Makes a snapshot of a listed tree, and reads only what has changed since an earlier one.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};

use arq_files::{Entry, Stat, path};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rustic_core::repofile::{Node, SnapshotFile};
use rustic_core::{BackupOptions, ReadSource, ReadSourceEntry, RusticResult};

use super::backend::Folder;
use super::changes::named;
use super::node::{Stored, WithHoles, node_of};
use super::store::{Repo, Snapshot, failed};
use crate::files::{Files, Listed, Listing, ReadOutcome};
use crate::model::error::Error;

/// A file up to this size is handed over whole, and a larger one in such pieces.
const PIECE: u64 = 256 << 10;
const QUEUED_ENTRIES: usize = 32;
/// Holes are stored as zeros, so that restic restores them, until they come to this much.
const MAX_ZEROS: u64 = 1 << 30;
/// Data that is stored already takes no space, and must not take endless time.
const MAX_READ: u64 = 1 << 40;
/// For the attributes and chunk lists of the nodes that are written. A folder's are all in memory.
const MAX_METADATA: u64 = 128 << 20;

pub struct Written {
    pub snapshot: Snapshot,
    /// What changed or went while it was read.
    pub unsteady: Vec<Vec<u8>>,
}

struct Step<'a> {
    listed: &'a Listed,
    stat: &'a Stat,
    /// The earlier snapshot's node, if nothing has touched it or anything beneath it.
    unchanged: Option<Box<Node>>,
}

/// A file's content on its way to the library's threads.
struct Content {
    unread: Bytes,
    more: Option<Receiver<Bytes>>,
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.unread = self.more.iter().flatten().next().unwrap_or_default();
        }
        let count = buffer.len().min(self.unread.len());
        self.unread.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

type Item = RusticResult<ReadSourceEntry<Content>>;

struct Source(Mutex<Receiver<Item>>);

impl ReadSource for Source {
    type Open = Content;
    type Iter = mpsc::IntoIter<Item>;

    fn size(&self) -> RusticResult<Option<u64>> {
        Ok(None)
    }

    fn entries(&self) -> Self::Iter {
        std::mem::replace(&mut *self.0.lock(), mpsc::channel().1).into_iter()
    }
}

impl Repo {
    /// `tag` names the snapshot for someone who looks with restic.
    pub fn write(
        &self,
        files: &mut Files,
        listing: &Listing,
        earlier: Option<&Snapshot>,
        tag: &str,
    ) -> io::Result<Written> {
        let mut steps = Vec::new();
        let roots = earlier
            .map(|it| self.roots(it))
            .transpose()?
            .unwrap_or_default();
        let trusts_digests = earlier.is_some_and(|it| it.digest.is_some());
        self.plan(listing, None, roots, trusts_digests, &mut steps)?;
        let mut unsteady = Vec::new();
        let mut snapshot = self.archive(earlier, tag, |feeder| {
            let changed = steps.iter().filter(|it| it.unchanged.is_none());
            let mut reads = files.read(changed.map(|it| &*it.listed.path));
            for Step {
                listed,
                stat,
                unchanged,
            } in &steps
            {
                if let Some(node) = unchanged {
                    feeder.reuse(&listed.path, (**node).clone())?;
                    continue;
                }
                let mut is_fed = false;
                let outcome = reads.next(|entry, data| {
                    is_fed = entry.stat.is_folder() == stat.is_folder();
                    match is_fed {
                        true => feeder.add(&listed.path, &entry, listed.digest, data),
                        false => Ok(()),
                    }
                })?;
                if !is_fed && stat.is_folder() {
                    feeder.add(
                        &listed.path,
                        &Entry::plain((*stat).clone()),
                        0,
                        &mut io::empty(),
                    )?;
                }
                if !is_fed || outcome != ReadOutcome::Steady {
                    unsteady.push(listed.path.to_vec());
                }
            }
            Ok(())
        })?;
        snapshot.digest = unsteady.is_empty().then(|| listing.digest());
        Ok(Written { snapshot, unsteady })
    }

    /// Makes a snapshot of files that are in memory, sorted by path.
    pub fn write_plain(
        &self,
        files: &[(Vec<u8>, Entry, Vec<u8>)],
        tag: &str,
    ) -> io::Result<Snapshot> {
        self.archive(None, tag, |feeder| {
            files
                .iter()
                .try_for_each(|(at, entry, data)| feeder.add(at, entry, 0, &mut &data[..]))
        })
    }

    fn plan<'a>(
        &self,
        listing: &'a Listing,
        folder: Option<usize>,
        earlier: Vec<Stored>,
        trusts_digests: bool,
        steps: &mut Vec<Step<'a>>,
    ) -> io::Result<()> {
        let mut earlier = std::collections::HashMap::<_, _>::from_iter(named(earlier));
        for (index, listed) in listing.children(folder) {
            let Some(stat) = &listed.stat else { continue };
            let mut old = earlier.remove(listed.name());
            let unchanged = old.take_if(|old| match stat.is_folder() {
                true => {
                    trusts_digests && old.entry.stat.is_folder() && old.digest() == listed.digest
                }
                false => {
                    stat.is_untouched_since(&old.entry.stat) && stat.volume == old.entry.stat.volume
                }
            });
            let is_entered = unchanged.is_none() && stat.is_folder();
            let unchanged = unchanged.map(|it| Box::new(it.node));
            steps.push(Step {
                listed,
                stat,
                unchanged,
            });
            if is_entered {
                let inside = old.map_or(Ok(Vec::new()), |it| self.children(&it))?;
                self.plan(listing, Some(index), inside, trusts_digests, steps)?;
            }
        }
        Ok(())
    }

    fn archive(
        &self,
        earlier: Option<&Snapshot>,
        tag: &str,
        feed: impl FnOnce(&mut Feeder<'_>) -> io::Result<()>,
    ) -> io::Result<Snapshot> {
        let mut options = BackupOptions::default().no_scan(true);
        options
            .parent_opts
            .parents
            .extend(earlier.map(|it| it.id.to_hex().to_string()));
        options.parent_opts.force = earlier.is_none();
        // In this version, that makes it compare inodes.
        options.parent_opts.ignore_inode = true;
        let mut file = SnapshotFile {
            hostname: "arq".into(),
            ..SnapshotFile::default()
        };
        file.tags.add(tag.into());
        let (items, queue) = mpsc::sync_channel(QUEUED_ENTRIES);
        let source = Source(Mutex::new(queue));
        let (fed, saved) = std::thread::scope(|scope| {
            let saving = scope.spawn(move || {
                self.inner
                    .archive(&options, &source, file, &[PathBuf::from("/")])
            });
            let mut feeder = Feeder {
                items,
                folder: &self.folder,
                leaves: 0,
                zeros: 0,
                read: 0,
                metadata: 0,
            };
            let fed = feed(&mut feeder).map(|()| feeder.leaves);
            drop(feeder);
            (fed, saving.join())
        });
        self.folder.check()?;
        let saved = saved
            .map_err(|_| Error::internal("the writing of a snapshot crashed"))?
            .map_err(failed)?;
        // It leaves out, in silence, any file at which it has failed.
        if Some(fed?) != saved.summary.map(|it| it.total_files_processed) {
            return Err(Error::internal("a snapshot came out incomplete, and was not kept").into());
        }
        Ok(Snapshot {
            id: saved.id,
            tree: saved.tree,
            digest: None,
        })
    }
}

/// Hands entries to the library, within bounds.
struct Feeder<'a> {
    items: SyncSender<Item>,
    folder: &'a Folder,
    /// How many it was given that it does not enter.
    leaves: u64,
    zeros: u64,
    read: u64,
    metadata: u64,
}

impl Feeder<'_> {
    fn send(&mut self, at: &[u8], node: Node, open: Option<Content>) -> io::Result<()> {
        self.folder.check()?;
        let attributes = node.meta.extended_attributes.iter();
        let attributes =
            attributes.map(|it| 64 + it.name.len() + it.value.as_ref().map_or(0, Vec::len));
        self.metadata += attributes.sum::<usize>() as u64 + (node.meta.size >> 15);
        if self.metadata > MAX_METADATA {
            return Err(Error::limit(
                "the files have over 128 MiB of extended attributes and holes",
            )
            .into());
        }
        let path = Path::new(OsStr::from_bytes(at)).to_owned();
        let sent = self.items.send(Ok(ReadSourceEntry { path, node, open }));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn reuse(&mut self, at: &[u8], node: Node) -> io::Result<()> {
        self.leaves += 1;
        // A folder that is given the path of its parent is stored as it is, and is not entered.
        let at = if node.is_dir() { path::split(at).0 } else { at };
        self.send(at, node, None)
    }

    fn add(
        &mut self,
        at: &[u8],
        entry: &Entry,
        digest: u64,
        data: &mut dyn Read,
    ) -> io::Result<()> {
        let holes = entry.stat.size - entry.data_length();
        let is_packed = holes > MAX_ZEROS - self.zeros;
        self.zeros += if is_packed { 0 } else { holes };
        self.read = self.read.saturating_add(entry.data_length());
        if self.read > MAX_READ {
            return Err(Error::limit("the changed files hold more than 1 TiB").into());
        }
        let node = node_of(path::split(at).1, entry, digest, is_packed)?;
        self.leaves += u64::from(!node.is_dir());
        if !node.is_file() {
            return self.send(at, node, None);
        }
        match is_packed {
            true => self.add_file(at, node, data),
            false => self.add_file(at, node, &mut WithHoles::new(entry, data)),
        }
    }

    fn add_file(&mut self, at: &[u8], node: Node, content: &mut dyn Read) -> io::Result<()> {
        let mut left = node.meta.size;
        let mut next_piece = || -> io::Result<Bytes> {
            let mut piece = vec![0; left.min(PIECE) as usize];
            content.read_exact(&mut piece)?;
            left -= piece.len() as u64;
            Ok(piece.into())
        };
        let unread = next_piece()?;
        if node.meta.size <= PIECE {
            return self.send(at, node, Some(Content { unread, more: None }));
        }
        let (pieces, more) = mpsc::sync_channel(4);
        let more = Some(more);
        self.send(at, node, Some(Content { unread, more }))?;
        // It begins a file only once it has the next entry. It drops this one, which has no content.
        self.send(at, Node::default(), None)?;
        loop {
            self.folder.check()?;
            let piece = next_piece()?;
            if piece.is_empty() || pieces.send(piece).is_err() {
                return Ok(());
            }
        }
    }
}
