//! A link over a Unix socket, in a folder that a sandbox has read-only from the gateway.
//!
//! The gateway binds [`SOCKET`] only while it wants a link. A guest that has none keeps calling, and
//! sends its [`Token`] ahead of its greeting. Nothing wakes it: a FIFO has a lock that any process
//! inside could hold against the gateway, and the kernel gives each user few inotify instances.

/// Where a sandbox has the folder.
pub const FOLDER: &str = "/.arq/link";
pub const SOCKET: &str = "socket";
/// A file on which the guest holds a shared `flock` for as long as it runs.
pub const PRESENCE: &str = "presence";

/// Tells the guest from the sandbox's other processes. It is random, and only in the guest's memory.
pub type Token = [u8; 32];
