//! Claims about the gateway that need an engine and have no counterpart in sshd.

mod audit;
pub mod checkpoints;
mod commands;
mod connections;
mod direct;
mod egress;
mod failures;
mod formats;
mod guest;
mod hostile;
mod logs;
mod memory;
mod metrics;
mod packages;
mod pods;
mod profiles;
mod reload;
mod repos;
mod restrictions;
mod rights;
mod sandboxes;
mod saving;
mod team;

use arq_tests::{Container, Setup};

/// A gateway of the test's own, in front of the shared container.
fn setup() -> Setup {
    Setup::on(Container::shared())
}
