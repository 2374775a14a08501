//! Flow control for a client's input, and a bound on closed channels. russh has neither.
//!
//! `backpressure` slows a client down. What arrives all the same waits in its channel's `input`
//! queue: in memory, and then in the `spool`. Both are charged to a `budget` of the user's own.
//! `requests` does the same for the commands and variables that a client sends.
//! `typing` slows output, and only for the sake of keystrokes.

mod backpressure;
mod budget;
mod input;
mod leaked;
mod requests;
mod spool;
mod typing;

pub use backpressure::{Backpressure, WINDOW};
pub use input::{ConnectionInput, InputBudgets, InputReceiver, InputSender};
pub use leaked::LeakedChannels;
pub use requests::{RequestBudgets, RequestCharge};
pub use typing::{Typist, Typists};
