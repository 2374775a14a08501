//! Has the runtime watch a descriptor for one kind of event.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub type Watch = AsyncFd<Arc<OwnedFd>>;

/// A descriptor can have one watch at a time.
pub fn watch(fd: &Arc<OwnedFd>, interest: Interest) -> io::Result<Watch> {
    // SAFETY: the watch shares the descriptor, so that stays open and the same while it lasts.
    Ok(unsafe { AsyncFd::register_with_interest(fd.clone(), interest) }?)
}
