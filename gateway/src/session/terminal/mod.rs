//! A sandbox's main terminal, which its guest holds, and which outlasts every connection.

mod main_terminals;
mod view;

pub use main_terminals::{MainTerminals, StartOptions, describe_exit};
