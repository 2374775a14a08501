//! The gateway's end of a link. The guest is hostile: all that it says is bounded and checked.
//!
//! A sandbox has its guest from birth. `install` and `pool` bring one into an existing container.

mod agent;
mod errand;
mod greeting;
mod host;
mod install;
mod link;
mod listening;
mod pool;
mod terminal_status;

pub use agent::{Load, time_of};
pub use host::{GuestHost, LinkTimeouts, Liveness};
pub use install::{GUEST, GUEST_HASH, Installer};
pub use link::{CallError, Link, Opened, unexpected_message};
pub use listening::{Incoming, Listening};
pub use pool::{GuestConnection, Links};
pub use terminal_status::TerminalStatus;
