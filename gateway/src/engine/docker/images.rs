//! Finds, pulls and builds images.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::{
    BuildImageOptions, BuilderVersion, CreateImageOptions, ListImagesOptions, RemoveImageOptions,
    TagImageOptions,
};
use futures_util::{Stream, StreamExt, TryStreamExt};

use super::buildkit::{self, Narrator};
use super::client::{BULK_TIMEOUT, Client};
use super::credentials::Credentials;
use crate::engine::archive::Archive;
use crate::engine::labels::Labels;
use crate::engine::{Content, EngineError, FileEntry, ImageStore, Progress};
use crate::model::error::Error;
use crate::model::images::{self, Reference};
use crate::model::names::ImageName;
use crate::model::text;

pub struct Images {
    pub client: Arc<Client>,
    /// The labels of the images that are built.
    pub labels: Labels,
    pub credentials: Credentials,
}

#[async_trait]
impl ImageStore for Images {
    async fn find(&self, name: &ImageName) -> Result<Option<ImageName>, EngineError> {
        // Each sandbox, and `check`, starts here.
        if self.client.capabilities().await?.is_old_podman() {
            let error = Error::invalid("sandboxes need Podman 5.4 or later");
            return Err(error.with_hint("upgrade it, or use Docker").into());
        }
        if self.client.capabilities().await?.is_snap() {
            let error = Error::invalid(
                "the snap of Docker cannot start a container with no-new-privileges",
            );
            return Err(error.with_hint("install Docker from a .deb").into());
        }
        let api = self.client.api()?;
        let found = self.client.call_optional(api.inspect_image(name)).await?;
        Ok(found.and_then(|image| image.id?.parse().ok()))
    }

