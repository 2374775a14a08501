//! Saves the files that a Pod of release 0.1.0 has beneath its image's `VOLUME`s.
//!
//! Such a Pod has a throw-away folder at each, which only a process inside it can read. Its own
//! guest unpacks this build's into /tmp, and that copies each folder to a place beside it, on the
//! claim. The next Pod that mounts the claim moves the copy into place.

use std::time::Duration;

use arq_wire::pod::DONE;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Pod;

use super::cluster::Cluster;
use super::inventory::is_too_new;
use super::{exec, manifests, status};
use crate::engine::archive::Archive;
use crate::engine::{Content, EngineError, FileEntry, WORKSPACE};
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::runtime::{Share, ShareGuard};

const UPLOAD_DIR: &str = "/tmp";
const UPLOAD_NAME: &str = ".arq-guest";
const COPY_TIMEOUT: Duration = Duration::from_secs(600);

pub struct OldPods {
    cluster: Cluster,
    guest: &'static [u8],
    /// A lock for each sandbox's copies.
    copies: Share<SandboxId>,
}

/// Whether a sandbox's Pod may have files that would go with it, and can still be reached.
pub fn needs_saving(pod: &Pod) -> bool {
    !manifests::keeps_image_volumes(pod)
        && !is_too_new(pod)
        && !status::claim_names(pod).is_empty()
        && status::running_since(pod).is_some()
}

impl OldPods {
    pub fn new(cluster: Cluster, guest: &'static [u8]) -> Self {
        Self {
            cluster,
            guest,
            copies: Share::new(1),
        }
    }

    /// Saves the `VOLUME`s that lie in these of the Pod's `volumes`. No other call replaces the
    /// copies for as long as the guard lives.
    pub async fn save(
        &self,
        sandbox: &SandboxId,
        pod: &Pod,
        volumes: &[&str],
    ) -> Result<ShareGuard, EngineError> {
        let lock = self.copies.acquire(sandbox).await;
        let name = status::name(pod);
        self.upload_guest(name).await?;
        let program = format!("{UPLOAD_DIR}/{UPLOAD_NAME}");
        let home = manifests::home_of(pod).unwrap_or(WORKSPACE);
        let mut argv: Vec<&str> = vec![&program, "save-volumes", sandbox, home];
        argv.extend(volumes);
        expect_done(&exec::run(&self.cluster, name, argv, &[], COPY_TIMEOUT).await?)?;
        Ok(lock)
    }

    async fn upload_guest(&self, pod: &str) -> Result<(), EngineError> {
        let guest = FileEntry {
            path: UPLOAD_NAME.into(),
            mode: 0o500,
            content: Content::File(Bytes::from_static(self.guest)),
        };
        let mut archive = Archive::new();
        archive.add("", &guest, (0, 0))?;
        let archive = archive.finish()?;
        expect_done(&exec::run_guest(&self.cluster, pod, &["unpack", UPLOAD_DIR], &archive).await?)
    }
}

fn expect_done(printed: &str) -> Result<(), EngineError> {
    if printed == DONE {
        return Ok(());
    }
    let message = format!("cannot save the files beneath the image's VOLUMEs ({printed:.200})");
    let hint = "make room in the sandbox's /tmp, workspace and home, and try again";
    Err(Error::unavailable(message).with_hint(hint).into())
}
