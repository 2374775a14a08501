//! Where a whole tree is sent, one entry after another.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use arq_files::{Entry, path};

use super::client::{Files, ReadOutcome};

pub trait Sink {
    /// Whether it keeps what is at this path.
    fn wants(&mut self, _path: &[u8]) -> bool {
        true
    }

    /// `data` has the bytes of the entry's extents.
    fn put(&mut self, path: &[u8], entry: Entry, data: &mut dyn Read) -> io::Result<()>;

    /// Makes a hard link to an earlier path.
    fn link(&mut self, path: &[u8], to: &[u8]) -> io::Result<()>;
}

/// The first name that was sent of each file with several.
#[derive(Default)]
pub struct HardLinks(HashMap<(u32, u64), Vec<u8>>);

impl HardLinks {
    /// Puts an entry, or links it if it has been put under another name.
    pub fn send(
        &mut self,
        sink: &mut dyn Sink,
        path: &[u8],
        entry: Entry,
        data: &mut dyn Read,
    ) -> io::Result<()> {
        let group = entry.stat.link_group();
        match group.map(|it| self.0.entry(it).or_insert_with(|| path.to_vec())) {
            Some(first) if first != path => sink.link(path, first),
            _ => sink.put(path, entry, data),
        }
    }
}

/// Sends all of `files` as it is now. Returns the paths that could not be read, or not in one state.
pub fn send_live(files: &mut Files, sink: &mut dyn Sink) -> io::Result<Vec<Vec<u8>>> {
    let listing = files.list()?;
    let mut inexact = Vec::from_iter(listing.unreadable().map(<[u8]>::to_vec));
    let readable = listing.all().iter().filter(|it| it.stat.is_some());
    let wanted = Vec::from_iter(readable.map(|it| &*it.path).filter(|it| sink.wants(it)));
    let mut reads = files.read(wanted.iter().copied());
    let mut links = HardLinks::default();
    for path in &wanted {
        if reads.next(|entry, data| links.send(sink, path, entry, data))? == ReadOutcome::Torn {
            inexact.push(path.to_vec());
        }
    }
    Ok(inexact)
}

impl Sink for Files {
    fn wants(&mut self, path: &[u8]) -> bool {
        self.scope.holds(path)
    }

    fn put(&mut self, path: &[u8], entry: Entry, data: &mut dyn Read) -> io::Result<()> {
        Files::put(self, path, &entry, data)
    }

    fn link(&mut self, path: &[u8], to: &[u8]) -> io::Result<()> {
        Files::link(self, path, to)
    }
}

/// Gives a new sandbox its files, in the place of those that its image and skeleton have put there.
pub struct Filling {
    files: Files,
    /// Whether each file keeps its owner. If not, it is the sandbox's user's.
    pub keeps_owners: bool,
    /// The roots that have been emptied, or are not to be.
    begun: BTreeSet<Vec<u8>>,
    /// The roots and mounts at which the sandbox has no files of its own, and some were given.
    refused: BTreeSet<Vec<u8>>,
}

impl Filling {
    pub fn new(files: Files) -> Self {
        Self {
            files,
            keeps_owners: false,
            begun: BTreeSet::new(),
            refused: BTreeSet::new(),
        }
    }

    /// Has files only added to this root, as to a home that another agent's skeleton has set up.
    pub fn add_to(&mut self, root: &str) {
        self.begun.insert(root.into());
    }

    /// Returns the paths beneath which nothing could be put.
    pub fn finish(mut self) -> io::Result<Vec<Vec<u8>>> {
        self.files.finish()?;
        Ok(self.refused.into_iter().collect())
    }

    fn begin(&mut self, path: &[u8]) -> io::Result<()> {
        let root = path::root(path);
        match self.begun.insert(root.to_vec()) {
            true => self.files.remove(root),
            false => Ok(()),
        }
    }
}

impl Sink for Filling {
    fn wants(&mut self, path: &[u8]) -> bool {
        let scope = &self.files.scope;
        let is_held = scope.holds(path);
        if !is_held {
            let mount = scope.skipped.iter().find(|it| path::is_within(path, it));
            self.refused
                .insert(mount.map_or(path::root(path), |it| it).to_vec());
        }
        is_held
    }

    fn put(&mut self, path: &[u8], mut entry: Entry, data: &mut dyn Read) -> io::Result<()> {
        self.begin(path)?;
        entry.stat.owner = entry.stat.owner.filter(|_| self.keeps_owners);
        self.files.put(path, &entry, data)
    }

    fn link(&mut self, path: &[u8], to: &[u8]) -> io::Result<()> {
        self.begin(path)?;
        self.files.link(path, to)
    }
}
