//! The state folder, and what is kept in it.

pub mod markers;
pub mod secrets;
pub mod state_dir;
