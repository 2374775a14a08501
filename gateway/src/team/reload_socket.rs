//! How `arq-gateway reload` reaches the running gateway: each call to `state_dir/links/reload` is a
//! reload, and is answered with what came of it, as JSON.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;

use super::reload::{Reloaded, Reloader};
use crate::store::state_dir::{LINKS, make_private_dir};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

type Answer = Result<Reloaded, String>;

/// A socket's address holds 107 bytes, and `state_dir` may be longer.
fn address_in(folder: &File) -> String {
    format!("/proc/self/fd/{}/reload", folder.as_raw_fd())
}

/// Blocks on the disk. Call it only with the state folder's lock held.
pub fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    make_private_dir(&state_dir.join(LINKS))?;
    let folder = File::open(state_dir.join(LINKS))?;
    let _ = fs::remove_file(address_in(&folder));
    UnixListener::bind(address_in(&folder))
}

/// Never returns.
pub async fn serve(listener: UnixListener, reloader: Arc<Reloader>) {
    loop {
        let Ok((mut caller, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let answer: Answer = reloader.reload().await.map_err(|it| it.to_string());
        let _ = caller
            .write_all(&serde_json::to_vec(&answer).unwrap_or_default())
            .await;
    }
}

/// Blocks until the gateway has answered.
pub fn call(state_dir: &Path) -> anyhow::Result<Reloaded> {
    let asking = || {
        let folder = File::open(state_dir.join(LINKS))?;
        let mut gateway = UnixStream::connect(address_in(&folder))?;
        gateway.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        let mut json = Vec::new();
        gateway.read_to_end(&mut json)?;
        io::Result::Ok(serde_json::from_slice::<Answer>(&json)?)
    };
    let answer = asking().with_context(|| {
        format!(
            "cannot reach a gateway that runs in {}",
            state_dir.display()
        )
    })?;
    answer.map_err(|why| anyhow::anyhow!("nothing was changed: {why}"))
}
