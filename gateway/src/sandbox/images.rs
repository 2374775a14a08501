//! What a profile's sandboxes are made from: its image, pulled or built once, and its skeleton.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::broadcast;

use super::tree::{self, Ignored};
use crate::config::Profile;
use crate::engine::{Content, FileEntry, ImageStore};
use crate::model::error::Error;
use crate::model::names::ImageName;
use crate::model::{digest, text};
use crate::runtime::{DiskQueue, SingleFlight, Tasks};
use crate::store::state_dir;

/// A watcher that falls further behind than this misses lines.
const PROGRESS_LINES: usize = 256;
const DISK_THREADS: usize = 4;

/// The profile's `image`, or the path of its `dockerfile`.
pub fn source(profile: &Profile) -> String {
    match (&profile.image, &profile.dockerfile) {
        (Some(image), _) => image.to_string(),
        (None, Some(dockerfile)) => dockerfile.display().to_string(),
        (None, None) => String::new(),
    }
}

/// A Dockerfile and the files around it.
struct BuildContext {
    /// Made from a hash of all the rest, so an image is built again only when something changed.
    tag: ImageName,
    dockerfile: String,
    files: Vec<FileEntry>,
}

/// However many ask at once, each folder is read once and each image fetched once.
pub struct Images {
    /// `None` if the engine fetches images by itself.
    store: Option<Arc<dyn ImageStore>>,
    state_dir: PathBuf,
    tasks: Tasks,
    disk: DiskQueue,
    contexts: SingleFlight<PathBuf, Result<Arc<BuildContext>, Error>>,
    skeletons: SingleFlight<PathBuf, Result<Vec<FileEntry>, Error>>,
    fetches: SingleFlight<ImageName, Result<(), Error>>,
    /// Lines, each with the [`source`] that it is about.
    progress: broadcast::Sender<(String, String)>,
}

impl Images {
    pub fn new(store: Option<Arc<dyn ImageStore>>, state_dir: PathBuf, tasks: Tasks) -> Self {
        Self {
            store,
            state_dir,
            tasks,
            disk: DiskQueue::new(DISK_THREADS),
            contexts: SingleFlight::default(),
            skeletons: SingleFlight::default(),
            fetches: SingleFlight::default(),
            progress: broadcast::Sender::new(PROGRESS_LINES),
        }
    }

    pub fn watch(&self, profile: &Profile) -> ImageProgress {
        ImageProgress {
            source: source(profile),
            lines: self.progress.subscribe(),
        }
    }

    /// The profile's `image`, or the tag that its `dockerfile` is built under.
    pub async fn tag(&self, profile: &Profile) -> Result<ImageName, Error> {
        Ok(self.resolve(profile).await?.0)
    }

    /// The image's id, if the engine has it.
    pub async fn find(&self, profile: &Profile) -> Result<Option<ImageName>, Error> {
        let tag = self.tag(profile).await?;
        match &self.store {
            Some(store) => Ok(store.find(&tag).await?),
            None => Ok(Some(tag)),
        }
    }

    /// The image's id, once it has been pulled or built if need be.
    pub async fn ensure(&self, profile: &Profile) -> Result<ImageName, Error> {
        let (tag, context) = self.resolve(profile).await?;
        let Some(store) = &self.store else {
            return Ok(tag);
        };
        if let Some(id) = store.find(&tag).await? {
            return Ok(id);
        }
        let progress = self.progress.clone();
        let work = fetch(
            store.clone(),
            tag.clone(),
            context,
            source(profile),
            progress,
        );
        let fetching = self.fetches.run(tag.clone(), work);
        // It goes on if all who wait leave, so that the next login need not begin again.
        self.tasks.spawn_until_stopping(fetching.clone());
        fetching.await?;
        store.find(&tag).await?.ok_or_else(|| {
            Error::unavailable(format!(
                "the image {tag} vanished as soon as it was fetched"
            ))
            .with_hint("try again")
        })
    }

