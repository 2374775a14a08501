//! Reads, once for each image and `run_as`, what decides a sandbox's user and volumes.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use arq_wire::account::{Account, ImageUsers};
use lru::LruCache;
use parking_lot::Mutex;

use super::helper::{Helper, Helpers};
use super::objects::Objects;
use crate::engine::{ContainerSpec, EngineError, SandboxMeta, WORKSPACE};
use crate::model::error::Error;
use crate::model::names::{ImageName, RunAs};

const MAX_IMAGES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// What an image says about the containers that are made of it.
pub struct ImageFacts {
    /// The user that they run as.
    pub account: Account,
    /// Whether the image may have files in the workspace or home that are not that user's.
    pub has_foreign_files: bool,
    /// The paths of its `VOLUME`s, as it spells them.
    pub volumes: Vec<String>,
}

type Key = (ImageName, Option<RunAs>);

/// The facts of the images that were used last. An image's id fixes them, so none goes stale.
pub struct ImageCache(Mutex<LruCache<Key, Arc<ImageFacts>>>);

impl Default for ImageCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_IMAGES)))
    }
}

impl ImageCache {
    /// The facts of `spec`'s image. Reading them takes a helper, which is `sandbox`'s.
    pub async fn get(
        &self,
        objects: &Objects,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Arc<ImageFacts>, EngineError> {
        let key = (spec.image.clone(), spec.run_as.clone());
        if let Some(facts) = self.0.lock().get(&key) {
            return Ok(facts.clone());
        }
        let helpers = Helpers::for_spec(objects, sandbox, spec);
        let api = objects.client.api()?;
        let (read, image) = tokio::join!(
            helpers.with(Vec::new(), |helper| read_files(helper, spec)),
            objects.client.call(api.inspect_image(&spec.image))
        );
        let (account, has_foreign_files) = read?;
        let facts = Arc::new(ImageFacts {
            account,
            has_foreign_files,
            volumes: image?.config.and_then(|it| it.volumes).unwrap_or_default(),
        });
        self.0.lock().put(key, facts.clone());
        Ok(facts)
    }

    /// The `USER` of `spec`'s image, unless that is root under any name.
    pub async fn user(
        &self,
        objects: &Objects,
        sandbox: &SandboxMeta,
        spec: &ContainerSpec,
    ) -> Result<Option<RunAs>, EngineError> {
        let api = objects.client.api()?;
        let image = objects.client.call(api.inspect_image(&spec.image)).await?;
        let user = image.config.and_then(|it| it.user?.parse::<RunAs>().ok());
        let Some(user) = user.filter(|it| !it.is_root()) else {
            return Ok(None);
        };
        let as_user = ContainerSpec {
            run_as: Some(user.clone()),
            ..spec.clone()
        };
        let facts = self.get(objects, sandbox, &as_user).await?;
        Ok((facts.account.uid != 0).then_some(user))
    }
}

/// The account, and whether there may be foreign files.
async fn read_files(
    helper: Helper<'_>,
    spec: &ContainerSpec,
) -> Result<(Account, bool), EngineError> {
    let users = ImageUsers {
        passwd: helper.read_text("/etc/passwd").await?,
        group: helper.read_text("/etc/group").await?,
        has_bash: helper.mode_of(Path::new("/bin/bash")).await?.is_some(),
    };
    let account = users.account(spec.run_as.as_deref());
    let account = account.map_err(Error::invalid)?;
    let is_all_owned = helper.is_all_owned_by(WORKSPACE, account.uid).await?
        && helper.is_all_owned_by(&account.home, account.uid).await?;
    Ok((account, !is_all_owned))
}
