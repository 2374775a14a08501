//! One side of a comparison: a snapshot, or the files of now.

use std::io::{self, Read};

use arq_files::{Entry, Kind, Stat, path};
use aws_lc_rs::digest::{Context, SHA256};

use crate::files::{Files, Listing};
use crate::snapshot::{Repo, Snapshot, Stored, WithHoles};

pub enum Tree<'a> {
    Stored(&'a Repo, Snapshot),
    Live(Box<Files>, Listing),
}

#[derive(Clone)]
pub struct Item {
    pub path: Vec<u8>,
    /// `None` if it cannot be read.
    pub stat: Option<Stat>,
    /// A folder's, if it can be trusted.
    digest: Option<u64>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Stored(Box<Stored>),
    Live(usize),
}

impl Item {
    pub fn name(&self) -> &[u8] {
        path::split(&self.path).1
    }

    pub fn is_folder(&self) -> bool {
        self.stat.as_ref().is_some_and(Stat::is_folder)
    }

    /// Whether both are known, without reading them, to be alike in all that a patch shows.
    pub fn is_surely_like(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.stat, &other.stat) else {
            return false;
        };
        match (&self.place, &other.place) {
            (Place::Stored(a), Place::Stored(b)) => {
                own.kind == others.kind && own.mode == others.mode && a.has_content_of(b)
            }
            _ if own.is_folder() => self.digest.is_some() && self.digest == other.digest,
            _ => own.is_untouched_since(others),
        }
    }
}

impl Tree<'_> {
    pub fn live(mut files: Files) -> io::Result<Self> {
        let listing = files.list()?;
        Ok(Self::Live(files.into(), listing))
    }

    /// What is in a folder, or for `None` the roots.
    pub fn children(&self, folder: Option<&Item>) -> io::Result<Vec<Item>> {
        let (at, place) = folder.map_or((&[][..], None), |it| (&it.path, Some(&it.place)));
        match self {
            Self::Stored(repo, snapshot) => {
                let all = match place {
                    Some(Place::Stored(folder)) => repo.children(folder)?,
                    _ => repo.roots(snapshot)?,
                };
                let item = |it: Stored| Item {
                    path: path::join(at, &it.name),
                    stat: Some(it.entry.stat.clone()),
                    digest: snapshot.digest.map(|_| it.digest()),
                    place: Place::Stored(it.into()),
                };
                Ok(all.into_iter().map(item).collect())
            }
            Self::Live(_, listing) => {
                let index = match place {
                    Some(Place::Live(index)) => Some(*index),
                    _ => None,
                };
                let all = listing.children(index).map(|(index, it)| Item {
                    path: it.path.to_vec(),
                    stat: it.stat.clone(),
                    digest: Some(it.digest),
                    place: Place::Live(index),
                });
                Ok(all.collect())
            }
        }
    }

    /// Follows no link.
    pub fn find(&self, at: &[u8]) -> io::Result<Option<Item>> {
        let mut found = None;
        for name in path::names(at) {
            found = self
                .children(found.as_ref())?
                .into_iter()
                .find(|it| it.name() == name);
            if found.is_none() {
                break;
            }
        }
        Ok(found)
    }

    /// `None` if it has gone since it was listed.
    fn with_data<T>(
        &mut self,
        item: &Item,
        take: impl FnOnce(&Entry, &mut dyn Read) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        match (self, &item.place) {
            (Self::Stored(repo, _), Place::Stored(it)) => {
                take(&it.entry, &mut repo.data(it)).map(Some)
            }
            (Self::Live(files, _), _) => {
                let mut taken = None;
                files
                    .read([&item.path[..]].into_iter())
                    .next(|entry, data| {
                        taken = Some(take(&entry, data)?);
                        Ok(())
                    })?;
                Ok(taken)
            }
            _ => Ok(None),
        }
    }

    /// A file's content or a link's target. `None` for anything else, and past `limit`.
    pub fn content(&mut self, item: &Item, limit: u64) -> io::Result<Option<Vec<u8>>> {
        match item.stat.as_ref().map(|it| (&it.kind, it.size)) {
            Some((Kind::Symlink(target), _)) => Ok(Some(target.clone())),
            Some((Kind::File, size)) if size <= limit => self.with_data(item, |entry, data| {
                let mut content = Vec::new();
                WithHoles::new(entry, data)
                    .take(size)
                    .read_to_end(&mut content)?;
                Ok(content)
            }),
            _ => Ok(None),
        }
    }

    /// Equal for two files with the same data and holes.
    pub fn fingerprint(&mut self, item: &Item) -> io::Result<Option<Vec<u8>>> {
        self.with_data(item, |entry, data| {
            let (mut digest, mut buffer) = (Context::new(&SHA256), vec![0; 128 << 10]);
            digest.update(format!("{:?}", entry.extents).as_bytes());
            while let count @ 1.. = data.read(&mut buffer)? {
                digest.update(&buffer[..count]);
            }
            Ok(digest.finish().as_ref().to_vec())
        })
    }
}