    /// The files for a new home.
    pub async fn skeleton(&self, profile: &Profile) -> Result<Vec<FileEntry>, Error> {
        let Some(dir) = profile.skeleton.clone() else {
            return Ok(Vec::new());
        };
        let state_dir = self.state_dir.clone();
        let disk = self.disk.clone();
        let key = dir.clone();
        let reading = async move {
            let shown = dir.display().to_string();
            let read = disk.run(move || tree::read(&dir, &state_dir, &Ignored::default()));
            read.await.map_err(|why| {
                Error::invalid(format!("cannot read the skeleton {shown} ({why})"))
                    .with_hint("correct the profile's `skeleton`")
            })
        };
        self.skeletons.run(key, reading).await
    }

    /// The image's tag, and what to build it from if it is not pulled.
    async fn resolve(
        &self,
        profile: &Profile,
    ) -> Result<(ImageName, Option<Arc<BuildContext>>), Error> {
        if let Some(image) = &profile.image {
            return Ok((image.clone(), None));
        }
        let dockerfile = profile.dockerfile.clone().unwrap_or_default();
        let state_dir = self.state_dir.clone();
        let disk = self.disk.clone();
        let key = dockerfile.clone();
        let reading = async move {
            let shown = dockerfile.display().to_string();
            let read = disk.run(move || read_build_context(&dockerfile, &state_dir));
            read.await.map(Arc::new).map_err(|why| {
                Error::invalid(format!("cannot read {shown} and its folder ({why})"))
                    .with_hint("correct the profile's `dockerfile`")
            })
        };
        let context = self.contexts.run(key, reading).await?;
        Ok((context.tag.clone(), Some(context)))
    }
}

async fn fetch(
    store: Arc<dyn ImageStore>,
    tag: ImageName,
    context: Option<Arc<BuildContext>>,
    source: String,
    lines: broadcast::Sender<(String, String)>,
) -> Result<(), Error> {
    // Another fetch may have ended since the caller looked.
    if store.find(&tag).await?.is_some() {
        return Ok(());
    }
    let progress = |line: &str| {
        let _ = lines.send((source.clone(), text::sanitize(&format!("{line:.200}"))));
    };
    let verb = context.as_ref().map_or("pulling", |_| "building");
    tracing::info!(image = &*tag, "{verb} the image");
    progress(&format!("{verb} the image {tag}"));
    match &context {
        Some(it) => {
            store
                .build(&tag, &it.dockerfile, &it.files, &progress)
                .await?
        }
        None => store.pull(&tag, &progress).await?,
    }
    Ok(())
}

fn read_build_context(dockerfile: &Path, state_dir: &Path) -> io::Result<BuildContext> {
    // So that a missing Dockerfile is named as such, and not by the engine.
    text::read_bytes(dockerfile)?;
    let dir = state_dir::dir_of(dockerfile);
    let name = dockerfile.file_name().unwrap_or_default().to_string_lossy();
    let mut ignored = match text::read(&dir.join(".dockerignore")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ignored::default(),
        rules => Ignored::parse(&rules?)?,
    };
    ignored.keep(&name)?;
    let files = tree::read(dir, state_dir, &ignored)?;
    let hash = digest::short(files.iter().map(hash_of).chain([name.to_string()]));
    Ok(BuildContext {
        tag: format!("arq-built:{hash}")
            .parse()
            .map_err(io::Error::other)?,
        dockerfile: name.into_owned(),
        files,
    })
}

fn hash_of(file: &FileEntry) -> String {
    let (kind, data) = match &file.content {
        Content::Folder => ("folder", &[][..]),
        Content::File(data) => ("file", &data[..]),
        Content::Link(target) => ("link", target.as_os_str().as_encoded_bytes()),
    };
    digest::short([
        file.path.as_os_str().as_encoded_bytes(),
        &file.mode.to_be_bytes(),
        kind.as_bytes(),
        data,
    ])
}

/// The progress of the pull or build of one profile's image.
pub struct ImageProgress {
    source: String,
    lines: broadcast::Receiver<(String, String)>,
}

impl ImageProgress {
    /// Waits for the next line, for ever if nothing is being fetched.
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
