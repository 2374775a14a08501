//! A sandbox's main terminal, which its guest holds, and which outlasts every connection.

mod attachment;
mod main_terminals;
mod recorder;
mod view;

pub use main_terminals::{MainTerminals, Prepared, StartOptions, describe_exit};
pub use recorder::Recorder;
