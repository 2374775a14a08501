//! `arq-gateway backup` and `restore`: the state folder and every sandbox's files, as one restic repository.
//!
//! Each is a process of its own beside the gateway, and reaches files through helper containers.

mod folder;
mod restoring;
mod saving;

pub use restoring::{Restoring, refuse_if_restoring};
pub use saving::Saving;
