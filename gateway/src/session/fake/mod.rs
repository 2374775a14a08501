//! A gateway on the fake engine, and channels that need no SSH, for tests on a paused clock.

mod channel;
mod container;
mod parts;
mod peer;

pub use channel::{Finished, Running, terminal};
pub use parts::Parts;
pub use peer::FakePeer;
