//! Keeps one volume for each `tools` image, which all its sandboxes mount read-only.
//!
//! The guest fills it, and gives the copy its name last, so one that a crash cut short is made again.
//! The engine refuses to remove a volume that a container has, and a [`Lease`] keeps it until then.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use arq_wire::pod::DONE;
use bollard::models::{Mount, Volume};
use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use super::client::BULK_TIMEOUT;
use super::helper::{Helper, Helpers};
use super::mounts::{self, RUNTIME_DIR, Seed};
use super::objects::Objects;
use crate::config::Mode;
use crate::engine::archive::Archive;
use crate::engine::labels::{Naming, ROLE, is_too_new, label, role};
use crate::engine::tools::{self, Step};
use crate::engine::{ContainerSpec, Content, EngineError, FileEntry, SandboxMeta};
use crate::model::digest;
use crate::model::names::{ImageName, ProfileName};

/// Where a sandbox has the whole volume. Only a mount by name tells the engine that it is in use.
const VOLUME_DIR: &str = "/.arq-tools";
/// The guest gives up on an agent sooner, but an image can put something else in its place.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TRIED: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// What this gateway knows of one volume.
#[derive(Default)]
struct Slot {
    /// Shared by leases, and held alone while the volume is removed.
    in_use: Arc<RwLock<()>>,
    /// The volume as the engine described it once it was whole. Held while it is filled.
    whole: tokio::sync::Mutex<Option<Volume>>,
}

pub struct ToolsVolumes {
    objects: Objects,
    /// By the volume's name.
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    /// The volume that each profile used last. It stays, so that the next sandbox waits for no copy.
    latest: Mutex<HashMap<ProfileName, String>>,
    /// The `tools` images whose agents have run in an image, with that image.
    tried: Mutex<LruCache<(ImageName, ImageName), ()>>,
}

/// A whole volume, which is not removed for as long as this exists.
pub struct Lease {
    /// What a container needs to have the agents.
    pub mounts: Vec<Mount>,
    _in_use: OwnedRwLockReadGuard<()>,
}

impl ToolsVolumes {
    pub fn new(objects: Objects) -> Self {
        Self {
            objects,
            slots: Mutex::default(),
            latest: Mutex::default(),
            tried: Mutex::new(LruCache::new(MAX_TRIED)),
        }
    }

    /// Fills the volume if need be, and fails unless its agents run in `spec`'s image.
    /// `None` if `spec` needs no volume.
    pub async fn lease(
        &self,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
        guest: &'static [u8],
    ) -> Result<Option<Lease>, EngineError> {
        let Some(image) = tools::image_to_add(spec) else {
            return Ok(None);
        };
        let instance = self.objects.names.instance();
        let name = format!("arq-{instance}-tools-{}", digest::short([&**image]));
        let profile = sandbox.name.profile.clone();
        self.latest.lock().insert(profile, name.clone());
        let slot = self.slots.lock().entry(name.clone()).or_default().clone();
        let in_use = slot.in_use.clone().read_owned().await;

        let helpers = || Helpers::for_spec(&self.objects, sandbox, spec);
        let mut whole = slot.whole.lock().await;
        let volume = match (self.inspect(&name).await?, &*whole) {
            // `docker volume prune` may have taken the one that was whole.
            (Some(found), Some(known)) if found.created_at == known.created_at => found,
            _ => self.fill(helpers(), image, &name, guest).await?,
        };
        *whole = Some(volume.clone());
        drop(whole);

        let pair = (image.clone(), spec.image.clone());
        if self.tried.lock().get(&pair).is_none() {
            let mounts = self.mounts(&volume, RUNTIME_DIR, spec);
            self.try_agents(helpers(), mounts).await?;
            self.tried.lock().put(pair, ());
        }
        Ok(Some(Lease {
            mounts: self.mounts(&volume, VOLUME_DIR, spec),
            _in_use: in_use,
        }))
    }

