//! An engine in memory, for tests that run on a paused clock with no Docker.
//!
//! It passes the same `contract` as the real ones, and misbehaves as they do: calls take time, go
//! on when their caller has died, and can fail before, during or after their effect.

mod engine;
mod guest;
mod world;

pub use engine::{CallKind, FakeEngine, Fault};
