//! The names and stats of a whole tree, with a digest for each folder that changes with anything in it.

use std::io;

use arq_files::{Kind, Stat, path};
use aws_lc_rs::digest::{Context, SHA256};

use crate::model::error::Error;

/// The memory that one listing may take. That is about a million files.
const MAX_SIZE: usize = 256 << 20;

pub struct Listed {
    pub path: Box<[u8]>,
    /// `None` if it cannot be read.
    pub stat: Option<Stat>,
    /// A folder's. It is never 0.
    pub digest: u64,
    /// The index of the first item that is not beneath it.
    end: usize,
}

/// Depth first, and sorted by name. The default is empty.
#[derive(Default)]
pub struct Listing(Vec<Listed>);

impl Listed {
    pub fn name(&self) -> &[u8] {
        path::split(&self.path).1
    }
}

impl Listing {
    pub fn all(&self) -> &[Listed] {
        &self.0
    }

    /// What is right inside the folder with this index, or for `None` the roots.
    pub fn children(&self, folder: Option<usize>) -> impl Iterator<Item = (usize, &Listed)> {
        let (mut next, end) = folder.map_or((0, self.0.len()), |it| (it + 1, self.0[it].end));
        std::iter::from_fn(move || {
            let item = self.0[..end].get(next)?;
            Some((std::mem::replace(&mut next, item.end), item))
        })
    }

    /// Changes with anything in the tree.
    pub fn digest(&self) -> u64 {
        let mut digest = Context::new(&SHA256);
        for (_, root) in self.children(None) {
            digest.update(&root.digest.to_le_bytes());
        }
        shortened(digest)
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .filter(|it| it.stat.is_none())
            .map(|it| &*it.path)
    }
}

pub(super) fn rubbish() -> io::Error {
    Error::unavailable("the sandbox's guest sent rubbish about its files").into()
}

fn shortened(digest: Context) -> u64 {
    let start = digest.finish().as_ref().first_chunk().copied();
    u64::from_le_bytes(start.unwrap_or_default()).max(1)
}

/// The bytes of an item that go into a digest. Stored digests are compared with it, so it must stay.
fn marks(item: &Listed) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    bytes.extend(item.name());
    let Some(stat) = &item.stat else {
        bytes.extend(b"/?");
        return bytes;
    };
    bytes.extend(match stat.kind {
        Kind::Folder => b"/d",
        Kind::File => b"/f",
        Kind::Symlink(_) => b"/l",
        Kind::Fifo => b"/p",
    });
    for time in [stat.mtime, stat.ctime] {
        bytes.extend(time.seconds.to_le_bytes());
        bytes.extend(time.nanos.to_le_bytes());
    }
    for number in [stat.inode, stat.size, stat.mode.into(), item.digest] {
        bytes.extend(number.to_le_bytes());
    }
    bytes
}

/// Takes items as a guest sends them, and refuses any that no tree could have.
#[derive(Default)]
pub(super) struct ListingBuilder {
    items: Vec<Listed>,
    /// The latest item and the folders above it, the outermost first. A folder has its digest so far.
    open: Vec<(usize, Option<Context>)>,
    size: usize,
}

impl ListingBuilder {
    pub fn add(&mut self, depth: usize, name: &[u8], stat: Option<Stat>) -> io::Result<()> {
        let follows = |(earlier, _): &(usize, _)| self.items[*earlier].name() < name;
        if !path::is_name(name)
            || depth > self.open.len()
            || !self.open.get(depth).is_none_or(follows)
            || !stat.as_ref().is_none_or(Stat::is_valid)
        {
            return Err(rubbish());
        }
        self.close_down_to(depth);
        let is_folder = stat.as_ref().is_some_and(Stat::is_folder);
        let path = match self.open.last() {
            Some((folder, Some(_))) => path::join(&self.items[*folder].path, name),
            None if is_folder => name.to_vec(),
            None if stat.is_none() => {
                return Err(Error::denied(format!("cannot read {}", path::shown(name))).into());
            }
            _ => return Err(rubbish()),
        };
        if stat.is_some() && (depth >= path::MAX_DEPTH || path.len() > path::MAX_LENGTH) {
            return Err(rubbish());
        }
        self.size += size_of::<Listed>() + path.len();
        if let Some(Kind::Symlink(target)) = stat.as_ref().map(|it| &it.kind) {
            self.size += target.len();
        }
        if self.size > MAX_SIZE {
            let error =
                Error::limit("the sandbox has too many files; the limit is about a million");
            return Err(error.with_hint("remove some, or have them excluded").into());
        }
        let item = Listed {
            path: path.into(),
            stat,
            digest: 0,
            end: 0,
        };
        let mut digest = is_folder.then(|| Context::new(&SHA256));
        digest.iter_mut().for_each(|it| it.update(&marks(&item)));
        self.open.push((self.items.len(), digest));
        self.items.push(item);
        Ok(())
    }

    fn close_down_to(&mut self, depth: usize) {
        while self.open.len() > depth
            && let Some((index, digest)) = self.open.pop()
        {
            self.items[index].end = self.items.len();
            self.items[index].digest = digest.map_or(0, shortened);
            if let Some((_, Some(above))) = self.open.last_mut() {
                above.update(&marks(&self.items[index]));
            }
        }
    }

    pub fn finish(mut self) -> Listing {
        self.close_down_to(0);
        Listing(self.items)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a depth and a name, which ends with `/` for a folder.
    fn build(words: &str) -> io::Result<Listing> {
        let mut listing = ListingBuilder::default();
        for word in words.split(' ') {
            let (depth, name) = word.split_at(1);
            let (name, kind) = name
                .strip_suffix('/')
                .map_or((name, Kind::File), |it| (it, Kind::Folder));
            let stat = Stat::new(kind, 0o644, 0, Default::default());
            listing.add(depth.parse().unwrap(), name.as_bytes(), Some(stat))?;
        }
        Ok(listing.finish())
    }

    #[test]
    fn what_no_tree_could_hold_is_refused() {
        assert!(build("0w/ 1a/ 2x 1b").is_ok());
        for words in [
            "0w/ 1..",
            "0w/ 1a/b",
            "0w/ 1a\0",
            "0w/ 1",
            "0w/ 1a 1a",
            "0w/ 1b 1a",
            "0w/ 1a/ 2x 1a/",
            "0w/ 2a",
            "0w/ 1a 2b",
            "0w",
            "0w/ 0w/",
        ] {
            assert!(build(words).is_err(), "{words}");
        }
    }

    #[test]
    fn a_change_shows_in_the_folders_above_it_and_in_no_other() {
        let [old, new] = ["0w/ 1a/ 2x 1b/ 2x", "0w/ 1a/ 2x 1b/ 2y"].map(|it| build(it).unwrap());
        let is_same = |index: usize| old.all()[index].digest == new.all()[index].digest;
        assert_eq!([0, 1, 3].map(is_same), [false, true, false]);
        assert_ne!(old.digest(), new.digest());
    }
}