    /// Takes note of the volumes among `listed` that an earlier run of the gateway made.
    pub fn adopt(&self, listed: &[Volume]) {
        let is_ours =
            |it: &&Volume| label(&it.labels, ROLE) == role::TOOLS && !is_too_new(&it.labels);
        let mut slots = self.slots.lock();
        for volume in listed.iter().filter(is_ours) {
            slots.entry(volume.name.clone()).or_default();
        }
    }

    /// Removes each volume that no container has, unless a profile used it last.
    pub async fn collect(&self) {
        let slots = self.slots.lock().clone();
        for (name, slot) in slots {
            let is_latest = self.latest.lock().values().any(|latest| *latest == name);
            if !is_latest
                && let Ok(_alone) = slot.in_use.try_write()
                && self.objects.remove_volume(&name).await.is_ok()
            {
                *slot.whole.lock().await = None;
                let mut slots = self.slots.lock();
                // More than the map and this loop have it only if a lease is waiting for it.
                if Arc::strong_count(&slot) == 2 {
                    slots.remove(&name);
                }
            }
        }
    }

    async fn inspect(&self, name: &str) -> Result<Option<Volume>, EngineError> {
        let client = &self.objects.client;
        let api = client.api()?;
        client.call_optional(api.inspect_volume(name)).await
    }

    /// Has the guest copy the agents of `image`, unless the volume has them already.
    async fn fill<'a>(
        &self,
        mut helpers: Helpers<'a>,
        image: &'a ImageName,
        name: &str,
        guest: &'static [u8],
    ) -> Result<Volume, EngineError> {
        let mut archive = Archive::new();
        let guest = FileEntry {
            path: "guest".into(),
            mode: 0o555,
            content: Content::File(Bytes::from_static(guest)),
        };
        archive.add(RUNTIME_DIR, &guest, (0, 0))?;
        helpers.image = Some(image);
        helpers.arguments = vec![Step::Copy.command().into(), "lasting".into()];
        let copy = |helper: Helper<'a>| async move {
            helper.upload(archive).await?;
            run(&helper, Step::Copy).await
        };
        let mounts = vec![self.mount(name, RUNTIME_DIR)];
        helpers.with(mounts, copy).await?;
        let client = &self.objects.client;
        let api = client.api()?;
        client.call(api.inspect_volume(name)).await
    }

    /// This runs the image's loader and libraries, so the helper has no rights and nobody's files.
    async fn try_agents(
        &self,
        mut helpers: Helpers<'_>,
        mounts: Vec<Mount>,
    ) -> Result<(), EngineError> {
        helpers.arguments = vec![Step::Try.command().into()];
        let helper = helpers.make_unprivileged(mounts).await?;
        let tried = run(&helper, Step::Try).await;
        self.objects.remove_container(&helper.name).await.and(tried)
    }

    fn mount(&self, name: &str, target: &str) -> Mount {
        let labels = self.objects.names.shared_labels(role::TOOLS);
        mounts::volume(name.into(), target, labels, Seed::Nothing)
    }

    /// The volume at `target`, and each of its folders in its place, all read-only.
    fn mounts(&self, volume: &Volume, target: &str, spec: &ContainerSpec) -> Vec<Mount> {
        let by_name = Mount {
            read_only: Some(true),
            ..self.mount(&volume.name, target)
        };
        let folders = tools::folders(spec).map(|(folder, path)| {
            let source = format!("{}/{folder}", volume.mountpoint);
            mounts::bind(source, path.into(), Mode::Ro)
        });
        [by_name].into_iter().chain(folders).collect()
    }
}

async fn run(helper: &Helper<'_>, step: Step) -> Result<(), EngineError> {
    let timeout = match step {
        Step::Copy => BULK_TIMEOUT,
        Step::Try => TRIAL_TIMEOUT,
    };
    let output = helper.run_within(timeout).await?;
    if !output.lines().any(|line| line == DONE) {
        return Err(step.failure(&output).into());
    }
    Ok(())
}
