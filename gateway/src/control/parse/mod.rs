//! Turns a channel's command line into a command, with no I/O.

mod grammar;
mod line;
#[cfg(test)]
mod tests;

pub use line::Line;
