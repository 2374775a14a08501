//! Moves trees of files between sandboxes, tars and snapshots. It all blocks, so it runs in a [`job`].
//!
//! The far end is `arq_files` in a guest, and hostile: what it sends is bounded and checked, and
//! its names never become paths on the gateway.

mod client;
mod compression;
mod connection;
pub mod job;
mod listing;
mod sink;
pub mod tar;

pub use client::{Files, ReadOutcome};
pub use compression::decompressed;
pub use connection::Connection;
pub use listing::{Listed, Listing};
pub use sink::{Filling, HardLinks, Sink, send_live};
