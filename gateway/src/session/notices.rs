//! What the gateway tells a user on stderr, only when there is a terminal.

use super::client::{Output, Stream};
use crate::model::names::SandboxName;
use crate::sandbox::ImageProgress;

pub async fn notice(terminal: &dyn Output, line: &str) {
    terminal
        .write(Stream::Stderr, format!("arq: {line}\r\n").into())
        .await;
}

/// Shows the pull or build of an image, if there is one, until `work` is done.
pub async fn with_progress<T>(
    mut progress: ImageProgress,
    terminal: Option<&dyn Output>,
    work: impl Future<Output = T>,
) -> T {
    let Some(terminal) = terminal else {
        return work.await;
    };
    let showing = async {
        loop {
            notice(terminal, &progress.next().await).await;
        }
    };
    tokio::select! {
        biased;
        never = showing => never,
        done = work => done,
    }
}

/// Tells a user who logs out that the sandbox stays, and what they can do with it.
pub async fn leaving(terminal: &dyn Output, name: &SandboxName, host: &str) {
    let workspace = format!("{name}@{host}:/workspace");
    for line in [
        format!("the sandbox {name} keeps its files."),
        format!("  reopen it:        ssh {name}@{host}"),
        format!("  get the work out: git fetch {workspace}, or scp -r {workspace} ."),
        format!("  remove it:        ssh arq@{host} rm {name}"),
    ] {
        notice(terminal, &line).await;
    }
}
