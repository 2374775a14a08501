//! What a profile's sandboxes are made from: its image, pulled or built once, and its skeleton.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use tokio::sync::broadcast;

use super::build_context::{BuildContext, BuildContexts};
use super::tree::{self, Ignored};
use crate::config::Profile;
use crate::engine::{FileEntry, ImageStore};
use crate::model::error::Error;
use crate::model::names::{ImageName, UserName};
use crate::model::text;
use crate::runtime::{DiskQueue, Share, SingleFlight, Tasks};

/// A watcher that falls further behind than this misses lines.
const PROGRESS_LINES: usize = 256;
const DISK_THREADS: usize = 4;

/// Where an image comes from. It displays as a profile spells it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ImageSource {
    Named(ImageName),
    /// The path of a Dockerfile.
    Built(PathBuf),
}

impl ImageSource {
    /// The profile's own `image` or `dockerfile`.
    pub fn of(profile: &Profile) -> Self {
        match &profile.image {
            Some(image) => Self::Named(image.clone()),
            None => Self::Built(profile.dockerfile.clone().unwrap_or_default()),
        }
    }
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(image) => image.fmt(f),
            Self::Built(dockerfile) => dockerfile.display().fmt(f),
        }
    }
}

/// However many ask at once, each folder is read once and each image fetched once.
pub struct Images {
    /// `None` if the engine fetches images by itself.
    store: Option<Arc<dyn ImageStore>>,
    state_dir: PathBuf,
    tasks: Tasks,
    disk: DiskQueue,
    build_contexts: Arc<BuildContexts>,
    tags: SingleFlight<PathBuf, Result<ImageName, Error>>,
    contexts: SingleFlight<PathBuf, Result<Arc<BuildContext>, Error>>,
    skeletons: SingleFlight<PathBuf, Result<Vec<FileEntry>, Error>>,
    fetches: SingleFlight<ImageName, Result<(), Error>>,
    /// One for each user who has a fetch under way of an image that they chose.
    chosen_fetches: Share<UserName>,
    /// Lines, each with the tag that it is about.
    progress: broadcast::Sender<(ImageName, String)>,
}

impl Images {
    pub fn new(store: Option<Arc<dyn ImageStore>>, state_dir: PathBuf, tasks: Tasks) -> Self {
        Self {
            store,
            build_contexts: Arc::new(BuildContexts::new(state_dir.clone())),
            state_dir,
            tasks,
            disk: DiskQueue::new(DISK_THREADS),
            tags: SingleFlight::default(),
            contexts: SingleFlight::default(),
            skeletons: SingleFlight::default(),
            fetches: SingleFlight::default(),
            chosen_fetches: Share::new(1),
            progress: broadcast::Sender::new(PROGRESS_LINES),
        }
    }

    pub fn store(&self) -> Option<&dyn ImageStore> {
        self.store.as_deref()
    }

    /// The image's name, or the tag that it is built under.
    pub async fn tag(&self, source: &ImageSource) -> Result<ImageName, Error> {
        let dockerfile = match source {
            ImageSource::Named(image) => return Ok(image.clone()),
            ImageSource::Built(dockerfile) => dockerfile.clone(),
        };
        let contexts = self.build_contexts.clone();
        let look = move |path: &Path| contexts.tag(path).map_err(|why| bad_context(path, &why));
        self.read_once(&self.tags, dockerfile, look).await
    }

    /// The image's id, if the engine has it.
    pub async fn find(&self, source: &ImageSource) -> Result<Option<ImageName>, Error> {
        let tag = self.tag(source).await?;
        match &self.store {
            Some(store) => Ok(store.find(&tag).await?),
            None => Ok(Some(tag)),
        }
    }

