//! Files into and out of a container, as the tar archives that the engine speaks.

use std::io::{self, Read};
use std::path::Path;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures_util::TryStreamExt;
use tar::{EntryType, Header};

use super::{Docker, status};
use crate::engine::{Content, EngineError, Entry};

const MAX_TEXT_FILE: usize = 4 << 20;

pub struct Archive(tar::Builder<Vec<u8>>);

impl From<io::Error> for EngineError {
    fn from(error: io::Error) -> Self {
        Self::Failed(format!("cannot pack files for the engine: {error}"))
    }
}

impl Archive {
    pub fn new() -> Self {
        Self(tar::Builder::new(Vec::new()))
    }

    pub fn add(&mut self, folder: &str, entry: &Entry, (uid, gid): (u32, u32)) -> io::Result<()> {
        let path = Path::new(folder.trim_start_matches('/')).join(&entry.path);
        let mut header = Header::new_gnu();
        header.set_mode(entry.mode);
        header.set_uid(uid.into());
        header.set_gid(gid.into());
        header.set_mtime(jiff::Timestamp::now().as_second().unsigned_abs());
        header.set_size(0);
        match &entry.content {
            Content::Folder => {
                header.set_entry_type(EntryType::Directory);
                self.0.append_data(&mut header, path, io::empty())
            }
            Content::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                self.0.append_link(&mut header, path, target)
            }
            Content::File(data) => {
                header.set_size(data.len() as u64);
                self.0.append_data(&mut header, path, &data[..])
            }
        }
    }

    pub fn finish(self) -> io::Result<Bytes> {
        self.0.into_inner().map(Bytes::from)
    }
}

impl Docker {
    pub(super) async fn upload(
        &self,
        container: &str,
        archive: Archive,
    ) -> Result<(), EngineError> {
        let options = UploadToContainerOptions {
            path: "/".into(),
            no_overwrite_dir_non_dir: Some("true".into()),
            ..Default::default()
        };
        self.call(self.client()?.upload_to_container(
            container,
            Some(options),
            bollard::body_full(archive.finish()?),
        ))
        .await
    }

    /// Empty if there is no such file.
    pub(super) async fn read_text(
        &self,
        container: &str,
        path: &str,
    ) -> Result<String, EngineError> {
        let client = self.client()?;
        let reading = async {
            let mut chunks = client.download_from_container(
                container,
                Some(DownloadFromContainerOptions { path: path.into() }),
            );
            let mut archive = Vec::new();
            while archive.len() <= MAX_TEXT_FILE
                && let Some(chunk) = chunks.try_next().await?
            {
                archive.extend_from_slice(&chunk);
            }
            Ok(archive)
        };
        let archive = match self.in_time(reading).await {
            Err(error) if status(&error) == Some(404) => return Ok(String::new()),
            Ok(archive) if archive.len() > MAX_TEXT_FILE => {
                return Err(EngineError::Failed(format!(
                    "the image's {path} is too large"
                )));
            }
            read => read.map_err(|error| self.explain(error))?,
        };
        let mut text = Vec::new();
        if let Some(file) = tar::Archive::new(&archive[..]).entries()?.next() {
            file?.read_to_end(&mut text)?;
        }
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}
