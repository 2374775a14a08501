//! The SSH server. All use of russh's protocol side is in here, and nothing of containers.
//!
//! `listener` accepts a socket, and `connection` owns it to its close. russh calls `handler`, which
//! routes to `login` and from then on to `channels`. Each channel gets a task, in `session_channel`
//! or `tunnel`, that hands it to the `session` or `control` folder. `admission` holds the caps, and
//! `flow` makes up for what russh lacks.

mod admission;
mod channel;
mod channels;
mod connection;
mod decode;
mod flow;
mod handler;
mod listener;
mod log_limit;
mod login;
mod peer;
mod protocol;
mod server;
mod session_channel;
mod socket;
mod tunnel;

pub use listener::{accept_loop, bind};
pub use server::{Server, ServerServices};
