//! Keeps each user's files in `state_dir/homes/USER.home`: a line with the format, and then a tar.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use arq_wire::{GUEST_PATH, Process, Program};
use tokio::time::timeout;

use super::archive::{self, Tree};
use super::overlay;
use super::screening::{self, LeftOut};
use crate::engine::{Archive, FileEntry};
use crate::guest::Link;
use crate::model::error::Error;
use crate::model::names::UserName;
use crate::runtime::{FairQueue, Share, ShareGuard};
use crate::sandbox::tail::Tail;
use crate::store::secrets::Secret;
use crate::store::state_dir::{self, StateDir, unwritable};

const FORMAT: &[u8] = b"arq-home 1\n";
const THREADS: usize = 4;
const APPLY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Homes {
    dir: PathBuf,
    disk: FairQueue<UserName>,
    turns: Share<UserName>,
}

impl Homes {
    pub fn new(state: &StateDir) -> Self {
        Self {
            dir: state.path().join("homes"),
            disk: FairQueue::new(THREADS, 1),
            turns: Share::new(1),
        }
    }

    fn path(&self, user: &UserName) -> PathBuf {
        self.dir.join(format!("{user}.home"))
    }

    /// For whoever is going to hold a user's archive in memory while a peer takes its time.
    pub async fn turn(&self, user: &UserName) -> ShareGuard {
        self.turns.acquire(user).await
    }

    /// Puts the files of `tar` in the place of the user's, which stay if this fails.
    pub async fn set(
        &self,
        user: &UserName,
        tar: Vec<u8>,
        secrets: Vec<Secret>,
    ) -> Result<(Vec<FileEntry>, Vec<LeftOut>), Error> {
        let path = self.path(user);
        let job = move || {
            let mut tree = archive::read(&tar)?;
            check_paths(&tree)?;
            let left_out = screening::screen(&mut tree, &secrets);
            let stored = [FORMAT, &packed(&tree)?].concat();
            state_dir::make_private_dir(state_dir::dir_of(&path)).map_err(unwritable)?;
            state_dir::replace(&path, &stored).map_err(unwritable)?;
            Ok((tree.into_values().collect(), left_out))
        };
        self.disk
            .run(user, move || Ok(job()))
            .await
            .map_err(unwritable)?
    }

    /// False if there were none.
    pub async fn remove(&self, user: &UserName) -> Result<bool, Error> {
        let path = self.path(user);
        self.disk
            .run(user, move || state_dir::remove(&path))
            .await
            .map_err(unwritable)
    }

    pub async fn list(&self, user: &UserName) -> Result<Vec<FileEntry>, Error> {
        Ok(self.get(user).await?.into_values().collect())
    }

    /// All the files of a new home of `user`'s.
    pub async fn over(
        &self,
        skeleton: Vec<FileEntry>,
        user: &UserName,
    ) -> Result<Vec<FileEntry>, Error> {
        Ok(match self.get(user).await? {
            own if own.is_empty() => skeleton,
            own => overlay::over(skeleton, own),
        })
    }

    /// Writes the user's files into the home behind `link`. False if they have none.
    pub async fn apply(
        &self,
        skeleton: &[FileEntry],
        user: &UserName,
        link: &Link,
    ) -> Result<bool, Error> {
        let own = self.get(user).await?;
        if own.is_empty() {
            return Ok(false);
        }
        let process = Process {
            program: Program::ShellCommand(format!("{GUEST_PATH} unpack .").into()),
            terminal: None,
            env: Default::default(),
            workdir: Some("~".into()),
        };
        let (tar, mut tail) = (packed(&overlay::merged(skeleton, own))?, Tail::default());
        let unpacking = link.run(process, tar, |bytes| tail.push(bytes, |_| {}));
        match timeout(APPLY_TIMEOUT, unpacking).await.ok().transpose()? {
            Some(finished) if finished.status == Some(0) => Ok(true),
            _ => Err(
                Error::conflict("not all of the files could be written into the home")
                    .with_output(&tail.finish(|_| {})),
            ),
        }
    }

    async fn get(&self, user: &UserName) -> Result<Tree, Error> {
        let path = self.path(user);
        let job = move || match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Some(Tree::new())),
            read => Ok(read?
                .strip_prefix(FORMAT)
                .and_then(|it| archive::read(it).ok())),
        };
        self.disk.run(user, job).await.ok().flatten().ok_or_else(|| {
            Error::conflict(format!("the files that {user} has stored for new homes are damaged, or of a newer gateway"))
                .with_hint("give them again with `home set`, or drop them with `home rm`")
        })
    }
}

fn packed(tree: &Tree) -> Result<bytes::Bytes, Error> {
    let mut archive = Archive::new();
    for entry in tree.values() {
        archive.add("", entry, (0, 0))?;
    }
    archive.finish()
}

/// `tar -c ~/.gitconfig` packs `home/NAME/.gitconfig`, which no program would find.
fn check_paths(tree: &Tree) -> Result<(), Error> {
    let is_all_beneath = |top: &str| tree.keys().all(|path| path.starts_with(Path::new(top)));
    let problem = match ["home", "Users", "root"]
        .into_iter()
        .find(|top| is_all_beneath(top))
    {
        _ if tree.is_empty() => "the archive is empty".to_owned(),
        Some(top) => {
            format!("all of the archive lies beneath {top}/, and its paths must start at the home")
        }
        None => return Ok(()),
    };
    Err(Error::invalid(problem)
        .with_hint("pack it like `tar -ch -C ~ .gitconfig .claude/CLAUDE.md`"))
}
