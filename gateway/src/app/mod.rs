//! The running gateway: puts its parts together, reloads on SIGHUP, and stops on SIGTERM.

mod backend;
mod backups;
mod parts;
mod serve;

pub use backups::{back_up, restore};
pub use parts::Parts;
pub use serve::serve;
