//! A sandbox's checkpoints: takes them, keeps them within limits, compares them, and goes back to one.
//!
//! Each user has a `shelf`: one store of snapshots, and a `catalog` for each sandbox. A checkpoint
//! exists once its catalog lists it. Whatever a crash leaves beside that is swept away.

mod automatic;
mod catalog;
pub mod diff;
mod reading;
mod rewind;
mod room;
mod service;
mod shelf;
mod taking;
#[cfg(test)]
mod tests;
mod turns;

pub use automatic::{Hook, Input};
pub use catalog::{Checkpoint, Reason};

pub use rewind::RewindOptions;
pub use service::{CheckpointServices, Checkpoints};
pub use shelf::{Shelves, ShelvesOnDisk};
pub use taking::login_files;
