//! Sandboxes that the gateway makes on demand: finds, creates, starts, stops and removes them.
//!
//! The engine says what exists. Each sandbox that is in use has one task, its `actor`, which feeds
//! events to the pure state `machine` and carries out its decisions with `operations`. The rest of
//! the gateway goes through [`Sandboxes`]. Only `rm`, or the end of an ephemeral sandbox, deletes
//! anyone's files.

mod activity;
mod actor;
mod build_context;
mod checking_out;
mod directory;
mod disk_limit;
mod ephemeral;
mod equipping;
mod file_access;
mod gc_queue;
mod home;
mod hooks;
mod housekeeping;
mod images;
mod key;
mod machine;
mod mailbox;
mod manager;
mod measurements;
mod operations;
mod progress;
mod quota;
mod reconciler;
mod registry;
mod repository;
mod setup;
mod shares;
mod space;
mod spec;
mod startup;
mod tail;
#[cfg(test)]
mod tests;
mod timeline;
mod tree;
mod variables;
mod visit;
mod watchdog;
mod work;

pub use activity::ActivityGuard;
pub use directory::{Sandbox, SandboxStatus};
pub use ephemeral::EphemeralLease;
pub use equipping::kept_hosts_line;
pub use home::{LeftOut, MAX_HOME};
pub use hooks::{LifecycleHook, SandboxHandle, Shortage, Transition};
pub use images::ImageSource;
pub use machine::{CreateSource, Fill, Filler, Force};
pub use manager::{Sandboxes, SessionGuard};
pub use progress::Progress;
pub use repository::Pushed;
pub use setup::SetupWindow;
pub use space::FreeSpace;
pub use spec::{check_image, has_own_workdir};
pub use variables::{GH_FOLDER, GH_SOCKET, github_of, variables};
