//! What the gateway tells a user on stderr, only when there is a terminal.

use tokio::sync::oneshot;

use super::client::{Output, Stream};
use crate::model::names::SandboxName;
use crate::sandbox::Progress;

pub async fn notice(terminal: &dyn Output, line: &str) {
    terminal
        .write(Stream::Stderr, format!("arq: {line}\r\n").into())
        .await;
}

/// Shows a sandbox's progress, if it makes any, until `work` is done.
pub async fn with_progress<T>(
    mut progress: Progress,
    terminal: Option<&dyn Output>,
    work: impl Future<Output = T>,
) -> T {
    let Some(terminal) = terminal else {
        return work.await;
    };
    let (finish, mut finished) = oneshot::channel::<()>();
    // A line is never dropped half written, and those that have come are all shown.
    let showing = async {
        loop {
            tokio::select! {
                biased;
                line = progress.next() => notice(terminal, &line).await,
                _ = &mut finished => return,
            }
        }
    };
    let working = async {
        let _finish = finish;
        work.await
    };
    tokio::join!(showing, working).1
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
