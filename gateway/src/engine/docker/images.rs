//! Finds, pulls and builds images.

use std::pin::pin;
use std::time::Duration;

use bollard::errors::Error;
use bollard::query_parameters::{BuildImageOptions, CreateImageOptions};
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::Docker;
use crate::engine::archive::Archive;
use crate::engine::labels::Naming;
use crate::engine::{EngineError, FileEntry, Progress};
use crate::model::names::ImageName;

const FETCH_TIMEOUT: Duration = Duration::from_secs(3600);

impl Docker {
    pub(super) async fn image_id(
        &self,
        name: &ImageName,
    ) -> Result<Option<ImageName>, EngineError> {
        // Each sandbox, and `check`, starts here. Podman does not put a helper's files into its
        // volumes, and makes a missing mount source instead of refusing it.
        if self.capabilities().await?.is_podman {
            return Err(EngineError::failed(
                "sandboxes cannot be made on Podman; use Docker, or a profile with `container`"
                    .into(),
            ));
        }
        let found = self
            .call_optional(self.client()?.inspect_image(name))
            .await?;
        Ok(found.and_then(|image| image.id?.parse().ok()))
    }

    pub(super) async fn pull_image(
        &self,
        name: &ImageName,
        progress: Progress<'_>,
    ) -> Result<(), EngineError> {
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
            .client()?
            .create_image(Some(options), None, None)
            .map_ok(|step| {
                let under_way = step
                    .progress_detail
                    .is_some_and(|detail| detail.current.is_some());
                step.status
                    .filter(|_| !under_way)
                    .map(|status| format!("{} {status}", step.id.unwrap_or_default()))
            });
        self.follow(lines, progress, |why| format!("cannot pull the image {name} ({why}); pull or build it on the gateway's engine, or correct the profile's `image`")).await
    }

    pub(super) async fn build_image(
        &self,
        tag: &ImageName,
        dockerfile: &str,
        context: &[FileEntry],
        progress: Progress<'_>,
    ) -> Result<(), EngineError> {
        let mut archive = Archive::new();
        context
            .iter()
            .try_for_each(|entry| archive.add("", entry, (0, 0)))?;
        let options = BuildImageOptions {
            dockerfile: dockerfile.into(),
            t: Some(tag.to_string()),
            rm: true,
            forcerm: true,
            labels: Some(self.own_label()),
            ..Default::default()
        };
        let client = self.client()?;
        let lines = client
            .build_image(options, None, Some(bollard::body_full(archive.finish()?)))
            .map_ok(|step| step.stream);
        self.follow(lines, progress, |why| {
            format!("the profile's dockerfile did not build ({why}); correct it")
        })
        .await
    }

    async fn follow(
        &self,
        lines: impl Stream<Item = Result<Option<String>, Error>>,
        progress: Progress<'_>,
        words: impl Fn(&str) -> String,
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
        match tokio::time::timeout(FETCH_TIMEOUT, following).await {
            Ok(Ok(())) => Ok(()),
            Err(_) | Ok(Err(Error::RequestTimeoutError)) => {
                Err(EngineError::failed(words("it took too long")))
            }
            Ok(Err(
                Error::DockerStreamError { error: why }
                | Error::DockerResponseServerError { message: why, .. },
            )) => Err(EngineError::failed(words(&format!("{why:.300}")))),
            Ok(Err(error)) => Err(self.explain(error)),
        }
    }
}
