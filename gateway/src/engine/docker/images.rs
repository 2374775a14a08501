//! Finds, pulls and builds images.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::{BuildImageOptions, CreateImageOptions};
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::client::{BULK_TIMEOUT, Client};
use crate::engine::archive::Archive;
use crate::engine::labels::Labels;
use crate::engine::{EngineError, FileEntry, ImageStore, Progress};
use crate::model::error::Error;
use crate::model::names::ImageName;

pub struct Images {
    pub client: Arc<Client>,
    /// The labels of the images that are built.
    pub labels: Labels,
}

#[async_trait]
impl ImageStore for Images {
    async fn find(&self, name: &ImageName) -> Result<Option<ImageName>, EngineError> {
        // Each sandbox, and `check`, starts here. Podman does not put a helper's files into its
        // volumes, and makes a missing mount source instead of refusing it.
        if self.client.capabilities().await?.is_podman {
            let error = Error::invalid("sandboxes cannot be made on Podman");
            return Err(error
                .with_hint("use Docker, or a profile with `container`")
                .into());
        }
        let api = self.client.api()?;
        let found = self.client.call_optional(api.inspect_image(name)).await?;
        Ok(found.and_then(|image| image.id?.parse().ok()))
    }

    async fn pull(&self, name: &ImageName, progress: Progress<'_>) -> Result<(), EngineError> {
        // With no tag, the engine pulls every tag.
        let tagged = name
            .rsplit('/')
            .next()
            .is_some_and(|last| last.contains(':'));
        let options = CreateImageOptions {
            from_image: Some(name.to_string()),
            tag: (!tagged).then(|| "latest".into()),
            ..Default::default()
        };
        let lines = self
            .client
            .api()?
            .create_image(Some(options), None, None)
            .map_ok(|step| {
                let under_way = step
                    .progress_detail
                    .is_some_and(|detail| detail.current.is_some());
                step.status
                    .filter(|_| !under_way)
                    .map(|status| format!("{} {status}", step.id.unwrap_or_default()))
            });
        let failure = |why: &str| {
            Error::unavailable(format!("cannot pull the image {name} ({why:.300})")).with_hint(
                "pull or build it on the gateway's engine, or correct the profile's `image`",
            )
        };
        self.follow(lines, progress, failure).await
    }

    async fn build(
        &self,
        tag: &ImageName,
        dockerfile: &str,
        context: &[FileEntry],
        progress: Progress<'_>,
    ) -> Result<(), EngineError> {
        let mut archive = Archive::new();
        for entry in context {
            archive.add("", entry, (0, 0))?;
        }
        let options = BuildImageOptions {
            dockerfile: dockerfile.into(),
            t: Some(tag.to_string()),
            rm: true,
            forcerm: true,
            labels: Some(self.labels.clone()),
            ..Default::default()
        };
        let api = self.client.api()?;
        let lines = api
            .build_image(options, None, Some(bollard::body_full(archive.finish()?)))
            .map_ok(|step| step.stream);
        let failure = |why: &str| {
            Error::invalid(format!(
                "the profile's dockerfile did not build ({why:.300})"
            ))
            .with_hint("correct it")
        };
        self.follow(lines, progress, failure).await
    }
}

impl Images {
    /// Passes the lines of a pull or a build on to `progress`. `failure` words the engine's reason.
    async fn follow(
        &self,
        lines: impl Stream<Item = Result<Option<String>, ApiError>>,
        progress: Progress<'_>,
        failure: impl Fn(&str) -> Error,
    ) -> Result<(), EngineError> {
        let following = async {
            let mut lines = pin!(lines);
            while let Some(text) = lines.next().await.transpose()? {
                text.iter()
                    .flat_map(|text| text.lines())
                    .filter(|line| !line.trim().is_empty())
                    .for_each(progress);
            }
            Ok(())
        };
        match tokio::time::timeout(BULK_TIMEOUT, following).await {
            Ok(Ok(())) => Ok(()),
            Err(_) | Ok(Err(ApiError::RequestTimeoutError)) => {
                Err(failure("it took too long").into())
            }
            Ok(Err(
                ApiError::DockerStreamError { error: why }
                | ApiError::DockerResponseServerError { message: why, .. },
            )) => Err(failure(&why).into()),
            Ok(Err(error)) => Err(self.client.explain(error)),
        }
    }
}
