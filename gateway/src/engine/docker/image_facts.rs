//! Reads, once for each image, what decides a sandbox's user and volumes.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use arq_wire::account::{Account, ImageUsers};
use lru::LruCache;
use parking_lot::Mutex;

use super::helper::{Helper, Helpers};
use super::objects::Objects;
use crate::engine::{ContainerSpec, EngineError, SandboxMeta};
use crate::model::error::Error;
use crate::model::names::ImageName;

const MAX_IMAGES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// What an image says about the containers that are made of it.
pub struct ImageFacts {
    users: ImageUsers,
    /// The paths of its `VOLUME`s, as it spells them.
    pub volumes: Vec<String>,
}

impl ImageFacts {
    /// The user that a container of this image and `spec` runs as.
    pub fn account(&self, spec: &ContainerSpec) -> Result<Account, Error> {
        let account = self.users.account(spec.run_as.as_deref());
        account.map_err(Error::invalid)
    }
}

/// The facts of the images that were used last. An image's id fixes them, so none goes stale.
pub struct ImageCache(Mutex<LruCache<ImageName, Arc<ImageFacts>>>);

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
        if let Some(facts) = self.0.lock().get(&spec.image) {
            return Ok(facts.clone());
        }
        let helpers = Helpers::for_spec(objects, sandbox, spec);
        let api = objects.client.api()?;
        let (users, image) = tokio::join!(
            helpers.with(Vec::new(), read_users),
            objects.client.call(api.inspect_image(&spec.image))
        );
        let facts = Arc::new(ImageFacts {
            users: users?,
            volumes: image?.config.and_then(|it| it.volumes).unwrap_or_default(),
        });
        self.0.lock().put(spec.image.clone(), facts.clone());
        Ok(facts)
    }
}

async fn read_users(helper: Helper<'_>) -> Result<ImageUsers, EngineError> {
    Ok(ImageUsers {
        passwd: helper.read_text("/etc/passwd").await?,
        group: helper.read_text("/etc/group").await?,
        has_bash: helper.mode_of(Path::new("/bin/bash")).await?.is_some(),
    })
}
