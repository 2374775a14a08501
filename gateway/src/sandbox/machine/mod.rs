//! A sandbox's life as a state machine: a pure function from state and event to actions.
//!
//! Nothing here waits, reads a clock or calls the engine. `actor` does all that.

mod protocol;
mod state;
#[cfg(test)]
mod tests;

pub use protocol::*;
pub use state::Machine;
