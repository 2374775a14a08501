//! A link over a Unix socket, in a folder that a sandbox has read-only from the gateway.
//!
//! The gateway binds [`SOCKET`] only while it wants a link, and writes a byte to the FIFO [`BELL`].
//! The guest then connects, and sends its [`Token`] ahead of its greeting.

/// Where a sandbox has the folder.
pub const FOLDER: &str = "/.arq/link";
pub const SOCKET: &str = "socket";
pub const BELL: &str = "bell";

/// Tells the guest from the sandbox's other processes. It is random, and only in the guest's memory.
pub type Token = [u8; 32];
