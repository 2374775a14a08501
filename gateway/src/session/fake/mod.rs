//! A gateway on the fake engine, and channels that need no SSH, for tests on a paused clock.

mod channel;
mod parts;

pub use channel::{Finished, Running, terminal};
pub use parts::Parts;