    /// The image's id, once it has been pulled or built if need be. `show` gets the lines of that.
    /// A `chooser` has one fetch at a time.
    pub async fn ensure(
        &self,
        source: &ImageSource,
        chooser: Option<&UserName>,
        show: impl Fn(&str),
    ) -> Result<ImageName, Error> {
        let (tag, context) = self.resolve(source).await?;
        let Some(store) = &self.store else {
            return Ok(tag);
        };
        if let Some(id) = store.find(&tag).await? {
            return Ok(id);
        }
        let turn = match chooser {
            Some(user) => Some(self.chosen_fetches.acquire(user).await),
            None => None,
        };
        let mut lines = self.progress.subscribe();
        let work = fetch(store.clone(), tag.clone(), context, self.progress.clone());
        let fetching = self.fetches.run(tag.clone(), async move {
            let _turn = turn;
            work.await
        });
        // It goes on if all who wait leave, so that the next login need not begin again.
        self.tasks.spawn_until_stopping(fetching.clone());
        let showing = async {
            loop {
                // `self` holds the sender, so this fails only when lines have been missed.
                if let Ok((about, line)) = lines.recv().await
                    && about == tag
                {
                    show(&line);
                }
            }
        };
        tokio::select! {
            biased;
            never = showing => never,
            fetched = fetching => fetched?,
        }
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
        let read = move |dir: &Path| {
            tree::read(dir, &state_dir, &Ignored::default()).map_err(|why| {
                let shown = dir.display();
                Error::invalid(format!("cannot read the skeleton {shown} ({why})"))
                    .with_hint("correct the profile's `skeleton`")
            })
        };
        self.read_once(&self.skeletons, dir, read).await
    }

    /// The image's tag, and what to build it from if it is not pulled.
    async fn resolve(
        &self,
        source: &ImageSource,
    ) -> Result<(ImageName, Option<Arc<BuildContext>>), Error> {
        let dockerfile = match source {
            ImageSource::Named(image) => return Ok((image.clone(), None)),
            ImageSource::Built(dockerfile) => dockerfile.clone(),
        };
        let contexts = self.build_contexts.clone();
        let read = move |path: &Path| {
            contexts
                .read(path)
                .map(Arc::new)
                .map_err(|why| bad_context(path, &why))
        };
        let context = self.read_once(&self.contexts, dockerfile, read).await?;
        Ok((context.tag.clone(), Some(context)))
    }

    /// Joins the read of `path` that is under way, or else runs `read` on a blocking thread.
    async fn read_once<T: Clone + Send + Sync + 'static>(
        &self,
        flights: &SingleFlight<PathBuf, Result<T, Error>>,
        path: PathBuf,
        read: impl FnOnce(&Path) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let disk = self.disk.clone();
        let key = path.clone();
        let reading = async move {
            let done = disk.run(move || Ok(read(&path))).await;
            done.map_err(Error::internal)?
        };
        let flight = flights.run(key, reading);
        // A read cannot be stopped. If its flight ended with its callers, each who asked and left
        // would take up another thread.
        self.tasks.spawn_until_stopping(flight.clone());
        flight.await
    }
}

fn bad_context(dockerfile: &Path, why: &io::Error) -> Error {
    let shown = dockerfile.display();
    Error::invalid(format!("cannot read {shown} and its folder ({why})"))
        .with_hint("correct the profile's `dockerfile`")
}

async fn fetch(
    store: Arc<dyn ImageStore>,
    tag: ImageName,
    context: Option<Arc<BuildContext>>,
    lines: broadcast::Sender<(ImageName, String)>,
) -> Result<(), Error> {
    // Another fetch may have ended since the caller looked.
    if store.find(&tag).await?.is_some() {
        return Ok(());
    }
    let progress = |line: &str| {
        let _ = lines.send((tag.clone(), text::sanitize(&format!("{line:.200}"))));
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_read_that_its_caller_has_left_is_joined_by_the_next() {
        let images = Images::new(None, PathBuf::new(), Tasks::default());
        let flights = SingleFlight::default();
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        let slow = move |_: &Path| {
            let _ = finished.recv();
            Ok("first")
        };
        let abandoned = images.read_once(&flights, "a".into(), slow).now_or_never();
        assert!(abandoned.is_none());
        let next = images.read_once(&flights, "a".into(), |_| Ok("second"));
        let (read, ()) = tokio::join!(next, async { drop(finish) });
        assert_eq!(read.unwrap(), "first");
    }
}
