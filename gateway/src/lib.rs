//! An SSH server that bridges each channel into a container.
//!
//! Imports point one way: `cli -> daemon -> ssh -> control -> session, egress -> sandboxes -> link -> engine`.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)
)]

mod access;
mod audit;
mod cli;
mod config;
mod control;
mod daemon;
mod digest;
mod egress;
mod engine;
mod failure;
mod hosts;
mod link;
mod lock;
mod logging;
mod metrics;
mod names;
mod pattern;
mod sandboxes;
mod secrets;
mod session;
mod ssh;
mod state;
mod text;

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
