//! Sandboxes that the gateway makes on demand: finds, creates, starts, stops and removes them.
//!
//! The engine says what exists. Each sandbox that is in use has one task, its `actor`, which feeds
//! events to the pure state `machine` and carries out its decisions with `operations`. The rest of
//! the gateway goes through [`Sandboxes`]. Only `rm`, or the end of an ephemeral sandbox, deletes
//! anyone's files.

mod activity;
mod actor;
mod build_context;
mod directory;
mod ephemeral;
mod gc_queue;
mod hooks;
mod images;
mod machine;
mod mailbox;
mod manager;
mod measurements;
mod operations;
mod quota;
mod reconciler;
mod registry;
mod shares;
mod spec;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod watchdog;
mod work;

pub use activity::ActivityGuard;
pub use directory::{Sandbox, SandboxStatus};
pub use ephemeral::EphemeralLease;
pub use hooks::{LifecycleHook, SandboxHandle};
pub use images::{ImageProgress, source as image_source};
pub use machine::{CreateSource, Force};
pub use manager::{Sandboxes, SessionGuard};
