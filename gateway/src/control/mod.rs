//! The commands behind the login `arq`.
//!
//! `service` takes a channel's command line to `parse`, and what comes of it to `pipeline`, which
//! does the same for every command: waits for the user's share, has it pass the `gate`, writes its
//! audit `entry`, runs it, and prints its view as text or JSON.
//!
//! To add a command, implement [`command::Command`] in a new file of `commands`, and give it a
//! variant in `parse`.

mod command;
mod commands;
mod entry;
mod gate;
mod name_arg;
mod output;
mod parse;
mod pipeline;
mod service;
mod shares;
#[cfg(test)]
mod tests;
mod words;

pub use command::ControlServices;
pub use service::Control;
