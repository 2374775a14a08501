//! Makes a backup, while the gateway may be running.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{bail, ensure};
use arq_files::{Entry, Graft, Kind, Scope, Stat, Time};
use jiff::Timestamp;

use super::folder::{Folder, Manifest, STATE, name_of};
use crate::auth::fingerprint;
use crate::checkpoint::{ShelvesOnDisk, login_files};
use crate::config::{Config, Size};
use crate::engine::{Part, Purpose, SandboxMeta};
use crate::files::{Connection, Files, job};
use crate::model::error::Error;
use crate::model::names::{Instance, ProfileName, SandboxId, SandboxName, UserName};
use crate::sandbox::Sandboxes;
use crate::snapshot::{Allowance, Snapshot, Store, Thrift};
use crate::store::markers::{Marker, MarkerStore};
use crate::store::state_dir::{LINKS, StateDir};

/// How often files are read that keep changing, or are being rewound.
const ATTEMPTS: usize = 4;
const REWIND_PAUSE: Duration = Duration::from_secs(3);
const MAX_CONFIG_FILE: u64 = 16 << 20;

pub struct Saving<'a> {
    pub config: &'a Config,
    /// The config file, and those that it names.
    pub config_files: Vec<PathBuf>,
    pub state: &'a StateDir,
    pub instance: Instance,
    pub sandboxes: &'a Sandboxes,
}

struct Copied {
    snapshot: Snapshot,
    /// Whether nothing changed from the start of the copy to its end.
    is_of_one_moment: bool,
    unreadable: usize,
}

/// Stands for the sandboxes of a user and a profile, which need not exist.
fn sharer(owner: &UserName, profile: &ProfileName) -> SandboxMeta {
    SandboxMeta {
        id: SandboxId::derived([&**owner, &**profile]),
        owner: Some(owner.clone()),
        name: SandboxName {
            profile: profile.clone(),
            suffix: None,
        },
        ephemeral: false,
        cpus: None,
        memory: None,
        recipe: Default::default(),
    }
}

/// The sandboxes of a backup that do not `exist`, and that `markers` does not show to have been removed.
fn lost(
    backup: &Manifest,
    exist: &[SandboxMeta],
    markers: Option<&MarkerStore>,
) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for volume in backup.volumes.iter().filter(|it| it.part == Part::Own) {
        let sandbox = volume.sandbox()?;
        let is_removed = markers.is_some_and(|it| {
            !it.has(&sandbox.id, Marker::BackedUp) || it.has(&sandbox.id, Marker::Tombstone)
        });
        if !is_removed && exist.iter().all(|it| it.id != sandbox.id) {
            names.push(name_of(&sandbox, &Part::Own));
        }
    }
    Ok(names)
}