    async fn pull(&self, name: &ImageName, progress: Progress<'_>) -> Result<(), EngineError> {
        if Reference::parse(name).is_shipped() {
            let error = Error::not_found(format!(
                "the image {name} is not on the engine, and is never pulled"
            ));
            return Err(error
                .with_hint("have the operator build it with sandbox/agents/build.sh")
                .into());
        }
        let options = CreateImageOptions {
            from_image: Some(images::with_tag(name).to_string()),
            ..Default::default()
        };
        let registry = Reference::parse(name).registry;
        let found = self.credentials.find(Some(registry)).await;
        let login = found.credentials.into_values().next();
        let hint = match (&login, found.problem) {
            (Some(_), _) => format!(
                "correct its name, or have the operator renew the gateway's login to {registry}"
            ),
            (None, Some(problem)) => format!("correct its name, or tell the operator: {problem}"),
            (None, None) => format!(
                "correct its name, or have the operator build it on the gateway's engine or run `docker login {registry}` as the gateway's user"
            ),
        };
        let lines = self
            .client
            .api()?
            .create_image(Some(options), None, login)
            .map_ok(|step| {
                let under_way = step
                    .progress_detail
                    .is_some_and(|detail| detail.current.is_some());
                step.status
                    .filter(|_| !under_way)
                    .map(|status| format!("{} {status}", step.id.unwrap_or_default()))
            });
        let failure = |why: &str| {
            Error::unavailable(format!("cannot pull the image {name} ({why:.300})"))
                .with_hint(&hint)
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
        let build = |builder| self.build_with(builder, tag, dockerfile, context, progress);
        if self.client.capabilities().await?.is_podman {
            return build(BuilderVersion::BuilderV1).await;
        }
        match build(BuilderVersion::BuilderBuildKit).await {
            Err(error)
                if buildkit::lacks_user_files(&error.to_string())
                    && buildkit::construct_in(&text_of(dockerfile, context)).is_none() =>
            {
                build(BuilderVersion::BuilderV1).await
            }
            built => built,
        }
    }

    async fn unused_builds(&self) -> Result<Vec<(ImageName, u64)>, EngineError> {
        let api = self.client.api()?;
        let own = self
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let options = ListImagesOptions {
            filters: Some([("label".into(), own.collect())].into()),
            ..Default::default()
        };
        let images = self.client.call(api.list_images(Some(options))).await?;
        let containers = self.client.containers(Default::default()).await?;
        let mut unused = Vec::new();
        for image in images {
            if containers
                .iter()
                .all(|it| it.image_id.as_ref() != Some(&image.id))
            {
                // An image that someone built on top of ours has its labels too.
                let tags = image
                    .repo_tags
                    .iter()
                    // Podman spells out the registry.
                    .map(|it| it.trim_start_matches("docker.io/library/"))
                    .filter(|it| it.starts_with("arq-built:") && !it.ends_with("-unchecked"));
                let size = image.size.try_into().unwrap_or_default();
                unused.extend(tags.filter_map(|it| Some((it.parse().ok()?, size))));
            }
        }
        Ok(unused)
    }

    async fn remove(&self, tag: &ImageName) -> Result<(), EngineError> {
        let api = self.client.api()?;
        let removing = api.remove_image(tag, None::<RemoveImageOptions>, None);
        self.client.call_optional(removing).await.map(drop)
    }
}

impl Images {
    async fn build_with(
        &self,
        builder: BuilderVersion,
        tag: &ImageName,
        dockerfile: &str,
        context: &[FileEntry],
        progress: Progress<'_>,
    ) -> Result<(), EngineError> {
        let mut archive = Archive::new();
        for entry in context {
            archive.add("", entry, (0, 0))?;
        }
        // The image gets its real tag last, so that a build which is given up cannot take that.
        let unchecked = format!("{tag}-unchecked");
        let options = BuildImageOptions {
            dockerfile: dockerfile.into(),
            t: Some(unchecked.clone()),
            rm: true,
            forcerm: true,
            labels: Some(self.labels.clone()),
            session: (builder == BuilderVersion::BuilderBuildKit)
                .then(|| format!("arq-{:032x}", rand::random::<u128>())),
            version: builder,
            ..Default::default()
        };
        let construct = buildkit::construct_in(&text_of(dockerfile, context));
        let found = self.credentials.find(None).await;
        let api = self.client.api()?;
        let body = bollard::body_full(archive.finish()?);
        let mut narrator = Narrator::default();
        let messages = api.build_image(options, Some(found.credentials), Some(body));
        let lines = messages.map(|message| match (message?, construct) {
            (message, Some(construct)) if buildkit::is_legacy(&message) => {
                let error = format!("it has {construct}, and the engine has no BuildKit");
                Err(ApiError::DockerStreamError { error })
            }
            (message, _) => Ok(Some(narrator.text_of(message))),
        });
        let failure = |why: &str| {
            let hint = match (construct, &found.problem) {
                (Some(construct), _) if why.contains("parse error") => format!(
                    "correct it; if the engine's BuildKit is too old for {construct}, \
                     begin it with `# syntax=docker/dockerfile:1`"
                ),
                (_, Some(problem)) => format!("correct it, and note that {problem}"),
                _ => "correct it".into(),
            };
            Error::invalid(format!(
                "the profile's dockerfile did not build ({why:.400})"
            ))
            .with_hint(hint)
        };
        self.follow(lines, progress, failure).await?;
        let (repo, tag) = tag.split_once(':').unzip();
        let options = TagImageOptions {
            repo: repo.map(String::from),
            tag: tag.map(String::from),
        };
        self.client
            .call(api.tag_image(&unchecked, Some(options)))
            .await?;
        let untagging = api.remove_image(&unchecked, None::<RemoveImageOptions>, None);
        self.client.call(untagging).await?;
        Ok(())
    }
}

fn text_of(dockerfile: &str, context: &[FileEntry]) -> String {
    let entry = context.iter().find(|it| it.path == Path::new(dockerfile));
    match entry.map(|it| &it.content) {
        Some(Content::File(bytes)) => text::decode(bytes),
        _ => String::new(),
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
