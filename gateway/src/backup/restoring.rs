//! Brings a backup back onto a machine that has none of it.
//!
//! While the file `restoring` is in the state folder, no gateway starts there, and another `restore`
//! of the same gateway may overwrite what this one has made.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use arq_files::{Graft, Scope, path};

use super::folder::{Folder, Manifest, STATE, Volume, is_empty, name_of};
use crate::checkpoint::Shelves;
use crate::config::Config;
use crate::engine::{Engine, Filter, Part, Purpose};
use crate::files::{Connection, Files, Filling, job};
use crate::model::names::Instance;
use crate::sandbox::Sandboxes;
use crate::snapshot::Allowance;
use crate::store::state_dir::{self, StateDir, make_private_dir};

const MARKER: &str = "restoring";

pub fn refuse_if_restoring(state_dir: &Path) -> anyhow::Result<()> {
    ensure!(
        !state_dir.join(MARKER).exists(),
        "a restore into {} is unfinished; run `arq-gateway restore` again",
        state_dir.display()
    );
    Ok(())
}

pub struct Restoring<'a> {
    config: &'a Config,
    folder: Folder,
    manifest: Manifest,
    pub instance: Instance,
    /// Whether an earlier attempt has passed the checks, and may have made things.
    is_resumed: bool,
}

impl<'a> Restoring<'a> {
    /// Blocks. It checks all that needs no engine, and changes nothing.
    pub fn begin(config: &'a Config, path: &Path) -> anyhow::Result<Self> {
        let folder = Folder::open(path)?;
        let manifest = folder
            .manifest
            .clone()
            .context("the backup has no manifest")?;
        let instance = config
            .instance
            .clone()
            .unwrap_or_else(|| manifest.instance.clone());
        let state = &config.state_dir;
        let is_resumed = fs::read_to_string(state.join(MARKER)).is_ok_and(|it| it == *instance);
        if !is_resumed && state.exists() && !is_empty(state)? {
            bail!(
                "the state_dir {} is not empty, and restore overwrites nothing; move it away first",
                state.display()
            );
        }
        for volume in &manifest.volumes {
            let sandbox = volume.sandbox()?;
            let name = name_of(&sandbox, &volume.part);
            let profile = config
                .profiles
                .get(&sandbox.name.profile)
                .filter(|it| it.container.is_none());
            let profile = profile
                .with_context(|| format!("the config lacks the profile of {name}; add it first"))?;
            if let Part::Service(service) = &volume.part {
                ensure!(
                    profile.services.contains_key(service),
                    "the config lacks the service of {name}; add it first"
                );
            }
        }
        Ok(Self {
            config,
            folder,
            manifest,
            instance,
            is_resumed,
        })
    }

    /// Checks the engine, and then restores the state folder.
    pub async fn restore_state(&self, engine: &dyn Engine) -> anyhow::Result<(StateDir, fs::File)> {
        if !self.is_resumed {
            self.check_engine(engine).await?;
        }
        let path = &self.config.state_dir;
        make_private_dir(path).with_context(|| format!("cannot make {}", path.display()))?;
        state_dir::replace(&path.join(MARKER), self.instance.as_bytes())?;
        let lock = StateDir::open(path)?.lock()?;
        let scope = Scope::of([Graft::new(STATE, path.as_os_str().as_bytes())]);
        let (store, snapshots) = (self.folder.store.clone(), self.manifest.state.clone());
        let connection = Connection::local(scope)?;
        job::run(move |job| {
            let (repo, mut filling) = (
                store.open(Allowance::NOTHING)?,
                Filling::new(Files::open(job, connection)?),
            );
            filling.add_to(STATE);
            snapshots
                .iter()
                .try_for_each(|it| repo.send(it, &mut filling))?;
            filling.finish()
        })
        .await?;
        state_dir::replace(
            &path.join("instance"),
            format!("{}\n", self.instance).as_bytes(),
        )?;
        let state = StateDir::open(path)?;
        let own = self
            .manifest
            .volumes
            .iter()
            .filter_map(|it| Some(it.sandbox().ok()?.id));
        Shelves::open(&state)?.keep_only(&HashSet::from_iter(own))?;
        Ok((state, lock))
    }

    async fn check_engine(&self, engine: &dyn Engine) -> anyhow::Result<()> {
        let mut found = Vec::from_iter(
            engine
                .list(Filter::All)
                .await?
                .iter()
                .map(|it| name_of(&it.sandbox, &Part::Own)),
        );
        for volume in self
            .manifest
            .volumes
            .iter()
            .filter(|it| it.part == Part::SharedHome)
        {
            let sandbox = volume.sandbox()?;
            if let Some(owner) = &sandbox.owner
                && engine.has_shared_home(owner, &sandbox.name.profile).await?
            {
                found.push(name_of(&sandbox, &volume.part));
            }
        }
        found.truncate(5);
        ensure!(
            found.is_empty(),
            "the engine has volumes of the instance {}, such as those of {}, and restore overwrites nothing",
            self.instance,
            found.join(", ")
        );
        Ok(())
    }

    pub async fn restore_sandboxes(&self, sandboxes: &Sandboxes) -> anyhow::Result<()> {
        for volume in &self.manifest.volumes {
            let name = name_of(&volume.sandbox()?, &volume.part);
            let restoring = self.restore_volume(sandboxes, volume, &name).await;
            restoring
                .with_context(|| format!("cannot restore {name}; mend that, and run this again"))?;
            println!("restored {name}");
        }
        state_dir::remove(&self.config.state_dir.join(MARKER))?;
        println!(
            "Restored the backup of {}. Its sandboxes are stopped.",
            self.manifest.time
        );
        Ok(())
    }

    async fn restore_volume(
        &self,
        sandboxes: &Sandboxes,
        volume: &Volume,
        name: &str,
    ) -> anyhow::Result<()> {
        let sandbox = volume.sandbox()?;
        if volume.part == Part::Own {
            sandboxes.provide(&sandbox).await?;
        }
        let opened = sandboxes
            .open_helper(None, &sandbox, volume.part.clone(), Purpose::Fill)
            .await?;
        let connection = opened.context("its profile leaves it no volume")?;
        let (store, snapshot) = (self.folder.store.clone(), volume.snapshot.clone());
        let filling = job::run(move |job| {
            let mut filling = Filling::new(Files::open(job, connection)?);
            filling.keeps_owners = true;
            store
                .open(Allowance::NOTHING)?
                .send(&snapshot, &mut filling)?;
            filling.finish()
        });
        for at in filling.await? {
            eprintln!(
                "arq-gateway: {} of {name} is left out, as its profile has a mount or a shared home there",
                path::shown(&at)
            );
        }
        Ok(())
    }
}
