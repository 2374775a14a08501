//! Serves a connection's channels in the sandbox or container that its login leads to.
//!
//! `sessions` tells the story of `ssh host cmd`: `launch` turns the request into a process,
//! `targets` finds the guest, and `process` runs it there. A login's main terminal goes on in
//! `terminal`, and an existing container is reached through `container`. `forward` serves ports,
//! sockets and the agent. Each way in takes a permit, and ends its work when that is revoked.

mod client;
mod connection;
mod container;
#[cfg(test)]
pub mod fake;
mod forward;
mod launch;
mod notices;
mod process;
mod recording;
mod relay;
mod sessions;
mod targets;
mod terminal;
#[cfg(test)]
mod tests;

pub use client::{ChannelIo, Exit, Input, Output, Requests, Stream, Terminal, WindowSize};
pub use connection::ConnectionContext;
pub use forward::{AgentForward, Close, Forwards, Peer, TunnelError};
pub use launch::{RequestKind, SessionRequest};
pub use notices::with_progress;
pub use sessions::{SessionServices, Sessions};
pub use terminal::{Prepared, Recorder, StartOptions, describe_exit};