impl Saving<'_> {
    pub async fn run(self, path: &Path) -> anyhow::Result<()> {
        let is_inside =
            std::path::absolute(path)?.starts_with(std::path::absolute(self.state.path())?);
        ensure!(
            !is_inside,
            "{} lies in the state_dir; name a folder outside it",
            path.display()
        );
        let sandboxes = self.sandboxes.list_from_outside().await?;
        let folder = Folder::open_or_create(path)?;
        let earlier = folder
            .manifest
            .clone()
            .unwrap_or_else(|| Manifest::new(self.instance.clone()));
        ensure!(
            earlier.instance == self.instance,
            "{} holds the backup of another gateway, {}; name a new folder",
            path.display(),
            earlier.instance
        );
        let (store, size_before) = (&folder.store, folder.store.size());
        let mut manifest = Manifest::new(self.instance.clone());
        manifest.host_key = fingerprint(self.state.host_key()?.public_key().key_data());
        let markers = MarkerStore::open(self.state)?;
        let is_same_state = earlier.host_key == manifest.host_key;
        let lost = lost(&earlier, &sandboxes, is_same_state.then_some(&markers))?;
        ensure!(
            lost.is_empty(),
            "{} holds {}, which the engine has lost without an `rm`; nothing was changed. \
             Restore from it, or name a new folder",
            path.display(),
            lost.join(", ")
        );
        for sandbox in &sandboxes {
            markers.set(&sandbox.id, Marker::BackedUp).await?;
        }
        let mut failures = 0;
        for (sandbox, part) in self.parts(&sandboxes) {
            let (name, before) = (
                name_of(&sandbox, &part),
                earlier.find(&sandbox, &part).cloned(),
            );
            let snapshot = match self.save_part(store, &sandbox, &part, before.clone()).await {
                Ok(snapshot) => snapshot.inspect(|_| println!("saved {name}")),
                Err(_) if self.is_removed(&sandbox, &part).await => None,
                Err(error) => {
                    eprintln!("arq-gateway: cannot save {name}: {error}");
                    failures += 1;
                    before
                }
            };
            if let Some(snapshot) = snapshot {
                manifest.add(&sandbox, part, snapshot);
            }
        }
        // Last, so that it tells of any rewind that is unfinished in the files above.
        manifest.state = self.save_state(store, &earlier).await?;
        manifest.config = Some(self.save_config(store).await?);
        let added = Size(store.size().saturating_sub(size_before));
        folder.commit(&manifest)?;
        store.sweep(
            &manifest.snapshots().map(|it| it.id).collect(),
            Thrift::Some,
            0,
        )?;
        println!(
            "Added {added} to {}. It holds secrets, so keep it as safe as the gateway.",
            path.display()
        );
        if failures > 0 {
            bail!(
                "{failures} could not be saved; the backup has the rest, and any earlier copy of those"
            );
        }
        Ok(())
    }

    /// All that may have files.
    fn parts(&self, sandboxes: &[SandboxMeta]) -> Vec<(SandboxMeta, Part)> {
        let mut parts = Vec::new();
        for sandbox in sandboxes {
            parts.push((sandbox.clone(), Part::Own));
            let profile = self.config.profiles.get(&sandbox.name.profile);
            let services = profile
                .iter()
                .flat_map(|it| &it.services)
                .filter(|(_, it)| it.data.is_some());
            parts.extend(services.map(|(name, _)| (sandbox.clone(), Part::Service(name.clone()))));
        }
        let owners = sandboxes.iter().filter_map(|it| it.owner.as_ref());
        for owner in BTreeSet::from_iter(self.config.users.keys().chain(owners)) {
            let profiles = self
                .config
                .profiles
                .iter()
                .filter(|(_, it)| it.container.is_none());
            parts.extend(profiles.map(|(name, _)| (sharer(owner, name), Part::SharedHome)));
        }
        parts
    }

    async fn is_removed(&self, sandbox: &SandboxMeta, part: &Part) -> bool {
        let now = self.sandboxes.list_from_outside().await;
        *part != Part::SharedHome && now.is_ok_and(|all| all.iter().all(|it| it.id != sandbox.id))
    }

    /// A first pass takes most of the data. A service is paused only if a further one is needed.
    async fn save_part(
        &self,
        store: &Store,
        sandbox: &SandboxMeta,
        part: &Part,
        mut latest: Option<Snapshot>,
    ) -> Result<Option<Snapshot>, Error> {
        let (name, shelves) = (name_of(sandbox, part), ShelvesOnDisk::new(self.state));
        let rewinds = || {
            sandbox
                .owner
                .as_ref()
                .map_or((0, false), |it| shelves.rewinds(it, &sandbox.id))
        };
        let excluded = login_files(self.config.profiles.get(&sandbox.name.profile));
        for attempt in 1..=ATTEMPTS {
            let purpose = if attempt == 1 {
                Purpose::Read
            } else {
                Purpose::ReadPaused
            };
            let before = rewinds();
            let Some(connection) = self
                .sandboxes
                .open_helper(None, sandbox, part.clone(), purpose)
                .await?
            else {
                return Ok(None);
            };
            let copied = copy(
                store,
                connection.excluding(excluded.clone()),
                latest.take(),
                &name,
            )
            .await?;
            let is_rewound = before.1 || rewinds() != before;
            let is_good = match part {
                Part::Service(_) => copied.is_of_one_moment,
                _ => copied.snapshot.digest.is_some() && !is_rewound,
            };
            latest = Some(copied.snapshot);
            if is_good || attempt == ATTEMPTS {
                if copied.unreadable > 0 {
                    eprintln!(
                        "arq-gateway: {name} has {} files or folders that cannot be read",
                        copied.unreadable
                    );
                }
                if !is_good {
                    eprintln!(
                        "arq-gateway: {name} kept changing, so its files are not all of one moment"
                    );
                }
                break;
            } else if is_rewound {
                tokio::time::sleep(REWIND_PAUSE).await;
            }
        }
        Ok(latest)
    }

    async fn save_state(&self, store: &Store, earlier: &Manifest) -> anyhow::Result<Vec<Snapshot>> {
        let _unswept = ShelvesOnDisk::new(self.state).keep_from_sweeps()?;
        let mut snapshots = Vec::new();
        for (index, left_out) in ShelvesOnDisk::PASSES.into_iter().enumerate() {
            let excluded = Vec::from_iter(
                left_out
                    .iter()
                    .chain(&["**/.tmp??????"])
                    .map(|it| it.to_string())
                    .chain([format!("*/{LINKS}")]),
            );
            let scope = Scope::of([Graft::new(STATE, self.state.path().as_os_str().as_bytes())]);
            let connection = Connection::local(scope)?.excluding(excluded);
            let copied = copy(store, connection, earlier.state.get(index).cloned(), STATE).await?;
            ensure!(
                copied.unreadable == 0,
                "some files of the state_dir cannot be read; run this as its owner"
            );
            snapshots.push(copied.snapshot);
        }
        Ok(snapshots)
    }

    /// Each file by its whole path. A folder, such as a skeleton, is left to whatever keeps the config.
    async fn save_config(&self, store: &Store) -> anyhow::Result<Snapshot> {
        let mut paths = BTreeSet::new();
        for file in &self.config_files {
            paths.extend(fs::canonicalize(file).ok().filter(|it| it.is_file()));
        }
        let mut files = Vec::new();
        for path in paths {
            let content = match fs::metadata(&path)?.len() {
                ..=MAX_CONFIG_FILE => fs::read(&path),
                _ => Err(std::io::ErrorKind::FileTooLarge.into()),
            };
            match content {
                Ok(content) => {
                    let now = Time {
                        seconds: Timestamp::now().as_second(),
                        nanos: 0,
                    };
                    let entry =
                        Entry::plain(Stat::new(Kind::File, 0o600, content.len() as u64, now));
                    files.push((
                        [b"config", path.as_os_str().as_bytes()].concat(),
                        entry,
                        content,
                    ));
                }
                Err(error) => eprintln!("arq-gateway: {} is left out: {error}", path.display()),
            }
        }
        let store = store.clone();
        Ok(job::run(move |_| store.open(Allowance::ANY)?.write_plain(&files, "config")).await?)
    }
}

async fn copy(
    store: &Store,
    connection: Connection,
    earlier: Option<Snapshot>,
    tag: &str,
) -> Result<Copied, Error> {
    let (store, tag) = (store.clone(), tag.to_owned());
    job::run(move |job| {
        let mut files = Files::open(job, connection)?;
        let listing = files.list()?;
        let unreadable = listing.unreadable().count();
        let snapshot = match earlier {
            Some(earlier) if earlier.digest == Some(listing.digest()) => {
                return Ok(Copied {
                    snapshot: earlier,
                    is_of_one_moment: true,
                    unreadable,
                });
            }
            _ => {
                store
                    .open(Allowance::ANY)?
                    .write(&mut files, &listing, earlier.as_ref(), &tag)?
                    .snapshot
            }
        };
        drop(listing);
        let is_of_one_moment = snapshot.digest == Some(files.list()?.digest());
        Ok(Copied {
            snapshot,
            is_of_one_moment,
            unreadable,
        })
    })
    .await
}
