//! Files into and out of a container, as the tar archives that the engine speaks.

use std::io::Read;

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;

use super::{Docker, status};
use crate::engine::EngineError;
use crate::engine::archive::Archive;

const MAX_TEXT_FILE: usize = 4 << 20;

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
        let archive = match self.with_timeout(reading).await {
            Err(error) if status(&error) == Some(404) => return Ok(String::new()),
            Ok(archive) if archive.len() > MAX_TEXT_FILE => {
                return Err(EngineError::failed(format!(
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
