//! The commands behind the login `arq`.
//!
//! `service` takes a channel's command line to `parse`, and what comes of it to `pipeline`, which
//! does the same for every command: waits for the user's share, has it pass the `gate`, runs it
//! between the lines of its audit `entry`, and prints its view as text or JSON.
//!
//! To add a command:
//!
//! 1. Unless an existing right covers it, add an `Action` in `auth/action.rs` and its arm in
//!    `auth/policy.rs`. The compiler asks for the arm.
//! 2. Implement [`command::Command`] in a new file of `commands`.
//! 3. Give it a variant of `Verb` in `parse/grammar.rs`.

mod command;
mod commands;
mod entry;
mod gate;
mod key_name;
mod name_arg;
mod output;
mod parse;
mod pipeline;
mod recipe_args;
mod repo_args;
mod service;
mod shares;
#[cfg(test)]
mod tests;
mod words;

pub use command::ControlServices;
pub use service::Control;
