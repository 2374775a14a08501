//! The state folder, and what is kept in it.

pub mod checkouts;
pub mod file_lock;
pub mod markers;
pub mod secrets;
pub mod state_dir;
