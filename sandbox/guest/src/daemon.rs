//! The guest's long-lived process: accepts links and reaps children.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, LocalSet};

use crate::children::Children;
use crate::{link, sys};

/// What all links share.
pub struct Guest {
    pub children: Children,
    /// A writable folder, such as /tmp, that others may share.
    pub scratch: PathBuf,
}

/// `arq-guest serve`, in a container that the gateway did not create. Its stdin is its listening
/// socket. It leaves once it has no link and no child, so the next link starts the newest guest.
pub fn serve() -> io::Result<()> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let scratch = listener
        .local_addr()?
        .as_pathname()
        .and_then(Path::parent)
        .and_then(Path::parent)
        .ok_or(io::ErrorKind::InvalidInput)?
        .to_owned();
    sys::seal_inherited_descriptors()?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    set_child_subreaper(Some(getpid()))?;
    listener.set_nonblocking(true)?;
    let guest = Rc::new(Guest {
        children: Children::new(),
        scratch,
    });
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, async {
        attend(guest, UnixListener::from_std(listener)?).await
    })
}

async fn attend(guest: Rc<Guest>, listener: UnixListener) -> io::Result<()> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut links = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => drop(links.spawn_local(link::serve(guest.clone(), socket))),
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(_) = links.join_next() => {}
            _ = child_ended.recv() => {}
        }
        if !guest.children.reap() && links.is_empty() {
            return Ok(());
        }
    }
}
