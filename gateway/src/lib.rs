//! An SSH server that bridges each channel into a container.
//!
//! `docs/design.md` lists the folders in the order in which they may import one another, and follows
//! three requests through them.

#![deny(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod app;
mod audit;
mod auth;
mod backup;
mod checkpoint;
mod cli;
mod config;
mod control;
mod egress;
mod engine;
mod files;
mod guest;
mod inbox;
mod model;
mod notify;
mod runtime;
mod sandbox;
mod session;
mod snapshot;
mod ssh;
mod store;
mod team;
mod telemetry;
mod usage;

pub use cli::run;

/// Settings under which a property test tries the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 1000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
