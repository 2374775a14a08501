//! A profile's image: found, or pulled or built once however many wait for it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::sync::broadcast;
use tracing::Instrument;

use super::tree::{self, Ignored};
use crate::config::Profile;
use crate::engine::{Content, Engine, FileEntry};
use crate::model::digest;
use crate::model::error::{Error, failure};
use crate::model::names::ImageName;
use crate::model::text;
use crate::store::state_dir;
use parking_lot::Mutex;

/// A watcher that falls further behind than this misses lines.
const PROGRESS_LINES: usize = 256;

type Fetch = Shared<BoxFuture<'static, Result<(), Error>>>;

pub struct Images {
    engine: Arc<dyn Engine>,
    state_dir: PathBuf,
    fetches: Mutex<HashMap<ImageName, Fetch>>,
    /// Lines, each with the [`source`] that it is about.
    progress: broadcast::Sender<(String, String)>,
}

/// The name of the Dockerfile, and the files around it.
type BuildContext = (String, Vec<FileEntry>);

pub fn source(profile: &Profile) -> String {
    let dockerfile = profile
        .dockerfile
        .as_ref()
        .map(|path| path.display().to_string());
    profile
        .image
        .as_ref()
        .map(ToString::to_string)
        .or(dockerfile)
        .unwrap_or_default()
}

impl Images {
    pub fn new(engine: Arc<dyn Engine>, state_dir: PathBuf) -> Self {
        Self {
            engine,
            state_dir,
            fetches: Mutex::default(),
            progress: broadcast::Sender::new(PROGRESS_LINES),
        }
    }

    pub fn watch(&self, profile: &Profile) -> ImageProgress {
        ImageProgress {
            source: source(profile),
            lines: self.progress.subscribe(),
        }
    }

    /// The image's id, if the engine has it.
    pub async fn present(&self, profile: &Profile) -> Result<Option<ImageName>, Error> {
        Ok(self.engine.image(&self.name(profile).await?.0).await?)
    }

    /// The profile's `image`, or the tag that its `dockerfile` is built under.
    pub async fn tag(&self, profile: &Profile) -> Option<ImageName> {
        Some(self.name(profile).await.ok()?.0)
    }

    pub async fn ensure(&self, profile: &Profile) -> Result<ImageName, Error> {
        let (name, context) = self.name(profile).await?;
        if let Some(id) = self.engine.image(&name).await? {
            return Ok(id);
        }
        self.fetch(&name, context, source(profile)).await?;
        self.engine.image(&name).await?.ok_or_else(|| {
            failure!("the image {name} vanished as soon as it was fetched; try again")
        })
    }

    async fn name(&self, profile: &Profile) -> Result<(ImageName, Option<BuildContext>), Error> {
        if let Some(image) = &profile.image {
            return Ok((image.clone(), None));
        }
        let (dockerfile, state_dir) = (
            profile.dockerfile.clone().unwrap_or_default(),
            self.state_dir.clone(),
        );
        let shown = dockerfile.display().to_string();
        let read = tokio::task::spawn_blocking(move || read_build_context(&dockerfile, &state_dir))
            .await
            .map_err(Error::new)?;
        let (hash, context) = read.map_err(|why| {
            failure!(
                "cannot read {shown} and its folder ({why}); correct the profile's `dockerfile`"
            )
        })?;
        Ok((
            format!("arq-built:{hash}").parse().map_err(Error::new)?,
            Some(context),
        ))
    }

    fn fetch(&self, name: &ImageName, context: Option<BuildContext>, source: String) -> Fetch {
        let mut fetches = self.fetches.lock();
        fetches.retain(|_, fetch| fetch.peek().is_none());
        let start = || {
            let (engine, name, lines) = (self.engine.clone(), name.clone(), self.progress.clone());
            let fetching = async move {
                // Another fetch may have ended since the caller looked.
                if engine.image(&name).await?.is_some() {
                    return Ok(());
                }
                let progress = |line: &str| {
                    drop(lines.send((source.clone(), text::sanitize(&format!("{line:.200}")))))
                };
                let verb = if context.is_some() {
                    "building"
                } else {
                    "pulling"
                };
                tracing::info!(image = &*name, "{verb} the image");
                progress(&format!("{verb} the image {name}"));
                Ok(match context {
                    Some((dockerfile, context)) => {
                        engine.build(&name, &dockerfile, context, &progress).await
                    }
                    None => engine.pull(&name, &progress).await,
                }?)
            };
            let fetch = fetching.in_current_span().boxed().shared();
            tokio::spawn(fetch.clone());
            fetch
        };
        fetches.entry(name.clone()).or_insert_with(start).clone()
    }
}

fn read_build_context(
    dockerfile: &Path,
    state_dir: &Path,
) -> std::io::Result<(String, BuildContext)> {
    text::read_bytes(dockerfile)?;
    let (dir, name) = (
        state_dir::dir_of(dockerfile),
        dockerfile.file_name().unwrap_or_default().to_string_lossy(),
    );
    let mut ignored = match text::read(&dir.join(".dockerignore")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ignored::default(),
        rules => Ignored::parse(&rules?)?,
    };
    ignored.keep(&name);
    let context = tree::read(dir, state_dir, &ignored)?;
    let parts = context.iter().map(
        |FileEntry {
             path,
             mode,
             content,
         }| {
            let (kind, data) = match content {
                Content::Folder => ("folder", &[][..]),
                Content::File(data) => ("file", &data[..]),
                Content::Link(target) => ("link", target.as_os_str().as_encoded_bytes()),
            };
            digest::short([
                path.as_os_str().as_encoded_bytes(),
                &mode.to_be_bytes(),
                kind.as_bytes(),
                data,
            ])
        },
    );
    Ok((
        digest::short(parts.chain([name.to_string()])),
        (name.into_owned(), context),
    ))
}

/// The progress of one profile's image.
pub struct ImageProgress {
    source: String,
    lines: broadcast::Receiver<(String, String)>,
}

impl ImageProgress {
    pub async fn next(&mut self) -> String {
        loop {
            match self.lines.recv().await {
                Ok((source, line)) if source == self.source => return line,
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
                _ => {}
            }
        }
    }
}
