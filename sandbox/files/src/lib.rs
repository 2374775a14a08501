//! Lists, reads and writes trees of files exactly, for a peer at the end of a byte stream.
//!
//! The guest runs [`serve`] for the gateway. Files are named by tree paths, such as
//! `workspace/src/main.rs`, which a [`Scope`] maps to real folders. No symbolic link is followed
//! beneath those, and every step is taken from an open folder, so a path may be of any length.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod copy;
mod cursor;
mod entry;
pub mod path;
mod protocol;
mod reader;
mod scope;
mod server;
mod walk;
mod writer;
mod xattrs;

pub use copy::{CopyOptions, copy};
pub use entry::{Entry, Extent, Kind, MAX_EXTENTS, Owner, Stat, Time, Xattr, is_kept_xattr};
pub use protocol::{Answer, Order, receive, send};
pub use scope::{Graft, Scope, check_glob};
pub use server::serve;
