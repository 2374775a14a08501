//! The running gateway: puts its parts together, reloads on SIGHUP, and stops on SIGTERM.

mod backend;
mod parts;
mod reload;
mod serve;

pub use parts::Parts;
pub use serve::serve;
