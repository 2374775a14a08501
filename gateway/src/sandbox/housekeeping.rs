//! What sandboxes take and leave beside their own files: free space, shared homes and built images.

use super::images::ImageSource;
use super::manager::Sandboxes;
use super::space::FreeSpace;
use crate::config::Size;
use crate::model::error::Error;
use crate::model::names::{ImageName, ProfileName, UserName};

impl Sandboxes {
    pub async fn free_space(&self) -> FreeSpace {
        FreeSpace::of(&*self.operations.engine, &self.operations.config.get()).await
    }

    pub async fn has_shared_home(
        &self,
        owner: &UserName,
        profile: &ProfileName,
    ) -> Result<bool, Error> {
        Ok(self
            .operations
            .engine
            .has_shared_home(owner, profile)
            .await?)
    }

    /// The images that the gateway has built, and that no profile or container has any more.
    pub async fn stale_images(&self) -> Result<Vec<(ImageName, Size)>, Error> {
        let images = &self.operations.images;
        let Some(store) = images.store() else {
            return Ok(Vec::new());
        };
        let mut unused = store.unused_builds().await?;
        let config = self.operations.config.get();
        for profile in config
            .profiles
            .values()
            .filter(|it| it.dockerfile.is_some())
        {
            let current = images.tag(&ImageSource::of(profile)).await?;
            unused.retain(|(tag, _)| *tag != current);
        }
        Ok(unused
            .into_iter()
            .map(|(tag, size)| (tag, Size(size)))
            .collect())
    }

    pub async fn remove_image(&self, tag: &ImageName) -> Result<(), Error> {
        match self.operations.images.store() {
            Some(store) => Ok(store.remove(tag).await?),
            None => Ok(()),
        }
    }
}
